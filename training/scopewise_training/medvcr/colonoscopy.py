"""The recipe for polyp frames, from frame labels or from one label for each recording."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scopewise_inference.tasks.colonoscopy.analyser import smoothed
from scopewise_models.backbones import Trunk
from scopewise_models.medvcr.generator import Health
from scopewise_models.medvcr.learner import FrameReading
from scopewise_models.medvcr.losses import TOP_SNIPPETS, weak_loss
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_training.calibration.lesions import DEFAULT_THRESHOLD, Answers
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.split import Split
from scopewise_training.fitting import Terms
from scopewise_training.front import Front
from scopewise_training.job import Job
from scopewise_training.medvcr.committee import train_committee, without_validation
from scopewise_training.medvcr.contrast import Contrast
from scopewise_training.medvcr.mining import with_mined_areas
from scopewise_training.medvcr.served import medvcr_graphs
from scopewise_training.medvcr.settings import COLONOSCOPY_PRESETS, ColonoscopySettings
from scopewise_training.medvcr.snippets import snippet_table
from scopewise_training.medvcr.table import Table
from scopewise_training.recipe import Recipe, Served, Trained
from scopewise_training.run import Run
from scopewise_training.settings import Settings

RULE_PAIRS = 4
"""From each recording that the rules are applied to."""


class ColonoscopyRecipe(Recipe):
    settings_type = ColonoscopySettings
    presets = COLONOSCOPY_PRESETS

    def classes(self, case: Case) -> list[str]:
        labelled = [shot.lesion for shot in case.shots if shot.lesion is not None]
        frames = ["frames with a polyp" if polyp else "frames without" for polyp in labelled]
        return ["recordings with a polyp" if case.has_lesion else "recordings without", *frames]

    def problems(self, dataset: Dataset, split: Split, settings: Settings) -> Iterator[str]:
        assert isinstance(settings, ColonoscopySettings)
        if not any(case.has_lesion for case in split.train):
            yield "No training recording shows a polyp."
        by_frame = settings.supervision == "frame"
        clear_frames = by_frame and any(s.lesion is False for c in split.train for s in c.shots)
        if all(case.has_lesion for case in split.train) and not clear_frames:
            yield "Nothing in the training recordings is labelled as free of polyps."

    def train(self, job: Job) -> Trained:
        settings, front = job.settings, Front(job, recompute=True)
        assert isinstance(settings, ColonoscopySettings)
        table = snippet_table(job, front, job.split.seen, settings.augmentation.views, settings)
        if settings.mining and (table.health == Health.UNKNOWN).any():
            table = with_mined_areas(table, front, settings.mining)
        first = Contrast.begin(job, front, table)
        if (table.health == Health.UNKNOWN).any():
            scout = replace(first, table=without_validation(job, table))
            scout.fit("scout", partial(_loss, settings, scout))
            health = with_top_snippets_malignant(scout, settings.window).health
            first = replace(first, table=replace(table, health=health))
        config = ColonoscopyConfig(
            generator_size=settings.generator.size,
            threshold=DEFAULT_THRESHOLD,
            dual=settings.dual,
            window=settings.window,
            smoothing_s=settings.smoothing_s,
        )
        return train_committee(first, config, partial(_loss, settings), partial(_answers, settings))

    def served(self, run: Run, trunk: Trunk) -> Served:
        settings = ColonoscopySettings.model_validate(run.record.settings)
        graphs = medvcr_graphs(run, settings, trunk, regions=1, outputs=1, frames=settings.window)
        return Served(graphs, settings.steps, samples=1)


def predict(
    contrast: Contrast, rows: Tensor, first_position: int = 0
) -> tuple[Tensor, FrameReading]:
    """Eq. 12's logit for each snippet of one window, and its reading."""
    snippets = observed = contrast.read(rows)
    if contrast.settings.trunk.clip > 1:
        snippets = contrast.read(rows, source=contrast.table.shelf.column("clip"))
    positions = first_position + torch.arange(len(rows), device=contrast.job.device)
    video = contrast.learner.read_video(snippets.embeddings[None], positions[None]).by_frame[0]
    return contrast.logits(video, observed.logits, rows)[:, 0], observed


