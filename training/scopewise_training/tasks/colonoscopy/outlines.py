"""Trains the model that outlines polyps: a fine-tuned detector, and a generator to redraw them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scopewise_inference.analyser import model_input
from scopewise_inference.ood import signatures
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.colonoscopy.tracking import smoothed_in_time
from scopewise_media.frame import Picture
from scopewise_models.backbones import Backbone
from scopewise_models.detector import LesionHead
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.manifest import ColonoscopyConfig
from scopewise_training.calibration import (
    PICTURES_EACH,
    LesionPredictions,
    calibrate_lesions,
    fit_ood_summary,
    has_both_kinds,
    lesion_scores,
)
from scopewise_training.data.cases import Case
from scopewise_training.engine.backbones import BACKBONE_NAME
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.graphs import GraphSpec
from scopewise_training.engine.job import Job
from scopewise_training.engine.recipe import TrainingResult
from scopewise_training.methods.medvcr.ensemble import generator_graph, random_tokens
from scopewise_training.methods.medvcr.fine_tuning import (
    HEAD_NAME,
    Detector,
    LabelledPicture,
    cache_pictures,
    fine_tune,
)
from scopewise_training.methods.medvcr.inpainting import train_inpainting
from scopewise_training.methods.medvcr.settings import MedVCRSettings

UNCALIBRATED = {
    "uncalibrated": "This model had no validation pictures both with and without a polyp, so its "
    "scores and threshold are not calibrated."
}


def train_outlines(
    job: Job, settings: MedVCRSettings, config: ColonoscopyConfig, most: int
) -> TrainingResult:
    """Train on at most `most` frames of each recording."""
    read = partial(_pictures, most=most)
    pictures = cache_pictures(job, job.split.train, read, key=most)
    held_out = cache_pictures(job, job.split.validation, read, key=most)
    detector = fine_tune(job, settings, pictures, held_out)
    job.save(BACKBONE_NAME, detector.backbone.state_dict())
    job.save(HEAD_NAME, detector.head.state_dict())
    train_inpainting(job, settings, pictures, held_out)

    predictions, summaries = list[LesionPredictions](), []
    for case in job.track(job.split.validation, "Calibrating"):
        predictions += _predictions(job, detector, case, config.smoothing_s)
    for number in job.track(range(len(pictures.files)), "Summing up the training pictures"):
        rows = pictures.rows_of(number)
        chosen = pictures.column("close_up")[rows[sorted(evenly_spaced(len(rows), PICTURES_EACH))]]
        summaries.append([_read(job, detector, one.permute(1, 2, 0).numpy())[0] for one in chosen])
    known = [
        (c.patient, np.concatenate(s)) for c, s in zip(job.split.train, summaries, strict=True) if s
    ]
    familiarity = fit_ood_summary(*zip(*known, strict=True))
    return TrainingResult(
        calibrate_lesions(config, predictions),
        familiarity,
        lesion_scores(predictions),
        caveats={} if has_both_kinds(predictions) else UNCALIBRATED,
    )


def outline_graphs(run: Run, settings: MedVCRSettings, backbone: Backbone) -> dict[str, GraphSpec]:
    run.load(HEAD_NAME, head := LesionHead(backbone.channels))

    def tokens(_: int) -> dict[str, Tensor]:
        return {"tokens": random_tokens(backbone)}

    return {
        "generator": generator_graph(run, settings),
        "lesions": GraphSpec(head, head, tokens, ["mask", "presence"]),
    }


def _pictures(case: Case, most: int) -> Iterator[LabelledPicture]:
    # Once a frame is known to show the polyp, the video's label says nothing of the others.
    is_placed = any(one.lesion for one in case.annotations)
    for sample in case.usable(evenly_spaced(case.count_steps(), most)):
        picture, label = sample.frame.picture, sample.annotation
        if label.lesion:
            area = sample.mask()
            known = area if area is not None and area.any() else None
            yield LabelledPicture(picture, Health.MALIGNANT, known, label.is_box)
        elif label.lesion is False or not case.has_lesion:
            yield LabelledPicture(picture, Health.BENIGN)
        elif not is_placed:
            yield LabelledPicture(picture, Health.UNKNOWN)


@torch.no_grad()
def _read(job: Job, detector: Detector, picture: Picture) -> tuple[Floats, float]:
    """Return a picture's signature and its logit, as a server gets them."""
    pixels = model_input(np.ascontiguousarray(picture), detector.backbone.size)
    tokens = detector.backbone(torch.from_numpy(pixels).to(job.device))
    return signatures(tokens.cpu().numpy()).copy(), float(detector.head(tokens).presence.max())


def _predictions(
    job: Job, detector: Detector, case: Case, smoothing_s: float
) -> Iterator[LesionPredictions]:
    """Yield a recording's smoothed logits where they have labels, or else only their peak."""
    timed = (
        (one.frame.time_s, _read(job, detector, one.frame.picture)[1], one.annotation.lesion)
        for one in case.usable()
    )
    frames = [(logit, label) for logit, label in smoothed_in_time(timed, smoothing_s)]
    if known := [pair for pair in frames if pair[1] is not None]:
        logits, truth = map(np.array, zip(*known, strict=True))
        yield LesionPredictions(case.patient, truth, logits)
    elif frames:
        peak = np.array([max(logit for logit, _ in frames)])
        yield LesionPredictions(case.patient, np.array([case.has_lesion]), peak, is_peak=True)
