"""Synthetic recordings with known truth, for demos, tests and the `phantom` models."""

from collections.abc import Callable

from scopewise_media.phantoms.base import Phantom, write_video
from scopewise_media.phantoms.colonoscopy import ColonoscopyPhantom
from scopewise_media.phantoms.colposcopy import ColposcopyPhantom
from scopewise_media.phantoms.mammography import MammographyPhantom
from scopewise_media.phantoms.surgery import PHASES, SurgeryPhantom
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError

__all__ = [
    "PHASES",
    "ColonoscopyPhantom",
    "ColposcopyPhantom",
    "MammographyPhantom",
    "Phantom",
    "SurgeryPhantom",
    "phantom",
    "write_video",
]

_PHANTOMS: dict[Task, Callable[[int], Phantom]] = {
    Task.COLPOSCOPY: ColposcopyPhantom,
    Task.COLONOSCOPY: ColonoscopyPhantom,
    Task.SURGERY: SurgeryPhantom,
}


def phantom(task: Task, seed: int) -> Phantom:
    """The recording that this seed gives for this task."""
    if task not in _PHANTOMS:
        raise InputError(f"The {task} phantom is no video: choose one of {', '.join(_PHANTOMS)}.")
    return _PHANTOMS[task](seed)
