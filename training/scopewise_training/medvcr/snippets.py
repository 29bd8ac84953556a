"""What a colonoscopy teaches: its snippets, each one frame or a clip about that frame."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from scopewise_inference.reader import middle, spread
from scopewise_models.medvcr.generator import Health
from scopewise_training.augmentation import View
from scopewise_training.datasets.cases import Case, Take
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.settings import ColonoscopySettings
from scopewise_training.medvcr.table import (
    NO_LESION,
    Sample,
    Table,
    build_table,
    clip_field,
    packed_clip,
)


def snippet_table(
    job: Job, front: Front, cases: list[Case], views: int, settings: ColonoscopySettings
) -> Table:
    """A snippet's reference is the one before it."""
    length, weak = settings.trunk.clip, settings.supervision == "video"

    def sampler(case: Case, changes: list[View]) -> Iterator[Sample]:
        unlabelled = Health.UNKNOWN if case.has_lesion else Health.BENIGN
        for takes in _snippets(case, length, settings.frames_per_case):
            key, pictures = middle(takes), [take.frame.picture for take in takes]
            if weak or key.shot.lesion is None:
                health, area = unlabelled, None
            elif key.shot.lesion:
                health, area = Health.MALIGNANT, key.mask()
            else:
                health, area = Health.BENIGN, NO_LESION
            for view in changes:
                yield Sample(
                    view.picture(key.frame.picture),
                    health,
                    area if area is None or area is NO_LESION else view.move(area),
                    extras={"clip": packed_clip(pictures, view, front, length)}
                    if length > 1
                    else {},
                )

    extras = [clip_field(front, length)] if length > 1 else []
    key = (weak, settings.frames_per_case)
    table = build_table(job, front, cases, views, sampler, key=key, extras=extras)
    reference = table.reference.clone()
    for rows in table.examinations:
        reference[rows[1:]] = rows[:-1]
    return replace(table, reference=reference)


def _snippets(case: Case, length: int, most: int) -> Iterator[list[Take]]:
    """At most this many, spread over the whole recording."""
    starts = spread(-(-case.count_steps() // length), most)
    steps = {length * start + offset for start in starts for offset in range(length)}
    for _, takes in groupby(case.usable(steps), lambda take: take.step // length):
        yield list(takes)
