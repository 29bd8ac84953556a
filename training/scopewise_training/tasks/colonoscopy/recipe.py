"""The recipe for polyp frames, from frame labels or from one label for each recording.

It learns from snippets, each of which is one frame or a clip about that frame.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from scopewise_inference.reader import evenly_spaced, middle
from scopewise_inference.tasks.colonoscopy.analyser import smoothed
from scopewise_models.backbones import Backbone
from scopewise_models.medvcr.generator import Health
from scopewise_models.medvcr.learner import FrameOutput
from scopewise_models.medvcr.losses import TOP_SNIPPETS, weak_loss
from scopewise_schemas.base import Seconds
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_training.calibration import DEFAULT_THRESHOLD, LesionPredictions, recalibrate_lesions
from scopewise_training.data.augmentation import AugmentedView
from scopewise_training.data.cases import Case, CaseSample, Dataset
from scopewise_training.data.splits import Split
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.features import FeatureExtractor
from scopewise_training.engine.job import Job
from scopewise_training.engine.loop import Losses
from scopewise_training.engine.recipe import Recipe, ServedGraphs, TrainingResult
from scopewise_training.methods.medvcr.ensemble import (
    medvcr_graphs,
    train_ensemble,
    validation_on,
    validation_patients,
    without_validation,
)
from scopewise_training.methods.medvcr.frames import (
    NO_LESION,
    FrameTable,
    Sample,
    build_table,
    clip_field,
    packed_clip,
)
from scopewise_training.methods.medvcr.settings import (
    MEDVCR_FINE_TUNED,
    MEDVCR_PAPER_ON_VIDEO,
    MEDVCR_PHANTOM,
    MEDVCR_STARTER,
    MEDVCR_TINY,
    MedVCRSettings,
)
from scopewise_training.methods.medvcr.trainer import MedVCRTrainer
from scopewise_training.settings import (
    Fps,
    merged,
)
from scopewise_training.tasks.colonoscopy.mining import MiningSettings, with_mined_areas
from scopewise_training.tasks.colonoscopy.outlines import outline_graphs, train_outlines
from scopewise_training.tasks.colonoscopy.scores import ColonoscopyObservation

RULE_PAIRS = 4
"""The rules take this many pairs from each recording that they are applied to."""


class ColonoscopySettings(MedVCRSettings):
    fps: Fps = 5
    supervision: Literal["frame", "video"] = "frame"
    """With `video`, all that is known is whether a recording shows a polyp at some time."""
    top_snippets: PositiveInt = TOP_SNIPPETS
    bag: PositiveInt | None = None
    """With `video`, a recording is judged by its top snippets among this many, or among all."""
    mining: MiningSettings | None = None
    """It guesses frame labels and masks from video labels, to learn from. It takes a pretrained
    backbone, and suits few recordings."""
    frames_per_case: PositiveInt = 80
    """Long recordings are thinned to this many frames or clips, so that none outweighs the rest."""
    consecutive: PositiveInt | None = None
    """Thinning keeps runs of this many neighbours, and nothing is read across the gap between two
    runs. Without it, snippets are spread over the video and read as one sequence, as in the
    paper's benchmark."""
    window: int = Field(32, ge=4)
    splice: PositiveInt | None = None
    """It makes each window from the whole batch, with a bag or this many frames of each recording.
    With few recordings, a Transformer would otherwise learn which one it is in."""
    smoothing_s: Seconds = 0


PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(
        MEDVCR_STARTER,
        {
            "augmentation": {"turns": True},
            "frames_per_case": 48,
            "consecutive": 2,
            "counterfactuals_per_case": 6,
            "smoothing_s": 0.3,
            "splice": 2,
            "learner": {"adapter": {"centring": 0.7}, "focus": 3},
            "learner_training": {"steps": 200, "batch": 16, "learning_rate": 4e-3},
            "heatmap_weight": 3,
        },
    ),
    "paper": MEDVCR_PAPER_ON_VIDEO | {"fps": 25, "supervision": "video", "frames_per_case": 32},
    "phantom": merged(
        MEDVCR_PHANTOM,
        {
            "supervision": "video",
            "phantoms": 200,
            "frames_per_case": 24,
            "consecutive": 2,
            "learner_training": {"steps": 500, "batch": 4, "weight_decay": 0.01},
        },
    ),
    "tiny": MEDVCR_TINY | {"supervision": "video", "frames_per_case": 12},
}
PRESETS["fine-tuned"] = merged(PRESETS["starter"], MEDVCR_FINE_TUNED | {"frames_per_case": 250})


