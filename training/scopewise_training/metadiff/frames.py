"""From cases to a course: each view of each recording becomes one operation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from scopewise_inference.reader import second_of
from scopewise_models.metadiff.network import UNLABELLED
from scopewise_schemas.errors import InputError
from scopewise_training.augmentation import View
from scopewise_training.datasets.cases import BACKGROUND, Case, Dataset
from scopewise_training.datasets.split import held_out_groups
from scopewise_training.front import Front, packed
from scopewise_training.job import Job
from scopewise_training.metadiff.course import Course
from scopewise_training.metadiff.settings import SurgerySettings
from scopewise_training.shelf import Record


def phases_of(dataset: Dataset, settings: SurgerySettings) -> list[str]:
    """Those that the model tells apart."""
    return [p for p in dataset.phases if p != BACKGROUND or settings.background == "class"]


def build_course(
    job: Job, front: Front, cases: list[Case], views: int, settings: SurgerySettings
) -> Course:
    def prepare(number: int) -> Iterator[Record]:
        changes = View.all_of(cases[number], settings.augmentation, views)
        for take in cases[number].usable():
            for view in changes:
                picture = packed(view.picture(take.frame.picture), front.size)
                yield {"picture": picture, "step": take.step}

    layout = np.dtype([("picture", np.uint8, (3, front.size, front.size)), ("step", np.int64)])
    keys = [(case.digest, View.all_of(case, settings.augmentation, views)) for case in cases]
    shelf = job.shelve("Reading frames", keys, layout, prepare)

    recordings = np.repeat(np.arange(len(cases)), np.diff(shelf.starts))
    steps = shelf.load("step").tolist()
    shots = [cases[n].shots[step] for n, step in zip(recordings, steps, strict=True)]
    names = [shot.phase for shot in shots]
    numbers = {phase: number for number, phase in enumerate(phases_of(job.dataset, settings))}
    labels = np.array([numbers.get(name, UNLABELLED) for name in names], np.int64)
    if not (labels != UNLABELLED).any():
        raise InputError("No picture of the training or validation patients can be assessed.")
    operations = [
        shelf.rows_of(number).numpy()[view::views]
        for number in range(len(cases))
        for view in range(views)
    ]
    pictures = np.arange(len(shelf)) // views
    seconds = np.array([second_of(shot.time_s) for shot in shots], np.int64)
    course = Course(front.inputs(shelf), labels, pictures, recordings, seconds, operations)
    dropped = [name == BACKGROUND and settings.background == "dropped" for name in names]
    return _without(course, np.array(dropped))


def held_out_rows(job: Job, course: Course) -> list[NDArray[np.bool_]]:
    """For each member, the rows of the patients that it must not learn from."""
    patients = np.array([case.patient for case in job.split.seen])[course.recordings]
    return [np.isin(patients, [*g]) for g in held_out_groups(job.split, job.settings.members)]


def with_less_data(course: Course, settings: SurgerySettings, rng: np.random.Generator) -> Course:
    """Fig. 5a: frames lose their labels, or are left out, at random."""
    for_label, for_frame = rng.random((2, course.pictures.max() + 1))[:, course.pictures]
    dropped = for_frame >= settings.frame_share
    labels = np.where(dropped | (for_label >= settings.label_share), UNLABELLED, course.labels)
    if (labels == UNLABELLED).all():
        raise InputError("label_share and frame_share leave no frame to learn from.")
    return _without(replace(course, labels=labels), dropped)


def _without(course: Course, dropped: np.ndarray) -> Course:
    operations = (rows[~dropped[rows]] for rows in course.operations)
    return replace(course, operations=[rows for rows in operations if len(rows)])
