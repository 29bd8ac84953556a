"""A job that a worker process can't load harms no later job."""

from functools import partial
from importlib import import_module

import anyio
import pytest

from scopewise_service.processes import run_in_process


class Unloadable:
    def __reduce__(self):
        return import_module, ("no_such_module",)


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_failed_import_leaves_the_process_in_step(size):
    async def jobs():
        queue = anyio.CapacityLimiter(1)
        with anyio.fail_after(120):
            with pytest.raises(ModuleNotFoundError):
                await run_in_process(partial(len, [Unloadable(), b"{" * size]), queue)
            return [await run_in_process(partial(abs, -number), queue) for number in range(3)]

    assert anyio.run(jobs) == [0, 1, 2]