class ColonoscopyRecipe(Recipe[ColonoscopySettings]):
    """Trains MedVCR to score each snippet for polyps."""

    settings_type = ColonoscopySettings
    presets = PRESETS
    int8_scores = ("auc", "average_precision", "dice")

    def classes(self, case: Case) -> list[str]:
        labelled = [
            annotation.lesion for annotation in case.annotations if annotation.lesion is not None
        ]
        frames = ["frames with a polyp" if polyp else "frames without" for polyp in labelled]
        return ["recordings with a polyp" if case.has_lesion else "recordings without", *frames]

    def problems(
        self, dataset: Dataset, split: Split, settings: ColonoscopySettings
    ) -> Iterator[str]:
        if not any(case.has_lesion for case in split.train):
            yield "No training recording shows a polyp."
        by_frame = settings.supervision == "frame"
        placed = any(one.load_mask for case in split.train for one in case.annotations)
        if settings.backbone.decoder and not (by_frame and placed):
            yield "Outlines need some masks or boxes, and supervision by frame."
        if settings.backbone.decoder and (settings.mining or settings.is_ablated):
            yield "A model with outlines uses no `mining`, `dual` or `rules`. Leave them out."
        clear_frames = by_frame and any(
            s.lesion is False for c in split.train for s in c.annotations
        )
        # A detector also learns from the clean parts of outlined pictures.
        has_clean = clear_frames or settings.backbone.decoder
        if all(case.has_lesion for case in split.train) and not has_clean:
            yield "Nothing in the training recordings is labelled as free of polyps."

    def train(self, job: Job, settings: ColonoscopySettings) -> TrainingResult:
        config = ColonoscopyConfig(
            generator_size=settings.generator.size,
            threshold=DEFAULT_THRESHOLD,
            dual=settings.dual and not settings.backbone.decoder,
            outlines=bool(settings.backbone.decoder),
            window=settings.window,
            smoothing_s=settings.smoothing_s,
        )
        if config.outlines:
            return train_outlines(job, settings, config, settings.frames_per_case)
        extractor = FeatureExtractor(job, recompute=True)
        table = snippet_table(job, extractor, job.split.seen, settings.augmentation.views, settings)
        if settings.mining and (table.health == Health.UNKNOWN).any():
            table = with_mined_areas(table, extractor, settings.mining)
        first = MedVCRTrainer.create(job, extractor, table)
        predictions = partial(_predictions, settings)
        if (table.health == Health.UNKNOWN).any():
            teacher = replace(first, table=without_validation(job, table))
            validate = validation_on(first, validation_patients(job), predictions)
            teacher.fit("scout", partial(_loss, settings, teacher), validate)
            health = with_top_snippets_malignant(teacher, settings.window).health
            first = replace(first, table=replace(table, health=health))
        return train_ensemble(first, config, partial(_loss, settings), predictions)

    def served(self, run: Run, settings: ColonoscopySettings, backbone: Backbone) -> ServedGraphs:
        if settings.backbone.decoder:
            return ServedGraphs(outline_graphs(run, settings, backbone), settings.steps)
        graphs = medvcr_graphs(
            run, settings, backbone, regions=1, outputs=1, frames=settings.window
        )
        return ServedGraphs(graphs, settings.steps)

    def recalibrate(
        self, config: ColonoscopyConfig, observations: Sequence[ColonoscopyObservation]
    ) -> ColonoscopyConfig:
        if any(one.has_polyp and True not in one.truth for one in observations):
            peaks = (
                (one.patient, [one.has_polyp], [max(filter(None, one.scores), default=0)])
                for one in observations
            )
            return recalibrate_lesions(config, peaks, are_peaks=True)
        frames = ((one.patient, one.truth, one.scores) for one in observations)
        return recalibrate_lesions(config, frames)


def predict(
    trainer: MedVCRTrainer, rows: Tensor, first_position: int = 0
) -> tuple[Tensor, FrameOutput]:
    """Return Eq. 12's logit for each snippet of one window, and the frames' output."""
    snippets = observed = trainer.read(rows)
    if trainer.settings.backbone.clip > 1:
        snippets = trainer.read(rows, source=trainer.table.cache.column("clip"))
    positions = first_position + torch.arange(len(rows), device=trainer.job.device)
    video = trainer.learner.read_video(snippets.embeddings[None], positions[None]).by_frame[0]
    return trainer.logits(video, observed.logits, rows)[:, 0], observed


