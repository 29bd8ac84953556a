"""Trains the model that marks masses: a fine-tuned detector, and a generator to redraw them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from scopewise_inference.reader import evenly_spaced
from scopewise_inference.tasks.mammography.candidates import (
    FLIPS,
    Candidate,
    averaged,
    breast_logit,
    find_candidates,
    unflipped,
)
from scopewise_inference.tasks.mammography.preprocessing import PreparedBreast
from scopewise_media.frame import Mask
from scopewise_media.tasks.mammography import breast_tissue
from scopewise_models.backbones import Backbone
from scopewise_models.masses import MassHead, MassTargets, mass_losses
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import MammographyConfig
from scopewise_training.calibration import (
    LesionPredictions,
    calibrate_lesions,
    fit_ood_summary,
    has_both_kinds,
    lesion_scores,
)
from scopewise_training.data.cases import Case
from scopewise_training.engine.backbones import BACKBONE_NAME
from scopewise_training.engine.cache import MemmapCache
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.graphs import GraphSpec
from scopewise_training.engine.job import Job
from scopewise_training.engine.recipe import TrainingResult
from scopewise_training.methods.medvcr.ensemble import generator_graph, random_tokens
from scopewise_training.methods.medvcr.fine_tuning import (
    HEAD_NAME,
    VALIDATED,
    Detector,
    LabelledPicture,
    Objective,
    cache_pictures,
    train_detector,
)
from scopewise_training.methods.medvcr.frames import DETAIL
from scopewise_training.methods.medvcr.inpainting import train_inpainting
from scopewise_training.methods.medvcr.settings import MedVCRSettings
from scopewise_training.tasks.mammography.boxes import ellipses_of, mass_at
from scopewise_training.tasks.mammography.patches import Patches, cache_breasts

SUMMARISED = 260
"""The summary for the out-of-distribution detector is fitted on this many cases."""
FALSE_MARKS = 0.5
"""The threshold for a mass allows this many false marks on a breast, on average."""
MASS_THRESHOLDS = (0.05, 0.5)
WINDOW, WINDOWS = 0.3, 2
"""The generator learns from this many squares of each breast, with this share of its height."""
UNCALIBRATED = {
    "uncalibrated": "This model had no validation breasts both with and without a malignant mass, "
    "so its probabilities and threshold are not calibrated."
}


class _Validated(NamedTuple):
    patient: str
    malignant: bool
    candidates: list[Candidate]
    are_masses: Mask | None


def train_masses(job: Job, settings: MedVCRSettings, config: MammographyConfig) -> TrainingResult:
    breasts, held_out = (cache_breasts(job, c) for c in (job.split.train, job.split.validation))
    if job.earlier is None and not breasts.load("ellipses").any():
        raise InputError(
            "A model with outlines needs some masks of masses, or --from such a model."
        )
    batches = partial(
        Patches, breasts, settings.fine_tuning.batch, steps=settings.fine_tuning.steps
    )
    validate = partial(_validate, job, held_out) if held_out else None
    detector = train_detector(job, settings, Objective(MassHead, batches, mass_losses, validate))

    chosen = sorted(evenly_spaced(len(job.split.train), SUMMARISED))
    firsts = {n: int(rows[0]) for n in chosen if len(rows := breasts.rows_of(n))}
    summed = job.track([*firsts.values()], "Summing up the training pictures")
    summaries = detector.backbone.fit_summary(_picture(job, breasts, row) for row in summed)
    job.save(BACKBONE_NAME, detector.backbone.state_dict())
    job.save(HEAD_NAME, detector.head.state_dict())
    squares = partial(
        cache_pictures, job, read=_normal_tissue, key=WINDOW, side=DETAIL * settings.generator.size
    )
    train_inpainting(job, settings, squares(job.split.train), squares(job.split.validation))

    validated = [
        one
        for case in job.track(job.split.validation, "Calibrating")
        for one in _validated(job, detector, case)
    ]
    config = _calibrate_masses(config, validated, job.earlier)
    predictions = [
        LesionPredictions(
            one.patient,
            np.array([one.malignant]),
            np.array([breast_logit(one.candidates, config.mass_scale, config.mass_shift)]),
        )
        for one in validated
    ]
    patients = [job.split.train[number].patient for number in firsts]
    return TrainingResult(
        calibrate_lesions(config, predictions),
        fit_ood_summary(patients, list(summaries.cpu().numpy()[:, None])),
        lesion_scores(predictions),
        caveats=masses_only(settings.about.trained_on)
        | ({} if has_both_kinds(predictions) else UNCALIBRATED),
    )


def masses_only(trained_on: str) -> dict[str, str]:
    """Return the caveat that goes with every result."""
    source = f" It learned from: {trained_on}." if trained_on else ""
    return {
        "masses_only": "This model looks only for masses, and knows nothing of calcifications, so "
        f"a low probability does not rule out cancer.{source}"
    }


def mass_graphs(run: Run, settings: MedVCRSettings, backbone: Backbone) -> dict[str, GraphSpec]:
    run.load(HEAD_NAME, head := MassHead(backbone.channels))

    def tokens(_: int) -> dict[str, Tensor]:
        return {"tokens": random_tokens(backbone)}

    return {
        "generator": generator_graph(run, settings),
        "masses": GraphSpec(head, head, tokens, ["mass", "box", "malignancy"]),
    }


def _picture(job: Job, breasts: MemmapCache, row: int) -> Tensor:
    return _as_input(breasts.column("grey")[[row]][0], job.device)


def _as_input(grey: Tensor, device: torch.device) -> Tensor:
    return grey.to(device)[None, ..., None].repeat(1, 1, 1, 3).permute(0, 3, 1, 2) / 255


def _validate(job: Job, held_out: MemmapCache, detector: Detector) -> dict[str, float]:
    """Return the training losses of the served weights, on whole and unchanged breasts."""
    rows, sums = evenly_spaced(len(held_out), VALIDATED), defaultdict[str, float](float)
    for row in sorted(rows):
        ellipses, *labels = (
            held_out.column(name)[[row]].to(job.device) for name in MassTargets._fields
        )
        with job.autocast():
            maps = detector(_picture(job, held_out, row))
        losses = mass_losses(maps, MassTargets(ellipses / detector.backbone.size, *labels))
        for name, value in losses.items():
            sums[name] += value.item() / len(rows)
    return {"loss": sum(sums.values()), **sums}


@torch.no_grad()
def _validated(job: Job, detector: Detector, case: Case) -> Iterator[_Validated]:
    """Yield each breast's candidates, as a server finds them in that breast alone."""
    for sample in case.usable():
        breast = PreparedBreast.of(sample.frame.picture, detector.backbone.size)
        picture, views = _as_input(torch.from_numpy(breast.grey), job.device), []
        for axes in FLIPS:
            maps = detector(picture.flip([axis + 2 for axis in axes]))
            views.append(unflipped(torch.cat(maps, 1)[0].cpu().numpy(), axes))
        candidates = find_candidates(averaged(views), breast.tissue)
        mask, malignant, are_masses = sample.mask(), bool(sample.annotation.lesion), None
        if mask is not None and (mask.any() or not malignant):
            boxes = ellipses_of(breast.to_square(mask))
            are_masses = np.array([mass_at(one.centre, boxes) is not None for one in candidates])
        yield _Validated(case.patient, malignant, candidates, are_masses)


