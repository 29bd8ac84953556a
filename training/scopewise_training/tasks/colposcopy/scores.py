"""Observes and scores clock hours, beside the baseline of always answering the commonest ones."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_inference.tasks.colposcopy.analyser import DIAGNOSTIC_STAGES
from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask
from scopewise_media.outlines import fill_outlines, within_crop
from scopewise_schemas.base import Hour, Schema
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult
from scopewise_training.data.cases import Case, CaseSample
from scopewise_training.metrics.bootstrap import Bootstrap, Flags, Values, defined_mean
from scopewise_training.metrics.observations import (
    Observation,
    Observations,
    Replay,
    pseudonym,
    warns_of_unfamiliar,
)
from scopewise_training.metrics.predictions import Prediction
from scopewise_training.metrics.ranking import Ranking, add_reliability
from scopewise_training.metrics.report import Bars, Cell, Curves, Measurements, Table, percent
from scopewise_training.tasks.colposcopy.data import marked_hours
from scopewise_training.tasks.colposcopy.fills import filled


class ClockHours(Schema):
    """Holds the truth and the answer for hours 1 to 12 about one centre."""

    truth: list[bool]
    probabilities: list[float] | None
    """It is None if the picture was not assessed."""


class ColposcopyObservation(Observation):
    """Holds the answer to one outlined picture, or one whole examination with its biopsy hours."""

    kind: Literal["cervix"] = "cervix"
    is_exam: bool
    time_s: float | None = None
    """This is a picture's time or position in its case."""
    hours: ClockHours
    about_the_middle: ClockHours | None = None
    threshold: float
    biopsy_hours: list[Hour]
    training_shares: list[float] | None
    """These say how often each hour was marked in this model's training."""
    os_error: float | None = None
    os_error_of_the_middle: float | None = None
    dice: float | None = None
    """This compares the model's outlines with the filled strokes, in a picture that has some."""


HEADLINE = {
    "hour_auc": "AUC over hours",
    "recall": "Recall",
    "precision": "Precision",
    "accuracy": "Exact sets",
    "recall_at_1": "Recall@1",
    "hours_predicted": "Hours predicted",
}
BASELINES = {
    "hour_auc": ("baseline_hour_auc", "AUC over hours"),
    "biopsy_precision": ("biopsy_baseline_precision", "precision of biopsy hours"),
}
MIDDLE = (0.5, 0.5)
CLOCK = np.arange(1, HOURS + 1)
ANSWERS = {
    "": "Hours at or above the threshold",
    "baseline_": "Commonest hours, as many as are usually marked",
    "biopsy_": "Biopsy hours",
    "biopsy_baseline_": "Commonest hours, as many as the model's biopsy hours",
}
"""This names each way to choose a set of hours, by the prefix of its scores."""
OWN_BASELINE_NOTE = (
    "The bundle has no counts of its training hours, so the baseline takes the commonest hours "
    "of the scored patients. That flatters the baseline."
)


def observe(analyser: Analyser, case: Case, options: Options) -> Iterator[ColposcopyObservation]:
    if case.hours is not None:
        yield _observe_exam(analyser, case, options)
        return
    for sample in case.samples():
        if sample.annotation.stage in DIAGNOSTIC_STAGES and (outline := sample.mask()) is not None:
            yield _observe_picture(analyser, case, sample, outline, options)


def _observe_exam(analyser: Analyser, case: Case, options: Options) -> ColposcopyObservation:
    stages = [annotation.stage for annotation in case.annotations]
    if case.is_stills:
        staged = options.model_copy(update={"stages": stages if all(stages) else None})
    else:
        staged = options.model_copy(update={"stage_times_s": dict(case.stage_times_s) or None})
    result = _analyse(analyser, Replay.of(case, analyser.manifest.fps), staged)
    return _observation(analyser, case, result, np.isin(CLOCK, list(case.hours or ())))