@torch.no_grad()
def with_top_snippets_malignant(teacher: MedVCRTrainer, window: int) -> FrameTable:
    """Pseudo-label a first model's top snippets: the generator and the rules need polyp frames."""
    health = teacher.table.health.clone()
    for rows in teacher.table.examinations:
        if (health[rows] == Health.UNKNOWN).all():
            top = _predict_all(teacher, rows, window).topk(min(TOP_SNIPPETS, len(rows))).indices
            health[rows[top.cpu()]] = Health.MALIGNANT
    return replace(teacher.table, health=health)


def unbroken_runs(table: FrameTable, rows: Tensor) -> list[Tensor]:
    """Split a recording's rows at its gaps, after which a snippet is its own reference."""
    starts = (table.reference[rows] == rows).nonzero()[:, 0]
    return list(rows.tensor_split(starts[starts > 0].tolist()))


def _predict_all(trainer: MedVCRTrainer, rows: Tensor, window: int) -> Tensor:
    return torch.cat([predict(trainer, part)[0] for part in rows.split(window)])


def draw_recordings(table: FrameTable, count: int, rng: np.random.Generator) -> list[int]:
    """Draw a batch of recordings.

    With video labels they come in pairs: one with a polyp and one without, of the same patient if
    there is one. What the two have in common then cancels out of the gradient.
    """
    if not (table.health == Health.UNKNOWN).any():
        return [int(n) for n in rng.integers(len(table.examinations), size=count)]
    clear = np.array([bool((table.health[r] == Health.BENIGN).all()) for r in table.examinations])
    patients = np.array(table.patients)
    chosen: list[int] = []
    while len(chosen) < count:
        first = rng.integers(len(clear))
        opposite = clear != clear[first]
        own = opposite & (patients == patients[first])
        partners = np.flatnonzero(own if own.any() else opposite)
        chosen += [int(first), *map(int, rng.permutation(partners)[:1])]
    return chosen[:count]


def _has_one_label(health: Tensor, settings: ColonoscopySettings) -> bool:
    return settings.supervision == "video" or bool((health == Health.UNKNOWN).any())


def _loss(
    settings: ColonoscopySettings, trainer: MedVCRTrainer, rng: np.random.Generator
) -> Losses:
    table, bags, excerpts = trainer.table, [], []
    drawn = draw_recordings(table, settings.learner_training.batch, rng)
    recordings = [table.examinations[choice] for choice in drawn]
    for rows in recordings:
        if table.mined_areas is None and _has_one_label(table.health[rows], settings):
            bags.append(rows[np.sort(rng.permutation(len(rows))[: settings.bag])])
        else:
            runs = unbroken_runs(table, rows)
            run = runs[rng.integers(len(runs))] if len(runs) > 1 else rows
            excerpts.append(_excerpt(run, settings.splice or settings.window, rng))
    if settings.splice and excerpts:
        excerpts = [*torch.cat(excerpts).split(settings.window)]
    losses = [_frame_loss(trainer, rows, settings.window, rng) for rows in excerpts]
    losses += _bag_losses(trainer, bags, settings)
    pairs = [p for rows in recordings[: settings.rule_batch] for p in _rule_pairs(table, rows, rng)]
    later, earlier = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    return {"labels": torch.stack(losses).mean(), "rules": trainer.rules(later, earlier)}


def _bag_losses(
    trainer: MedVCRTrainer, bags: list[Tensor], settings: ColonoscopySettings
) -> list[Tensor]:
    if settings.splice and bags:
        logits = [*_predict_all(trainer, torch.cat(bags), settings.window).split([*map(len, bags)])]
    else:
        logits = [_predict_all(trainer, bag, settings.window) for bag in bags]
    has_polyp = ((trainer.table.health[bag] != Health.BENIGN).any() for bag in bags)
    return [
        weak_loss(own, label.to(own.device), settings.top_snippets)
        for own, label in zip(logits, has_polyp, strict=True)
    ]


def _excerpt(rows: Tensor, longest: int, rng: np.random.Generator) -> Tensor:
    """Cut a random window, since one in service may be short, and may start anywhere."""
    length = int(rng.integers(min(len(rows), longest))) + 1
    start = int(rng.integers(len(rows) - length + 1))
    return rows[start : start + length]


