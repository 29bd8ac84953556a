"""The recipe for the clock hours to biopsy, and for the os that they are measured about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor
from torch.nn import functional as F

from scopewise_inference.reader import overlapping_clips
from scopewise_inference.tasks.colposcopy.analyser import DIAGNOSTIC_STAGES
from scopewise_media.clock import HOURS
from scopewise_models.backbones import Backbone
from scopewise_models.medvcr.learner import FrameOutput
from scopewise_models.medvcr.os_finder import OsFinder
from scopewise_schemas.base import Stage
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_training.calibration import DEFAULT_THRESHOLD, LesionPredictions, recalibrate_lesions
from scopewise_training.data.augmentation import AugmentedView
from scopewise_training.data.cases import Case, Dataset
from scopewise_training.data.splits import Split
from scopewise_training.engine.cache import MemmapCache, Record
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.features import FeatureExtractor
from scopewise_training.engine.graphs import GraphSpec
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses, fit
from scopewise_training.engine.recipe import Recipe, ServedGraphs, TrainingResult
from scopewise_training.methods.medvcr.ensemble import (
    medvcr_graphs,
    random_tokens,
    train_ensemble,
    validation_patients,
)
from scopewise_training.methods.medvcr.fine_tuning import fine_tuned_backbone
from scopewise_training.methods.medvcr.frames import FrameTable, clip_field, packed_clip
from scopewise_training.methods.medvcr.trainer import MedVCRTrainer
from scopewise_training.tasks.colposcopy.acetowhite import (
    SENSITIVITY,
    acetowhite_graphs,
    train_acetowhite,
)
from scopewise_training.tasks.colposcopy.clock_labels import (
    MIDDLE,
    OS,
    ClockLabels,
    clock_table,
    labelled_pictures,
)
from scopewise_training.tasks.colposcopy.scores import ColposcopyObservation
from scopewise_training.tasks.colposcopy.settings import PRESETS, ColposcopySettings

MIDDLE_SHARE = 0.2
"""This share of the batches has its dial off the os, since a user may put it anywhere."""


class ColposcopyRecipe(Recipe[ColposcopySettings]):
    """Trains MedVCR to score the twelve hours, and a network to find the os."""

    settings_type = ColposcopySettings
    presets = PRESETS
    int8_scores = ("hour_auc",)

    def classes(self, case: Case) -> list[str]:
        return [
            "cases with a lesion" if case.has_lesion else "cases without",
            *(f"hour {hour:2}" for hour in case.hours or ()),
            *(
                f"{annotation.stage} pictures"
                for annotation in case.annotations
                if annotation.stage
            ),
        ]

    def problems(
        self, dataset: Dataset, split: Split, settings: ColposcopySettings
    ) -> Iterator[str]:
        if not any(case.has_lesion for case in split.train):
            yield "No training case has a labelled hour."
        stages = {annotation.stage for case in split.train for annotation in case.annotations}
        if stages and stages.isdisjoint({None, *DIAGNOSTIC_STAGES}):
            yield "The training patients need acetic or iodine pictures."
        elif settings.outlines and stages and stages.isdisjoint({None, Stage.ACETIC}):
            yield "A model with outlines learns from acetic pictures, and there is none."
        if settings.outlines and (settings.is_ablated or settings.head != "sectors"):
            yield (
                "A model with outlines uses no `head`, `dual` or `rules`. Leave them out, or set "
                "outlines=false for MedVCR's learner."
            )

    def train(self, job: Job, settings: ColposcopySettings) -> TrainingResult:
        if settings.outlines:
            config = ColposcopyConfig(
                generator_size=settings.generator.size,
                threshold=DEFAULT_THRESHOLD,
                dual=False,
                outlines=True,
                stages=[Stage.SALINE, Stage.ACETIC],
                head="sectors",
                context=1,
            )
            return train_acetowhite(job, settings, config)
        backbone = fine_tuned_backbone(job, settings, labelled_pictures)
        extractor = FeatureExtractor(job, recompute=True, fine_tuned=backbone)
        views, seen = settings.augmentation.views, job.split.seen
        table, labels = clock_table(job, extractor, seen, views)
        clips = cache_clips(job, extractor, seen, views, settings)
        config = ColposcopyConfig(
            generator_size=settings.generator.size,
            threshold=DEFAULT_THRESHOLD,
            dual=settings.dual,
            stages=[stage for index, stage in enumerate(Stage) if index in table.stage],
            head=settings.head,
            context=settings.context,
        )
        trained = train_ensemble(
            MedVCRTrainer.create(job, extractor, table, _outputs(settings)),
            config,
            lambda member, rng: HourPredictor(member, labels, clips, settings).loss(rng),
            lambda member: HourPredictor(member, labels, clips, settings).predictions(),
        )
        _train_os_finder(job, extractor, table, labels, settings)
        hours = labels.hours[::views, OS][table.learned[::views]]
        counts = {str(hour): count for hour, count in enumerate(hours.sum(0).tolist(), 1)}
        return replace(trained, class_counts=counts | {"all": len(hours)})

    def served(self, run: Run, settings: ColposcopySettings, backbone: Backbone) -> ServedGraphs:
        if settings.outlines:
            return ServedGraphs(acetowhite_graphs(run, settings, backbone), settings.steps)
        outputs = _outputs(settings)
        graphs = medvcr_graphs(
            run,
            settings,
            backbone,
            regions=HOURS // outputs,
            outputs=outputs,
            frames=settings.context,
        )
        if run.has("os_finder"):
            finder = OsFinder(backbone.channels, backbone.grid, settings.os_finder)
            run.load("os_finder", finder)
            graphs["os"] = GraphSpec(
                finder, finder, lambda _: {"tokens": random_tokens(backbone)}, ["centre"]
            )
        return ServedGraphs(graphs, settings.steps)

    def recalibrate(
        self, config: ColposcopyConfig, observations: Sequence[ColposcopyObservation]
    ) -> ColposcopyConfig:
        hours = (
            (one.patient, one.hours.truth, one.hours.probabilities)
            for one in observations
            if one.hours.probabilities
        )
        fitted = recalibrate_lesions(
            config, hours, sensitivity=SENSITIVITY if config.outlines else None
        )
        # The same lesions are redrawn as before.
        raw = (logit(config.redraw_from) - config.shift) / config.scale
        level = round(float(expit(fitted.scale * raw + fitted.shift)), 3)
        return fitted.model_copy(update={"redraw_from": level})


def _outputs(settings: ColposcopySettings) -> int:
    return HOURS if settings.head == "pooled" else 1


def _train_os_finder(
    job: Job,
    extractor: FeatureExtractor,
    table: FrameTable,
    labels: ClockLabels,
    settings: ColposcopySettings,
) -> None:
    """Train the os finder.

    Without os labels, that of the earlier model stays if it still reads the same features.
    Otherwise there is none, and the dial is served at the middle.
    """
    plan, patients = settings.os_training, validation_patients(job)
    rows, held_out = labels.has_os.nonzero()[:, 0], torch.zeros(0, dtype=torch.long)
    # Nothing is calibrated on it, so it spares the validation patients only to choose a step.
    if plan.keeps_best or plan.validate_every:
        rest, own = (
            torch.cat([held_out, *part.examinations])
            for part in (table.without(patients), table.unaugmented(patients))
        )
        if labels.has_os[rest].any():
            rows, held_out = rest[labels.has_os[rest]], own[labels.has_os[own]]
    job.seed("os finder")
    finder = OsFinder(extractor.channels, extractor.grid, settings.os_finder).to(job.device)
    extractor.measure(finder, table.inputs, table.rows())
    job.warm_start("os_finder", finder)

    def error(chosen: Tensor) -> Tensor:
        with torch.no_grad():
            tokens = extractor(table.inputs[chosen])
        return finder.loss(tokens, labels.centres[chosen, OS].to(tokens))

    def loss(_: np.random.Generator) -> Losses:
        return {"os": error(rows[torch.randint(len(rows), (plan.batch,))])}

    def validate() -> dict[str, float]:
        total = sum(len(part) * error(part).item() for part in held_out.split(plan.batch))
        return {"loss": total / len(held_out)}

    is_frozen = settings.backbone.tuned == "none" and not settings.backbone.decoder
    if len(rows):
        fit(job, "os_finder", finder, plan, loss, validate=validate if len(held_out) else None)
    elif job.earlier and job.earlier.has("os_finder") and is_frozen:
        job.save("os_finder", finder.state_dict())


def cache_clips(
    job: Job,
    extractor: FeatureExtractor,
    cases: list[Case],
    views: int,
    settings: ColposcopySettings,
) -> MemmapCache | None:
    """Cache each whole recording's clips in every view, if the backbone reads clips."""
    length = settings.backbone.clip
    changes = [AugmentedView.all_of(case, settings.augmentation, views) for case in cases]

    def cut(number: int) -> Iterator[Record]:
        count = sum(1 for _ in cases[number].usable())
        pictures = (sample.frame.picture for sample in cases[number].usable())
        for clip in overlapping_clips(pictures, count, length, settings.context):
            yield from ({"clip": packed_clip(clip, v, extractor, length)} for v in changes[number])

    keys = [(settings.context, c.digest, v) for c, v in zip(cases, changes, strict=True)]
    layout = np.dtype([clip_field(extractor, length)])
    return job.cached("Reading clips", keys, layout, cut) if length > 1 else None