def _observe_picture(
    analyser: Analyser, case: Case, sample: CaseSample, outline: Mask, options: Options
) -> ColposcopyObservation:
    """Observe a picture that is sent alone, and labelled about the centre that the model used."""

    def about(centre: tuple[float, float] | None) -> ColposcopyResult:
        given = options.model_copy(update={"stages": [sample.annotation.stage], "centre": centre})
        return _analyse(analyser, Replay([sample], is_stills=True), given)

    result, os = about(None), sample.os()
    truth = marked_hours(outline, Dial(result.centre or os or MIDDLE))
    middle = _clock_hours(about(MIDDLE), marked_hours(outline, Dial(MIDDLE)))
    more = {"about_the_middle": middle, "time_s": float(sample.annotation.time_s)}
    measured = {}
    if analyser.model.outlines and outline.any():
        lesions = [within_crop(lesion, sample.frame) for lesion in result.lesions]
        found, area = fill_outlines(lesions, *outline.shape[::-1]), filled(outline, os)
        measured["dice"] = float(2 * (found & area).sum() / max(found.sum() + area.sum(), 1))
    if result.centre and os:
        measured["os_error"] = math.dist(result.centre, os)
        measured["os_error_of_the_middle"] = math.dist(MIDDLE, os)
    return _observation(analyser, case, result, truth).model_copy(update={**more, **measured})


def _analyse(analyser: Analyser, replay: Replay, options: Options) -> ColposcopyResult:
    result = analyser.analyse(replay, options).result
    assert isinstance(result, ColposcopyResult)
    return result


def _clock_hours(result: ColposcopyResult, truth: Flags) -> ClockHours:
    probabilities = [hour.probability for hour in result.hours]
    return ClockHours(truth=truth.tolist(), probabilities=probabilities or None)


def _observation(
    analyser: Analyser, case: Case, result: ColposcopyResult, truth: Flags
) -> ColposcopyObservation:
    counts = analyser.manifest.provenance.class_counts
    total = counts.get("all")
    assert result.model.threshold is not None
    return ColposcopyObservation(
        patient=pseudonym(case.patient),
        unfamiliar=warns_of_unfamiliar(result.warnings),
        is_exam=case.hours is not None,
        hours=_clock_hours(result, truth),
        threshold=result.model.threshold,
        biopsy_hours=result.biopsy_hours,
        training_shares=[counts.get(str(hour), 0) / total for hour in CLOCK] if total else None,
    )


def score(observations: Observations, bootstrap: Bootstrap) -> Measurements:
    items = [item for item in observations.items if isinstance(item, ColposcopyObservation)]
    truth = np.array([item.hours.truth for item in items])
    assessed = np.array([item.hours.probabilities is not None for item in items])
    shares = np.array([item.training_shares or truth.mean(0) for item in items])
    probabilities = np.array([item.hours.probabilities or [np.nan] * HOURS for item in items])
    suspicious = probabilities >= np.array([[item.threshold] for item in items])
    biopsies = np.array([np.isin(CLOCK, item.biopsy_hours) for item in items])
    always = np.ones_like(assessed)
    answers = {
        "": (suspicious, assessed),
        "baseline_": (_commonest(shares, shares.sum(1, keepdims=True)), always),
        "biopsy_": (biopsies, assessed),
        "biopsy_baseline_": (_commonest(shares, defined_mean(biopsies.sum(1))), always),
    }
    sets = {prefix: _set_scores(truth, *answers[prefix], bootstrap) for prefix in ANSWERS}
    hours, middles = [item.hours for item in items], [item.about_the_middle for item in items]
    model, baseline = _ranking(hours), Ranking(list(truth), list(shares))
    positive, flagged = np.asarray(truth.any(1)), suspicious.any(1)
    by_cervix = Ranking(
        list(positive[:, None]), list(np.nan_to_num(probabilities).mean(1)[:, None])
    )
    exams = sum(item.is_exam for item in items)
    found = Measurements(
        counts={name: n for name, n in (("pictures", len(items) - exams), ("exams", exams)) if n},
        scores={
            "not_assessed_share": bootstrap.mean(~assessed),
            "hour_auc": model.areas(bootstrap.weights).auc,
            "baseline_hour_auc": baseline.areas(bootstrap.weights).auc,
            "hour_auc_within_a_picture": _auc_within(hours, bootstrap),
            "hour_auc_about_the_middle": _ranking(middles).areas(bootstrap.weights).auc,
            "hour_auc_within_a_picture_about_the_middle": _auc_within(middles, bootstrap),
            "cervix_auc": by_cervix.areas(bootstrap.weights).auc,
            "cervix_sensitivity": bootstrap.ratio(flagged & positive, positive),
            "cervix_specificity": bootstrap.ratio(~flagged & ~positive, ~positive),
            "dice": bootstrap.mean(np.array([item.dice for item in items], float)),
            "hours_marked": bootstrap.mean(truth.sum(1)),
            **{prefix + name: value for prefix in sets for name, value in sets[prefix].items()},
            "biopsy_hours_that_are_marked": sets["biopsy_"]["precision"],
            "median_os_error": bootstrap.median(np.array([i.os_error for i in items], float)),
            "median_os_error_of_the_middle": bootstrap.median(
                np.array([item.os_error_of_the_middle for item in items], float)
            ),
        },
        tables=[_set_table(sets)],
        plots=[
            Curves(title="ROC curves", lines=[model.roc("Model"), baseline.roc("Commonest hours")]),
            _hour_bars(truth, suspicious),
        ],
        notes=[] if all(item.training_shares for item in items) else [OWN_BASELINE_NOTE],
    )
    add_reliability(found, list(truth), list(probabilities), bootstrap)
    return found