def _frame_loss(
    trainer: MedVCRTrainer, rows: Tensor, window: int, rng: np.random.Generator
) -> Tensor:
    logits, output = predict(trainer, rows, int(rng.integers(window - len(rows) + 1)))
    truth = (trainer.table.health[rows] == Health.MALIGNANT).to(logits)
    return F.binary_cross_entropy_with_logits(logits, truth) + trainer.heatmap_loss(rows, output)


def _rule_pairs(table: FrameTable, rows: Tensor, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Draw frames of one state, each with the last one of that state before it in its run."""
    state = Health.MALIGNANT if (table.health[rows] == Health.MALIGNANT).any() else Health.BENIGN
    alike = (run[table.health[run] == state].tolist() for run in unbroken_runs(table, rows))
    pairs = [(later, earlier) for run in alike for earlier, later in pairwise(run)]
    return [pairs[number] for number in rng.permutation(len(pairs))[:RULE_PAIRS]]


def _predictions(
    settings: ColonoscopySettings, unseen: MedVCRTrainer
) -> Iterator[LesionPredictions]:
    """Yield each recording's logits, or only the highest where it has one label."""
    for patient, rows in zip(unseen.table.patients, unseen.table.examinations, strict=True):
        runs = unbroken_runs(unseen.table, rows)
        logits = (
            torch.cat([_predict_all(unseen, run, settings.window) for run in runs]).cpu().numpy()
        )
        steps = unseen.table.cache.column("step")[rows].numpy() * settings.backbone.clip
        times_s = steps / settings.fps
        smooth = smoothed(logits, times_s, settings.smoothing_s).astype(np.float64)
        health = unseen.table.health[rows]
        positive = (health != Health.BENIGN).numpy()
        if unseen.table.mined_areas is not None or _has_one_label(health, settings):
            peak = smooth.max(keepdims=True)
            yield LesionPredictions(patient, np.array([positive.any()]), peak, is_peak=True)
        else:
            yield LesionPredictions(patient, positive, smooth)


def snippet_table(
    job: Job,
    extractor: FeatureExtractor,
    cases: list[Case],
    views: int,
    settings: ColonoscopySettings,
) -> FrameTable:
    """Build a table in which a snippet's reference is the one before it, or after a gap itself."""
    length, weak = settings.backbone.clip, settings.supervision == "video"

    def sampler(case: Case, changes: list[AugmentedView]) -> Iterator[Sample]:
        unlabelled = Health.UNKNOWN if case.has_lesion else Health.BENIGN
        for samples in _snippets(case, length, settings.frames_per_case, settings.consecutive or 1):
            key, pictures = middle(samples), [sample.frame.picture for sample in samples]
            if weak or key.annotation.lesion is None:
                health, area = unlabelled, None
            elif key.annotation.lesion:
                health, area = Health.MALIGNANT, key.mask()
            else:
                health, area = Health.BENIGN, NO_LESION
            for view in changes:
                own: dict[str, Any] = {"step": key.step // length}
                if length > 1:
                    own["clip"] = packed_clip(pictures, view, extractor, length)
                moved = area if area is None or area is NO_LESION else view.move(area)
                yield Sample(view.picture(key.frame.picture), health, moved, extras=own)

    extras = [("step", np.int64, ()), *[clip_field(extractor, length)] * (length > 1)]
    key = (weak, settings.frames_per_case, settings.consecutive)
    table = build_table(job, extractor, cases, views, sampler, key=key, extras=extras)
    steps = table.cache.load("step")
    reference = table.reference.clone()
    for rows in table.examinations:
        follows = (steps[rows].diff() == 1) | (settings.consecutive is None)
        reference[rows[1:][follows]] = rows[:-1][follows]
    return replace(table, reference=reference)


def _snippets(case: Case, length: int, most: int, run: int) -> Iterator[list[CaseSample]]:
    """Yield at most this many snippets, in runs that are spread over the whole recording."""
    run = min(run, most)
    runs = evenly_spaced(-(-case.count_steps() // (length * run)), most // run)
    starts = [run * number + offset for number in runs for offset in range(run)]
    steps = {length * start + offset for start in starts for offset in range(length)}
    for _, samples in groupby(case.usable(steps), lambda sample: sample.step // length):
        yield list(samples)
