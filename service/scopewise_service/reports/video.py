"""Writes the `mp4` report, which is the recording with the model's answers drawn on it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scopewise_media.annotated_video import Annotator, write_annotated_video
from scopewise_media.decoding.files import Still, open_file
from scopewise_media.decoding.joining import JoinedVideo
from scopewise_media.decoding.sampling import VideoSource
from scopewise_media.withholding import is_withheld_in
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Result
from scopewise_service.exams.patients import stated_in
from scopewise_service.exams.records import read_study
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import listed, printable

NOTICE = "Research software, not a medical device."
NEEDS_VIDEO = "The `mp4` report needs a video, and this recording is made of stills."


def annotator_of(task: Task) -> Callable[[Any], Annotator]:
    """Return what annotates a task's results, or refuse a task that has no `mp4` report."""
    if annotator := TASKS[task].annotator:
        return annotator
    able = listed(name for name, other in TASKS.items() if other.annotator)
    raise InputError(f"There is no `mp4` report for {task}, only for {able}.")


def open_video(files: Sequence[Path]) -> VideoSource:
    parts = [part for part in map(open_file, files) if not isinstance(part, Still)]
    if not parts:
        raise InputError(NEEDS_VIDEO)
    return JoinedVideo(parts)


def write_video_report(
    result: Result, files: Sequence[Path], target: Path, patient: Patient | None = None
) -> None:
    """Annotate the files that gave this result. By default, the patient is the one they state."""
    origin = f"Preliminary and machine-made, by {result.model.name} {result.model.version}"
    notice = [NOTICE, origin, *_identity(patient or stated_in(read_study(files)))]
    annotate = annotator_of(result.task)(result)
    write_annotated_video(open_video(files), target, annotate, notice, is_withheld_in(result))


def _identity(patient: Patient) -> list[str]:
    """Say whose video it is. The name is left out, since the band's font lacks most letters."""
    numbers = {"Patient ID": patient.patient_id, "Accession": patient.accession}
    line = "    ".join(f"{label} {printable(text)}" for label, text in numbers.items() if text)
    return [line] if line else []
