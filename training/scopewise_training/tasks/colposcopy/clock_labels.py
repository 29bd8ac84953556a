"""A colposcopy frame's labels: its state, its reference, and its hours about each centre."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from scopewise_inference.tasks.colposcopy.analyser import (
    DIAGNOSTIC_STAGES,
    STAGE_INDEX,
    sector_weights,
)
from scopewise_inference.tasks.colposcopy.keyframes import stage_stills, stage_video
from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask, Picture, aspect_of
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_training.data.augmentation import AugmentedView
from scopewise_training.data.cases import Case
from scopewise_training.engine.features import FeatureExtractor
from scopewise_training.engine.job import Job
from scopewise_training.methods.medvcr.fine_tuning import LabelledPicture
from scopewise_training.methods.medvcr.frames import Field, FrameTable, Sample, build_table
from scopewise_training.tasks.colposcopy.data import marked_hours

OS, MIDDLE = 0, 1
"""Hours are labelled about these two centres. A frame with no known os has two middles."""
ALONE_SHARE = 0.25
"""This share of iodine frames is its own reference, as when no acetic view was recorded."""
OS_ERROR = 0.01
"""Sectors are laid about a centre this far off, as they are about a found one."""

_FIELDS: list[Field] = [
    ("hours", np.bool_, (2, HOURS)),
    ("centres", np.float64, (2, 2)),
    ("has_os", np.bool_, ()),
    ("aspect", np.float64, ()),
]


@dataclass(frozen=True)
class ClockLabels:
    """Holds each row's hours about both centres, and what is needed to lay its sectors."""

    hours: Tensor
    centres: Tensor
    has_os: Tensor
    aspect: Tensor

    def sectors(
        self, rows: Tensor, about: int, grid: int, rng: np.random.Generator | None = None
    ) -> Tensor:
        weights = []
        for row in rows.tolist():
            error = rng.normal(0, OS_ERROR, 2) if rng else np.zeros(2)
            x, y = np.clip(self.centres[row, about].numpy() + error, 0, 1)
            weights.append(sector_weights(Dial((x, y)), self.aspect[row].item(), grid))
        return torch.from_numpy(np.stack(weights))


def clock_table(
    job: Job, extractor: FeatureExtractor, cases: list[Case], views: int
) -> tuple[FrameTable, ClockLabels]:
    """Build a table in which an iodine frame's reference is an acetic one, and others their own."""
    table = build_table(job, extractor, cases, views, _samples, extras=_FIELDS)
    if not table.learned.any():
        raise InputError("The training and validation patients need acetic or iodine pictures.")
    reference, rng = table.reference.clone(), np.random.default_rng(0)
    for rows in table.examinations:
        acetic, iodine = (rows[table.stage[rows] == STAGE_INDEX[s]] for s in DIAGNOSTIC_STAGES)
        for row in iodine:
            if len(acetic) and rng.random() > ALONE_SHARE:
                reference[row] = acetic[rng.integers(len(acetic))]
    labels = ClockLabels(*(table.cache.load(name) for name, _, _ in _FIELDS))
    return replace(table, reference=reference), labels


class StagedPicture(NamedTuple):
    picture: Picture
    stage: Stage
    outline: Mask | None = None
    os: tuple[float, float] | None = None
    cervix: Mask | None = None


def staged_pictures(case: Case) -> Iterator[StagedPicture]:
    """Yield the stills with their stages, or else the views that a server would choose."""
    if case.annotations and all(annotation.stage for annotation in case.annotations):
        for sample in case.usable():
            assert sample.annotation.stage
            labels = sample.mask(), sample.os(), sample.cervix()
            yield StagedPicture(sample.frame.picture, sample.annotation.stage, *labels)
        return
    frames = (sample.frame for sample in case.samples())
    staging = (
        stage_stills(frames, None) if case.is_stills else stage_video(frames, case.stage_times_s)
    )
    for stage, view in staging.views.items():
        yield from (StagedPicture(frame.picture, stage) for frame in (view.frame, *view.others))


def _samples(case: Case, changes: list[AugmentedView]) -> Iterator[Sample]:
    for key in staged_pictures(case):
        # A picture with no labels of its own can still be another's reference or context.
        known = key.outline is not None or case.hours is not None
        judged = known and key.stage in DIAGNOSTIC_STAGES
        for view in changes:
            picture, os = view.picture(key.picture), key.os and view.point(key.os)
            has_os = os is not None and all(0 <= share <= 1 for share in os)
            dial = Dial(os) if os and has_os else Dial()
            if key.outline is None:
                typed = np.isin(np.arange(1, HOURS + 1), [view.hour(h) for h in case.hours or ()])
                dials, hours, area = [dial, dial], [typed, typed], None
                outline = None
            else:
                dials, outline = [dial, Dial()], view.move(key.outline)
                hours, area = [marked_hours(outline, one) for one in dials], enclosed(outline)
            yield Sample(
                picture,
                Health(int(hours[OS].any())) if known else Health.UNKNOWN,
                area if judged else None,
                key.stage,
                learned=judged,
                outline=outline,
                extras={
                    "hours": hours,
                    "centres": [one.centre for one in dials],
                    "has_os": has_os,
                    "aspect": aspect_of(picture),
                },
            )


def labelled_pictures(case: Case) -> Iterator[LabelledPicture]:
    """Yield the pictures that are judged, to fine-tune a backbone on."""
    for sample in _samples(case, [AugmentedView()]):
        if sample.learned:
            yield LabelledPicture(sample.picture, sample.health, sample.area)


def enclosed(outline: Mask) -> Mask:
    """Return the area that strokes mark. They are often not closed, so each one's hull is
    filled."""
    strokes = cv2.dilate(outline.astype(np.uint8), np.ones((3, 3), np.uint8))
    area = np.zeros(outline.shape, np.uint8)
    for stroke in cv2.findContours(strokes, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(area, cv2.convexHull(stroke), 1)
    return area.astype(bool)