@torch.no_grad()
def with_top_snippets_malignant(scout: Contrast, window: int) -> Table:
    """The generator and the rules need frames known to show a polyp. A first model picks them."""
    health = scout.table.health.clone()
    for rows in scout.table.examinations:
        if (health[rows] == Health.UNKNOWN).all():
            top = _predict_all(scout, rows, window).topk(min(TOP_SNIPPETS, len(rows))).indices
            health[rows[top.cpu()]] = Health.MALIGNANT
    return replace(scout.table, health=health)


def _predict_all(contrast: Contrast, rows: Tensor, window: int) -> Tensor:
    return torch.cat([predict(contrast, part)[0] for part in rows.split(window)])


def draw_recordings(table: Table, count: int, rng: np.random.Generator) -> list[int]:
    """With video labels, recordings come in pairs: one with a polyp and one without, of the same
    patient if there is one. What the two have in common then cancels out of the gradient."""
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


def _loss(settings: ColonoscopySettings, contrast: Contrast, rng: np.random.Generator) -> Terms:
    table, bags, excerpts = contrast.table, [], []
    drawn = draw_recordings(table, settings.learner_training.batch, rng)
    recordings = [table.examinations[choice] for choice in drawn]
    for rows in recordings:
        if table.mined_areas is None and _has_one_label(table.health[rows], settings):
            bags.append(rows[np.sort(rng.permutation(len(rows))[: settings.bag])])
        else:
            excerpts.append(_excerpt(rows, settings.splice or settings.window, rng))
    if settings.splice and excerpts:
        excerpts = [*torch.cat(excerpts).split(settings.window)]
    losses = [_frame_loss(contrast, rows, settings.window, rng) for rows in excerpts]
    losses += _bag_losses(contrast, bags, settings)
    pairs = [p for rows in recordings[: settings.rule_batch] for p in _rule_pairs(table, rows, rng)]
    later, earlier = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    return {"labels": torch.stack(losses).mean(), "rules": contrast.rules(later, earlier)}


def _bag_losses(
    contrast: Contrast, bags: list[Tensor], settings: ColonoscopySettings
) -> list[Tensor]:
    if settings.splice and bags:
        logits = [
            *_predict_all(contrast, torch.cat(bags), settings.window).split([*map(len, bags)])
        ]
    else:
        logits = [_predict_all(contrast, bag, settings.window) for bag in bags]
    has_polyp = ((contrast.table.health[bag] != Health.BENIGN).any() for bag in bags)
    return [
        weak_loss(own, label.to(own.device), settings.top_snippets)
        for own, label in zip(logits, has_polyp, strict=True)
    ]


def _excerpt(rows: Tensor, longest: int, rng: np.random.Generator) -> Tensor:
    """A window in service may be short, and may start anywhere."""
    length = int(rng.integers(min(len(rows), longest))) + 1
    start = int(rng.integers(len(rows) - length + 1))
    return rows[start : start + length]


def _frame_loss(contrast: Contrast, rows: Tensor, window: int, rng: np.random.Generator) -> Tensor:
    logits, reading = predict(contrast, rows, int(rng.integers(window - len(rows) + 1)))
    truth = (contrast.table.health[rows] == Health.MALIGNANT).to(logits)
    return F.binary_cross_entropy_with_logits(logits, truth) + contrast.evidence_loss(rows, reading)


def _rule_pairs(table: Table, rows: Tensor, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Frames of one state, each with the last one of that state before it."""
    state = Health.MALIGNANT if (table.health[rows] == Health.MALIGNANT).any() else Health.BENIGN
    alike = rows[table.health[rows] == state].tolist()
    return [(alike[i + 1], alike[i]) for i in rng.permutation(max(len(alike) - 1, 0))[:RULE_PAIRS]]


def _answers(settings: ColonoscopySettings, unseen: Contrast) -> Iterator[Answers]:
    """With one label for a recording, its highest score is all that can be checked."""
    for patient, rows in zip(unseen.table.patients, unseen.table.examinations, strict=True):
        logits = _predict_all(unseen, rows, settings.window).cpu().numpy()
        times_s = np.arange(len(rows)) / settings.fps
        smooth = smoothed(logits, times_s, settings.smoothing_s).astype(np.float64)
        health = unseen.table.health[rows]
        positive = (health != Health.BENIGN).numpy()
        if unseen.table.mined_areas is not None or _has_one_label(health, settings):
            peak = smooth.max(keepdims=True)
            yield Answers(patient, np.array([positive.any()]), peak, is_peak=True)
        else:
            yield Answers(patient, positive, smooth)
