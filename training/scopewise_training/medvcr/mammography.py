"""The recipe for mammograms (MedVCR §B.1): each breast alone, against the other one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scopewise_media.mammograms import chest_is_on_the_right
from scopewise_models.backbones import Trunk
from scopewise_models.medvcr.generator import Health
from scopewise_models.medvcr.learner import FrameReading
from scopewise_schemas.manifest import MammographyConfig
from scopewise_training.augmentation import View
from scopewise_training.calibration.lesions import DEFAULT_THRESHOLD, Answers
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.split import Split
from scopewise_training.fitting import Terms
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.committee import train_committee
from scopewise_training.medvcr.contrast import Contrast
from scopewise_training.medvcr.served import medvcr_graphs
from scopewise_training.medvcr.settings import MAMMOGRAPHY_PRESETS, MammographySettings
from scopewise_training.medvcr.table import NO_LESION, Sample, Table, build_table
from scopewise_training.recipe import Recipe, Served, Trained
from scopewise_training.run import Run
from scopewise_training.settings import Settings


class MammographyRecipe(Recipe):
    settings_type = MammographySettings
    presets = MAMMOGRAPHY_PRESETS

    def classes(self, case: Case) -> list[str]:
        return ["malignant" if shot.lesion else "benign" for shot in case.shots]

    def problems(self, dataset: Dataset, split: Split, settings: Settings) -> Iterator[str]:
        if len({name for case in split.train for name in self.classes(case)}) < 2:
            yield "The training patients need both benign and malignant mammograms."

    def train(self, job: Job) -> Trained:
        settings, front = job.settings, Front(job, recompute=True)
        assert isinstance(settings, MammographySettings)
        table = breast_table(job, front, job.split.seen, settings.augmentation.views)
        config = MammographyConfig(
            generator_size=settings.generator.size, threshold=DEFAULT_THRESHOLD, dual=settings.dual
        )
        return train_committee(Contrast.begin(job, front, table), config, _loss, _answers)

    def served(self, run: Run, trunk: Trunk) -> Served:
        settings = MammographySettings.model_validate(run.record.settings)
        graphs = medvcr_graphs(run, settings, trunk, regions=1, outputs=1, frames=1)
        return Served(graphs, settings.steps, samples=1)


def breast_table(job: Job, front: Front, cases: list[Case], views: int) -> Table:
    """A breast's reference is the other one."""
    table = build_table(job, front, cases, views, _samples)
    reference = table.reference.clone()
    for rows in table.examinations:
        reference[rows] = rows.flip(0)
    return replace(table, reference=reference)


def predict(contrast: Contrast, rows: Tensor) -> tuple[Tensor, FrameReading]:
    """Eq. 12's logit for each breast, as a video of one frame, and its reading."""
    observed = contrast.read(rows)
    positions = torch.zeros(len(rows), 1, dtype=torch.long, device=contrast.job.device)
    video = contrast.learner.read_video(observed.embeddings[:, None], positions).by_frame[:, 0]
    return contrast.logits(video, observed.logits, rows)[:, 0], observed


def _samples(case: Case, changes: list[View]) -> Iterator[Sample]:
    for take in case.usable():
        hung = View(mirrored=chest_is_on_the_right(take.frame.picture))
        picture, mask = hung.move(take.frame.picture), take.mask() if take.shot.lesion else None
        for view in changes:
            if take.shot.lesion:
                area = None if mask is None else view.move(hung.move(mask))
                yield Sample(view.picture(picture), Health.MALIGNANT, area)
            else:
                yield Sample(view.picture(picture), Health.BENIGN, NO_LESION)


def _loss(contrast: Contrast, rng: np.random.Generator) -> Terms:
    table = contrast.table
    rows = torch.from_numpy(rng.choice(table.rows(), contrast.settings.learner_training.batch))
    logits, reading = predict(contrast, rows)
    truth = (table.health[rows] == Health.MALIGNANT).to(logits)
    # There is no earlier frame, so the rules take another view of the same picture.
    other_views = rows - rows % table.views + (rows + 1) % table.views
    return {
        "labels": F.binary_cross_entropy_with_logits(logits, truth),
        "evidence": contrast.evidence_loss(rows, reading),
        "rules": contrast.rules(rows, other_views),
    }


def _answers(unseen: Contrast) -> Iterator[Answers]:
    for patient, rows in zip(unseen.table.patients, unseen.table.examinations, strict=True):
        truth = unseen.table.health[rows] == Health.MALIGNANT
        yield Answers(patient, truth.numpy(), predict(unseen, rows)[0].cpu().numpy())
