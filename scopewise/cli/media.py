"""Defines `scopewise frames` and `scopewise sample`."""

import math
from itertools import groupby
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scopewise.cli.output import note, print_json, progress_bar
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError


def frames(
    file: Annotated[Path, Argument(help="A video or a still.")],
    out: Annotated[Path, Option(help="The folder for 000000.png and those after it.")],
    fps: Annotated[float, Option(help="Frames sampled for each second.")] = 1,
    task: Annotated[Task | None, Option(help="Only mammography is framed differently.")] = None,
) -> None:
    """Write the upright, cropped frames that a model would get."""
    from scopewise_media.recording import open_recording
    from scopewise_media.stills import encode_png
    from scopewise_media.tasks import TASKS

    if not 0 < fps < math.inf:
        raise InputError("--fps must be a number above 0.")
    recording = open_recording([file])
    cropped = TASKS[task].frames(recording, fps) if task else recording.frames(fps)
    out.mkdir(parents=True, exist_ok=True)
    faults: list[str | None] = []
    with progress_bar() as bar:
        job = bar.add_task("Writing frames", total=recording.expected_duration_s)
        for frame in cropped:
            (out / _name(len(faults))).write_bytes(encode_png(frame.picture))
            faults.append(frame.fault)
            bar.update(job, completed=frame.time_s)
    _note_faults(faults)
    for warning in recording.warnings:
        note(f"Warning: {warning.message}")
    if (out / _name(len(faults))).exists():
        note(f"Warning: the frames from {_name(len(faults))} on are left from an earlier run.")
    print_json(recording.input)


def sample(
    task: Task,
    file: Annotated[Path, Argument(help="The video to write, or for mammography a PNG file.")],
    seed: Annotated[int, Option(min=0, help="Each seed gives another recording.")] = 0,
) -> None:
    """Write a synthetic recording, and print its truth."""
    from scopewise_media.tasks import TASKS

    with progress_bar() as bar:
        bar.add_task("Drawing", total=None)
        truth = TASKS[task].phantom(seed).save(file)
    print_json(truth)


def _name(position: int) -> str:
    return f"{position:06d}.png"


def _note_faults(faults: list[str | None]) -> None:
    for fault, run in groupby(range(len(faults)), key=faults.__getitem__):
        if fault:
            first, *others = map(_name, run)
            span = f"{first} to {others[-1]}" if others else first
            note(f"Not assessed ({fault}): {span}")
