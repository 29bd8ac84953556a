"""What a colposcopy frame teaches: its state, its reference, and its hours about each centre."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from scopewise_inference.tasks.colposcopy.analyser import (
    STAGE_INDEX,
    TELLING_STAGES,
    sector_weights,
)
from scopewise_inference.tasks.colposcopy.keyframes import stage_stills, stage_video
from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask, Picture
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_training.augmentation import View
from scopewise_training.datasets.cases import Case
from scopewise_training.datasets.cervices import marked_hours
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.table import Field, Sample, Table, build_table

OS, MIDDLE = 0, 1
"""The two centres about which hours are labelled. A frame with no known os has two middles."""
ALONE_SHARE = 0.25
"""Of iodine frames that are their own reference, as when no acetic view was recorded."""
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


def clock_table(job: Job, front: Front, cases: list[Case], views: int) -> tuple[Table, ClockLabels]:
    """An iodine frame's reference is an acetic one. Any other frame is its own."""
    table = build_table(job, front, cases, views, _samples, extras=_FIELDS)
    if not table.learned.any():
        raise InputError("The training and validation patients need acetic or iodine pictures.")
    reference, rng = table.reference.clone(), np.random.default_rng(0)
    for rows in table.examinations:
        acetic, iodine = (rows[table.stage[rows] == STAGE_INDEX[s]] for s in TELLING_STAGES)
        for row in iodine:
            if len(acetic) and rng.random() > ALONE_SHARE:
                reference[row] = acetic[rng.integers(len(acetic))]
    labels = ClockLabels(*(table.shelf.load(name) for name, _, _ in _FIELDS))
    return replace(table, reference=reference), labels


class _Keyframe(NamedTuple):
    picture: Picture
    stage: Stage
    outline: Mask | None = None
    os: tuple[float, float] | None = None


def _keyframes(case: Case) -> Iterator[_Keyframe]:
    """The stills with their stages, or else the views that a server would choose."""
    if case.shots and all(shot.stage for shot in case.shots):
        for take in case.usable():
            assert take.shot.stage
            yield _Keyframe(take.frame.picture, take.shot.stage, take.mask(), take.os())
        return
    frames = (take.frame for take in case.takes())
    staging = (
        stage_stills(frames, None) if case.is_stills else stage_video(frames, case.stage_times_s)
    )
    for stage, view in staging.views.items():
        yield from (_Keyframe(frame.picture, stage) for frame in (view.frame, *view.others))


def _samples(case: Case, changes: list[View]) -> Iterator[Sample]:
    for key in _keyframes(case):
        # A picture with no labels of its own can still be another's reference or context.
        known = key.outline is not None or case.hours is not None
        judged = known and key.stage in TELLING_STAGES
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
                    "aspect": picture.shape[1] / picture.shape[0],
                },
            )


def enclosed(outline: Mask) -> Mask:
    """The area that strokes mark. They are often not closed, so each one's hull is filled."""
    strokes = cv2.dilate(outline.astype(np.uint8), np.ones((3, 3), np.uint8))
    area = np.zeros(outline.shape, np.uint8)
    for stroke in cv2.findContours(strokes, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(area, cv2.convexHull(stroke), 1)
    return area.astype(bool)
