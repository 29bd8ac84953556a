"""Predicts a table's clock hours, as the server does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scopewise_inference.reader import overlapping_clips
from scopewise_models.medvcr.learner import FrameReading
from scopewise_schemas.errors import InputError
from scopewise_training.augmentation import View
from scopewise_training.calibration.lesions import Answers
from scopewise_training.datasets.cases import Case
from scopewise_training.fitting import Terms
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.clock_labels import MIDDLE, OS, ClockLabels
from scopewise_training.medvcr.contrast import Contrast
from scopewise_training.medvcr.settings import ColposcopySettings
from scopewise_training.medvcr.table import clip_field, packed_clip
from scopewise_training.shelf import Record, Shelf

MIDDLE_SHARE = 0.2
"""Of batches whose dial is not on the os, since a user may put it anywhere."""


def shelve_clips(
    job: Job, front: Front, cases: list[Case], views: int, settings: ColposcopySettings
) -> Shelf | None:
    """For a trunk that reads clips: those of each whole recording, each in every view."""
    length = settings.trunk.clip
    changes = [View.all_of(case, settings.augmentation, views) for case in cases]

    def cut(number: int) -> Iterator[Record]:
        count = sum(1 for _ in cases[number].usable())
        pictures = (take.frame.picture for take in cases[number].usable())
        for clip in overlapping_clips(pictures, count, length, settings.context):
            yield from ({"clip": packed_clip(clip, v, front, length)} for v in changes[number])

    keys = [(settings.context, c.digest, v) for c, v in zip(cases, changes, strict=True)]
    layout = np.dtype([clip_field(front, length)])
    return job.shelve("Reading clips", keys, layout, cut) if length > 1 else None


@dataclass(frozen=True)
class Clock:
    contrast: Contrast
    labels: ClockLabels
    clips: Shelf | None
    settings: ColposcopySettings

    def predict(
        self, frames: Tensor, about: int, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, FrameReading]:
        """Eq. 12's logits, and the keyframes' reading. Each row of `frames` is one examination,
        with its keyframe first."""
        frames = frames if self.clips is None else frames[:, :1]
        contrast, rows, keys = self.contrast, frames.flatten(), frames[:, 0]
        regions = key_regions = None
        if self.settings.head == "sectors":
            regions = self.labels.sectors(rows, about, contrast.front.grid, rng)
            key_regions = regions.unflatten(0, frames.shape)[:, 0]
        every = FrameReading(
            *(part.unflatten(0, frames.shape) for part in contrast.read(rows, regions))
        )
        key = FrameReading(*(part[:, 0] for part in every))
        if self.clips is None:
            stages = contrast.table.stage[frames].to(key.logits.device)
            video = contrast.learner.read_video(every.embeddings, stages).overall
        else:
            video = torch.cat(list(self._read_clips(self.clips, keys, key_regions)))
        return contrast.logits(video, key.logits, keys, key_regions), key

    def loss(self, rng: np.random.Generator) -> Terms:
        settings, contrast = self.settings, self.contrast
        length = int(rng.integers(1, settings.context + 1))
        frames = self._draw(settings.learner_training.batch, max(length, 2), rng)
        # The pooled head is not told the centre, so it must learn one meaning of the hours.
        moved = rng.random() < MIDDLE_SHARE and settings.head == "sectors"
        about, keys = MIDDLE if moved else OS, frames[:, 0]
        logits, reading = self.predict(frames[:, :length], about, rng)
        truth, references = self.labels.hours[keys, about], contrast.table.reference[keys]
        earlier = references.where(references != keys, frames[:, 1])
        paired = settings.rule_batch
        return {
            "labels": F.binary_cross_entropy_with_logits(logits, truth.to(logits)),
            "evidence": contrast.evidence_loss(keys, reading),
            "rules": contrast.rules(keys[:paired], earlier[:paired]),
        }

    def answers(self) -> Iterator[Answers]:
        """Of each keyframe on its own."""
        table = self.contrast.table
        for patient, rows in zip(table.patients, table.examinations, strict=True):
            for key in rows[table.learned[rows]]:
                logits = self.predict(key[None, None], OS)[0][0].cpu().numpy()
                yield Answers(patient, self.labels.hours[key, OS].numpy(), logits)

    def _read_clips(self, clips: Shelf, keys: Tensor, regions: Tensor | None) -> Iterator[Tensor]:
        """The video logits of each keyframe's recording, in the keyframe's view and regions."""
        contrast, table = self.contrast, self.contrast.table
        for place, key in enumerate(keys.tolist()):
            recording = int(np.searchsorted(table.shelf.starts, key, "right")) - 1
            rows = clips.rows_of(recording)[key % table.views :: table.views]
            own = None if regions is None else regions[place].expand(len(rows), -1, -1)
            embeddings = contrast.read(rows, own, clips.column("clip")).embeddings
            positions = torch.arange(len(rows), device=embeddings.device)
            yield contrast.learner.read_video(embeddings[None], positions[None]).overall

    def _draw(self, count: int, length: int, rng: np.random.Generator) -> Tensor:
        """Keyframes, each followed by other frames of its examination."""
        table = self.contrast.table
        if not table.learned.any():
            raise InputError("Too few patients have labelled acetic or iodine pictures.")
        drawn: list[list[int]] = []
        while len(drawn) < count:
            rows = rng.permutation(table.examinations[rng.integers(len(table.examinations))])
            if table.learned[rows[0]]:
                drawn.append(np.resize(rows, length).tolist())
        return torch.tensor(drawn)
