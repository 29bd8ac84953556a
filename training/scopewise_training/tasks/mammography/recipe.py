"""The recipe for mammograms (MedVCR §B.1): each breast alone, against the other one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn import functional as F

from scopewise_media.tasks.mammography import chest_is_on_the_right
from scopewise_models.adapter import AdapterConfig
from scopewise_models.backbones import Backbone
from scopewise_models.checks import require
from scopewise_models.medvcr.generator import Health
from scopewise_models.medvcr.learner import FrameOutput, LearnerConfig
from scopewise_schemas.manifest import MammographyConfig
from scopewise_training.calibration import DEFAULT_THRESHOLD, LesionPredictions, recalibrate_lesions
from scopewise_training.data.augmentation import AugmentedView
from scopewise_training.data.cases import Case, Dataset
from scopewise_training.data.splits import Split
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.features import FeatureExtractor
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses
from scopewise_training.engine.recipe import Recipe, ServedGraphs, TrainingResult
from scopewise_training.methods.medvcr.ensemble import medvcr_graphs, train_ensemble
from scopewise_training.methods.medvcr.fine_tuning import LabelledPicture, fine_tuned_backbone
from scopewise_training.methods.medvcr.frames import NO_LESION, FrameTable, Sample, build_table
from scopewise_training.methods.medvcr.settings import (
    MEDVCR_FINE_TUNED,
    MEDVCR_PAPER,
    MEDVCR_PHANTOM,
    MEDVCR_STARTER,
    MEDVCR_TINY,
    MedVCRSettings,
)
from scopewise_training.methods.medvcr.trainer import MedVCRTrainer
from scopewise_training.settings import AugmentationSettings, Optimisation, merged
from scopewise_training.tasks.mammography.masses import mass_graphs, train_masses
from scopewise_training.tasks.mammography.scores import MammographyObservation


class MammographySettings(MedVCRSettings):
    outlines: bool = False
    """A fine-tuned detector marks and grades masses, in place of MedVCR's learner."""
    augmentation: AugmentationSettings = AugmentationSettings(views=4, mirror=False, colour=0)
    learner: LearnerConfig = LearnerConfig(AdapterConfig(width=48, depth=0, dropout=0.3), layers=0)
    learner_training: Optimisation = Optimisation(steps=600, batch=16, weight_decay=0.1)

    @model_validator(mode="after")
    def _reads_stills(self) -> Self:
        require(self.backbone.clip == 1, "mammograms make no clips")
        require(not self.outlines or self.backbone.decoder > 0, "outlines need a backbone.decoder")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(MEDVCR_STARTER, {"augmentation": {"views": 4, "colour": 0, "clutter": 0}}),
    "paper": MEDVCR_PAPER,
    "phantom": merged(
        MEDVCR_PHANTOM,
        {
            "phantoms": 600,
            "augmentation": {"views": 2},
            "generator_training": {"steps": 1000},
            "learner_training": {"steps": 1200, "weight_decay": 0.01},
        },
    ),
    "tiny": MEDVCR_TINY,
}
PRESETS["fine-tuned"] = merged(PRESETS["starter"], MEDVCR_FINE_TUNED)
PRESETS["outlines"] = merged(PRESETS["fine-tuned"], {"outlines": True, "backbone": {"size": 512}})


