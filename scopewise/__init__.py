"""Clinical decision support on scope video. Research software, not a medical device.

model = scopewise.load("surgery-starter")
result = model.analyze("operation.mp4")
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

SHIPPED_BUNDLES = Path(__file__).parent / "bundles"

__all__ = [
    "SHIPPED_BUNDLES",
    "InputError",
    "LocalModel",
    "LocalStream",
    "__version__",
    "list_models",
    "load",
]

if TYPE_CHECKING:
    from scopewise.api import LocalModel, LocalStream, __version__, list_models, load
    from scopewise_schemas.errors import InputError
else:

    def __getattr__(name: str) -> object:
        """Import the API on first use, so that the command line and the client start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'scopewise' has no attribute {name!r}")
        return getattr(import_module("scopewise.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