def _set_scores(
    truth: Flags, chosen: Flags, assessed: Flags, bootstrap: Bootstrap
) -> dict[str, Values]:
    """Score sets of hours. What was not assessed names no hour, and is never an exact match."""
    near = chosen | np.roll(chosen, 1, 1) | np.roll(chosen, -1, 1)
    hits = (truth & chosen).sum(1)
    return {
        "recall": bootstrap.ratio(hits, truth.sum(1)),
        "precision": bootstrap.ratio(hits, chosen.sum(1)),
        "accuracy": bootstrap.mean((truth == chosen).all(1) & assessed),
        "recall_at_1": bootstrap.ratio((truth & near).sum(1), truth.sum(1)),
        "hours_predicted": bootstrap.mean(chosen.sum(1)),
    }


def _commonest(shares: Values, how_many: Values) -> Flags:
    places = np.argsort(np.argsort(-shares, 1, kind="stable"), 1)
    return np.asarray(places < np.maximum(np.round(how_many), 1))


def _ranking(dials: Sequence[ClockHours | None]) -> Ranking:
    """Rank the hours of the pictures that were assessed."""
    truth = [dial.truth if dial and dial.probabilities else [] for dial in dials]
    return Ranking(truth, [(dial.probabilities or []) if dial else [] for dial in dials])


def _auc_within(dials: Sequence[ClockHours | None], bootstrap: Bootstrap) -> Values:
    return bootstrap.mean([_ranking([dial]).auc() for dial in dials])


def _set_table(sets: dict[str, dict[str, Values]]) -> Table:
    rows: list[list[Cell]] = []
    for prefix, scores in sets.items():
        *shares, hours = (float(value[0]) for value in scores.values())
        rows.append([ANSWERS[prefix], *map(percent, shares), round(hours, 2)])
    return Table(
        title="Sets of hours",
        caption="Percent. Naming all twelve hours has a Recall@1 of 100, so read it beside "
        "precision and the number of hours.",
        columns=["Answer", "Recall", "Precision", "Exact sets", "Recall@1", "Hours"],
        rows=rows,
    )


def _hour_bars(truth: Flags, suspicious: Flags) -> Bars:
    series = {"Marked": truth, "Predicted": suspicious, "Both": truth & suspicious}
    return Bars(
        title="Hour by hour",
        x_label="Hour",
        y_label="Share of pictures or exams",
        labels=[str(hour) for hour in CLOCK],
        series={name: flags.mean(0).tolist() for name, flags in series.items()},
    )


def predictions(item: ColposcopyObservation, observations: Observations) -> Iterator[Prediction]:
    for at, truth in enumerate(item.hours.truth):
        probability = item.hours.probabilities[at] if item.hours.probabilities else None
        cells: dict[str, Cell] = {
            "picture": None if item.time_s is None else f"{item.time_s:g}",
            "hour": at + 1,
            "truth": truth,
            "predicted": None if probability is None else probability >= item.threshold,
            "probability": probability,
            "biopsy": at + 1 in item.biopsy_hours,
        }
        yield Prediction(cells, item.time_s)


def labels(item: ColposcopyObservation) -> dict[int, bool]:
    """Return the marked hours about the middle, since each model finds a centre of its own."""
    return dict(enumerate((item.about_the_middle or item.hours).truth, 1))
