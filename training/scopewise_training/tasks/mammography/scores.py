"""Observes and scores the answer for each breast."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_schemas.base import Side
from scopewise_schemas.manifest import MammographyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import MammographyResult, Mass
from scopewise_training.data.cases import Annotation, Case
from scopewise_training.metrics.bootstrap import Bootstrap, Values
from scopewise_training.metrics.observations import (
    Observation,
    Observations,
    Replay,
    pseudonym,
    warns_of_unfamiliar,
)
from scopewise_training.metrics.predictions import Prediction
from scopewise_training.metrics.ranking import Ranking, add_reliability
from scopewise_training.metrics.report import Cell, Curves, Measurements
from scopewise_training.tasks.mammography.boxes import ellipses_of, mass_at


class MammographyObservation(Observation):
    """Holds the answer for one breast."""

    kind: Literal["breast"] = "breast"
    side: Side | None = None
    lesion: bool
    probability: float | None
    threshold: float
    masses: int | None = None
    """This counts the labelled masses, if they are known and the model marks masses."""
    marks: tuple[int | None, ...] = ()
    """For each mark, highest first, this numbers the mass in whose box its peak lies."""


HEADLINE = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}

BASELINES = {"auc": ("baseline_auc", "AUC")}


def observe(analyser: Analyser, case: Case, options: Options) -> Iterator[MammographyObservation]:
    config = analyser.manifest.config
    assert isinstance(config, MammographyConfig)
    sided = options.model_copy(
        update={"sides": [annotation.side for annotation in case.annotations]}
    )
    result = analyser.analyse(Replay.of(case, analyser.manifest.fps), sided).result
    assert isinstance(result, MammographyResult)
    probabilities = {answer.side: answer.probability for answer in result.sides}
    marks = {answer.side: answer.lesions for answer in result.sides}
    for annotation in case.annotations:
        if annotation.side and annotation.lesion is not None:
            yield MammographyObservation(
                patient=pseudonym(case.patient),
                side=annotation.side,
                lesion=annotation.lesion,
                probability=probabilities.get(annotation.side),
                threshold=config.threshold,
                unfamiliar=warns_of_unfamiliar(result.warnings),
                **(_matched(annotation, marks.get(annotation.side, [])) if config.outlines else {}),
            )


def _matched(annotation: Annotation, marks: Sequence[Mass]) -> dict[str, Any]:
    mask = annotation.load_mask() if annotation.load_mask else None
    if mask is None or (annotation.lesion and not mask.any()):
        return {}
    boxes = ellipses_of(mask)
    return {
        "masses": len(boxes),
        "marks": [mass_at(np.multiply(one.peak, mask.shape[::-1]), boxes) for one in marks],
    }


def score(observations: Observations, bootstrap: Bootstrap) -> Measurements:
    """Score each breast. One that is not assessed scores 0: a lesion in it is a lesion missed."""
    breasts = [item for item in observations.items if isinstance(item, MammographyObservation)]
    lesion = np.array([breast.lesion for breast in breasts])
    raw = np.array([breast.probability for breast in breasts], float)
    flagged = raw >= np.array([breast.threshold for breast in breasts])
    ranking = Ranking(list(lesion[:, None]), list(np.nan_to_num(raw)[:, None]))
    found = Measurements(
        counts={"breasts": len(breasts)},
        scores={
            "not_assessed_share": bootstrap.mean(np.isnan(raw)),
            "auc": ranking.areas(bootstrap.weights).auc,
            "baseline_auc": ranking.constant_auc(bootstrap.weights),
            "sensitivity": bootstrap.ratio(flagged & lesion, lesion),
            "specificity": bootstrap.ratio(~flagged & ~lesion, ~lesion),
            **_mass_scores(breasts, bootstrap),
        },
        plots=[Curves(title="ROC curve", lines=[ranking.roc("Each breast")])],
    )
    add_reliability(found, list(lesion[:, None]), list(raw[:, None]), bootstrap)
    return found


def _mass_scores(breasts: list[MammographyObservation], bootstrap: Bootstrap) -> dict[str, Values]:
    if all(breast.masses is None for breast in breasts):
        return {}
    masses = np.array([breast.masses or 0 for breast in breasts])
    first = np.array([bool(breast.marks) and breast.marks[0] is not None for breast in breasts])
    found = np.array([len(set(breast.marks) - {None}) for breast in breasts])
    false = [np.nan if breast.masses is None else breast.marks.count(None) for breast in breasts]
    return {
        "top_mark_in_a_mass": bootstrap.ratio(first, masses > 0),
        "masses_marked": bootstrap.ratio(found, masses),
        "false_marks": bootstrap.mean(false),
    }


def predictions(breast: MammographyObservation, observations: Observations) -> list[Prediction]:
    probability = breast.probability
    cells: dict[str, Cell] = {
        "side": breast.side,
        "truth": breast.lesion,
        "predicted": None if probability is None else probability >= breast.threshold,
        "probability": probability,
    }
    return [Prediction(cells, breast.side)]


def labels(breast: MammographyObservation) -> dict[Side | None, bool]:
    return {breast.side: breast.lesion}
