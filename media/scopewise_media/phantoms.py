"""Offers synthetic recordings with known truth, for demos, tests and the `phantom` models."""

from scopewise_media.tasks import TASKS
from scopewise_media.tasks.base import Phantom, write_video
from scopewise_media.tasks.colonoscopy import ColonoscopyPhantom
from scopewise_media.tasks.colposcopy import ColposcopyPhantom
from scopewise_media.tasks.mammography import MammographyPhantom
from scopewise_media.tasks.surgery import PHASES, SurgeryPhantom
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


def phantom(task: Task, seed: int) -> Phantom:
    """Return the video phantom that this seed gives for this task."""
    kind = TASKS[task].phantom if task in TASKS else None
    if kind is None or not issubclass(kind, Phantom):
        videos = (other for other in Task if issubclass(TASKS[other].phantom, Phantom))
        raise InputError(f"The {task} phantom is no video: choose one of {', '.join(videos)}.")
    return kind(seed)
