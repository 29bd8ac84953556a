import gc

from hypothesis import settings

# With torch loaded, each full collection walks millions of objects that are there to stay.
gc.set_threshold(50_000)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