def _calibrate_masses(
    config: MammographyConfig, breasts: Sequence[_Validated], earlier: Run | None
) -> MammographyConfig:
    """Fit the probability that a candidate is a mass, and the threshold for marking it.

    Without masks to fit them on, those of the earlier model stay.
    """
    marked = [
        LesionPredictions(
            one.patient, one.are_masses, np.array([c.mass_logit for c in one.candidates])
        )
        for one in breasts
        if one.are_masses is not None
    ]
    if not has_both_kinds(marked):
        before = earlier.record.config if earlier and earlier.record.config else config
        kept = before.model_dump(include={"mass_scale", "mass_shift", "mass_threshold"})
        return config.model_copy(update=kept)
    fitted = calibrate_lesions(config, marked)
    false = np.sort(np.concatenate([one.logits[~one.truth] for one in marked]))[::-1]
    allowed = false[min(int(FALSE_MARKS * len(marked)), len(false) - 1)]
    threshold = np.clip(expit(fitted.scale * allowed + fitted.shift), *MASS_THRESHOLDS)
    changes = {"mass_scale": fitted.scale, "mass_shift": fitted.shift}
    return config.model_copy(update=changes | {"mass_threshold": round(float(threshold), 2)})


def _normal_tissue(case: Case) -> Iterator[LabelledPicture]:
    """Yield squares of a breast that hold no mass, since a dataset may have no healthy breast."""
    rng = np.random.default_rng(0)
    for sample in case.usable():
        picture, mask = sample.frame.picture, sample.mask()
        side = max(min(round(WINDOW * len(picture)), picture.shape[1]), 1)
        free = breast_tissue(picture)
        if mask is not None:
            free &= cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)) == 0
        half = side // 2
        corners = np.argwhere(
            free[half : half + len(picture) - side + 1, half : half + picture.shape[1] - side + 1]
        )
        is_unplaced = sample.annotation.lesion and (mask is None or not mask.any())
        health = Health.UNKNOWN if is_unplaced else Health.BENIGN
        for top, left in rng.choice(corners, WINDOWS) if len(corners) else ():
            yield LabelledPicture(picture[top : top + side, left : left + side], health)