class MammographyRecipe(Recipe[MammographySettings]):
    """Trains MedVCR to score each breast."""

    settings_type = MammographySettings
    presets = PRESETS
    int8_scores = ("auc",)

    def classes(self, case: Case) -> list[str]:
        return ["malignant" if annotation.lesion else "benign" for annotation in case.annotations]

    def problems(
        self, dataset: Dataset, split: Split, settings: MammographySettings
    ) -> Iterator[str]:
        if len({name for case in split.train for name in self.classes(case)}) < 2:
            yield "The training patients need both benign and malignant mammograms."
        if settings.outlines and settings.is_ablated:
            yield (
                "A model with outlines uses no `dual` or `rules`. Leave them out, or set "
                "outlines=false for MedVCR's learner."
            )

    def train(self, job: Job, settings: MammographySettings) -> TrainingResult:
        config = MammographyConfig(
            generator_size=settings.generator.size,
            threshold=DEFAULT_THRESHOLD,
            dual=settings.dual and not settings.outlines,
            outlines=settings.outlines,
        )
        if settings.outlines:
            return train_masses(job, settings, config)
        backbone = fine_tuned_backbone(job, settings, _labelled_pictures)
        extractor = FeatureExtractor(job, recompute=True, fine_tuned=backbone)
        table = breast_table(job, extractor, job.split.seen, settings.augmentation.views)
        return train_ensemble(
            MedVCRTrainer.create(job, extractor, table), config, _loss, _predictions
        )

    def served(self, run: Run, settings: MammographySettings, backbone: Backbone) -> ServedGraphs:
        if settings.outlines:
            return ServedGraphs(mass_graphs(run, settings, backbone), settings.steps)
        graphs = medvcr_graphs(run, settings, backbone, regions=1, outputs=1, frames=1)
        return ServedGraphs(graphs, settings.steps)

    def recalibrate(
        self, config: MammographyConfig, observations: Sequence[MammographyObservation]
    ) -> MammographyConfig:
        breasts = ((one.patient, [one.lesion], [one.probability]) for one in observations)
        return recalibrate_lesions(config, breasts)


def breast_table(
    job: Job, extractor: FeatureExtractor, cases: list[Case], views: int
) -> FrameTable:
    """Build a table in which a breast's reference is the other one."""
    table = build_table(job, extractor, cases, views, _samples)
    reference = table.reference.clone()
    for rows in table.examinations:
        reference[rows] = rows.flip(0)
    return replace(table, reference=reference)


def predict(trainer: MedVCRTrainer, rows: Tensor) -> tuple[Tensor, FrameOutput]:
    """Return Eq. 12's logit for each breast, as a video of one frame, and the frames' output."""
    observed = trainer.read(rows)
    positions = torch.zeros(len(rows), 1, dtype=torch.long, device=trainer.job.device)
    video = trainer.learner.read_video(observed.embeddings[:, None], positions).by_frame[:, 0]
    return trainer.logits(video, observed.logits, rows)[:, 0], observed


def _samples(case: Case, changes: list[AugmentedView]) -> Iterator[Sample]:
    for sample in case.usable():
        oriented = AugmentedView(mirrored=chest_is_on_the_right(sample.frame.picture))
        picture = sample.frame.picture if case.has_features else oriented.move(sample.frame.picture)
        mask = sample.mask() if sample.annotation.lesion else None
        for view in changes:
            if sample.annotation.lesion:
                area = None if mask is None else view.move(oriented.move(mask))
                yield Sample(view.picture(picture), Health.MALIGNANT, area)
            else:
                yield Sample(view.picture(picture), Health.BENIGN, NO_LESION)


def _labelled_pictures(case: Case) -> Iterator[LabelledPicture]:
    return (LabelledPicture(s.picture, s.health, s.area) for s in _samples(case, [AugmentedView()]))


def _loss(trainer: MedVCRTrainer, rng: np.random.Generator) -> Losses:
    table = trainer.table
    rows = torch.from_numpy(rng.choice(table.rows(), trainer.settings.learner_training.batch))
    logits, output = predict(trainer, rows)
    truth = (table.health[rows] == Health.MALIGNANT).to(logits)
    # There is no earlier frame, so the rules take another view of the same picture.
    other_views = rows - rows % table.views + (rows + 1) % table.views
    return {
        "labels": F.binary_cross_entropy_with_logits(logits, truth),
        "evidence": trainer.heatmap_loss(rows, output),
        "rules": trainer.rules(rows, other_views),
    }


def _predictions(unseen: MedVCRTrainer) -> Iterator[LesionPredictions]:
    for patient, rows in zip(unseen.table.patients, unseen.table.examinations, strict=True):
        truth = unseen.table.health[rows] == Health.MALIGNANT
        yield LesionPredictions(patient, truth.numpy(), predict(unseen, rows)[0].cpu().numpy())