@dataclass(frozen=True)
class HourPredictor:
    """Predicts a table's clock hours, as the server does."""

    trainer: MedVCRTrainer
    labels: ClockLabels
    clips: MemmapCache | None
    settings: ColposcopySettings

    def predict(
        self, frames: Tensor, about: int, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, FrameOutput]:
        """Return Eq. 12's logits, and the keyframes' output.

        Each row of `frames` is one examination, with its keyframe first.
        """
        frames = frames if self.clips is None else frames[:, :1]
        trainer, rows, keys = self.trainer, frames.flatten(), frames[:, 0]
        regions = key_regions = None
        if self.settings.head == "sectors":
            regions = self.labels.sectors(rows, about, trainer.extractor.grid, rng)
            key_regions = regions.unflatten(0, frames.shape)[:, 0]
        every = FrameOutput(
            *(part.unflatten(0, frames.shape) for part in trainer.read(rows, regions))
        )
        key = FrameOutput(*(part[:, 0] for part in every))
        if self.clips is None:
            stages = trainer.table.stage[frames].to(key.logits.device)
            video = trainer.learner.read_video(every.embeddings, stages).overall
        else:
            video = torch.cat(list(self._read_clips(self.clips, keys, key_regions)))
        return trainer.logits(video, key.logits, keys, key_regions), key

    def loss(self, rng: np.random.Generator) -> Losses:
        settings, trainer = self.settings, self.trainer
        length = int(rng.integers(1, settings.context + 1))
        frames = self._draw(settings.learner_training.batch, max(length, 2), rng)
        # The pooled head is not told the centre, so it must learn one meaning of the hours.
        moved = rng.random() < MIDDLE_SHARE and settings.head == "sectors"
        about, keys = MIDDLE if moved else OS, frames[:, 0]
        logits, output = self.predict(frames[:, :length], about, rng)
        truth, references = self.labels.hours[keys, about], trainer.table.reference[keys]
        earlier = references.where(references != keys, frames[:, 1])
        paired = settings.rule_batch
        return {
            "labels": F.binary_cross_entropy_with_logits(logits, truth.to(logits)),
            "evidence": trainer.heatmap_loss(keys, output),
            "rules": trainer.rules(keys[:paired], earlier[:paired]),
        }

    def predictions(self) -> Iterator[LesionPredictions]:
        """Yield the logits of each keyframe on its own."""
        table = self.trainer.table
        for patient, rows in zip(table.patients, table.examinations, strict=True):
            for key in rows[table.learned[rows]]:
                logits = self.predict(key[None, None], OS)[0][0].cpu().numpy()
                yield LesionPredictions(patient, self.labels.hours[key, OS].numpy(), logits)

    def _read_clips(
        self, clips: MemmapCache, keys: Tensor, regions: Tensor | None
    ) -> Iterator[Tensor]:
        """Yield the video logits of each keyframe's recording, in the keyframe's view and
        regions."""
        trainer, table = self.trainer, self.trainer.table
        for place, key in enumerate(keys.tolist()):
            recording = int(np.searchsorted(table.cache.starts, key, "right")) - 1
            rows = clips.rows_of(recording)[key % table.views :: table.views]
            own = None if regions is None else regions[place].expand(len(rows), -1, -1)
            embeddings = trainer.read(rows, own, clips.column("clip")).embeddings
            positions = torch.arange(len(rows), device=embeddings.device)
            yield trainer.learner.read_video(embeddings[None], positions[None]).overall

    def _draw(self, count: int, length: int, rng: np.random.Generator) -> Tensor:
        """Draw keyframes, each followed by other frames of its examination."""
        table = self.trainer.table
        if not table.learned.any():
            raise InputError("Too few patients have labelled acetic or iodine pictures.")
        drawn: list[list[int]] = []
        while len(drawn) < count:
            rows = rng.permutation(table.examinations[rng.integers(len(table.examinations))])
            if table.learned[rows[0]]:
                drawn.append(np.resize(rows, length).tolist())
        return torch.tensor(drawn)
