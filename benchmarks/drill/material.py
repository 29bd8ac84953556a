"""Draws what the drill sends."""

import io
from functools import cache
from pathlib import Path

from PIL import Image

from scopewise_media.phantoms import phantom, write_video
from scopewise_schemas.base import Task
from scopewise_schemas.streams import StreamQuery

_SEED = 900_001
_PICTURES = 64


def video(task: Task, folder: Path) -> Path:
    write_video(phantom(task, _SEED), path := folder / f"{task}.mp4", fps=2)
    return path


def frame(number: int) -> bytes:
    """Return a frame of a drawn operation that repeats, with one black picture in each round."""
    return _pictures()[number % _PICTURES]


def query(model: str = "surgery-phantom", fps: float = 1, seed: int = 0) -> StreamQuery:
    return StreamQuery(task=Task.SURGERY, model=model, fps=fps, seed=seed)


@cache
def _pictures() -> list[bytes]:
    operation, files = phantom(Task.SURGERY, _SEED), []
    for second in range(_PICTURES):
        Image.fromarray(operation.picture(second) * (second != 14)).save(
            file := io.BytesIO(), "JPEG"
        )
        files.append(file.getvalue())
    return files
