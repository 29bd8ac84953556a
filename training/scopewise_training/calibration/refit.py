"""Calibrates a bundle on a clinic's own cases. No weight changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
from rich.progress import Progress
from scipy.special import logit
from sklearn.model_selection import GroupKFold

from scopewise_inference.analyser import Analyser
from scopewise_inference.bundle import Bundle
from scopewise_inference.ood import OodDetector, signatures
from scopewise_inference.reader import spread
from scopewise_inference.registry import analyser_for
from scopewise_inference.runtime import Floats, Runtime
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Familiarity, Manifest, SurgeryConfig, TaskConfig
from scopewise_training.calibration import lesions, phases
from scopewise_training.calibration.familiarity import PICTURES_EACH, summarise_pictures
from scopewise_training.datasets.cases import Case
from scopewise_training.evaluation import Observations, Report, observe, summarise
from scopewise_training.evaluation.observations import (
    Breast,
    Cervix,
    Colonoscopy,
    Observation,
    Operation,
)
from scopewise_training.evaluation.scorecard import with_scores
from scopewise_training.export import VERSION_FORM

LEAST_PATIENTS = 3
FOLDS = 5
ROUNDING = 5e-7
"""Results give six decimals, so a probability of 0 may be as much as this."""
SCORE_METHOD = (
    "Measured by `scopewise calibrate` on its own cases. Each patient was scored under a "
    "calibration that was fitted on other patients."
)


@dataclass(frozen=True)
class Refit:
    manifest: Manifest
    before: Report
    after: Report


@dataclass(frozen=True)
class _Visit:
    """One case, as the bundle answered it before."""

    case: Case
    observed: Observations
    pictures: Floats


class _Witness(OodDetector):
    """Keeps the signatures of the very pictures that the analyser judges."""

    def __init__(self, summary: Familiarity | None) -> None:
        super().__init__(summary)
        self.seen: list[Floats] = []

    def is_unfamiliar(self, tokens: Floats) -> bool:
        self.seen.append(signatures(tokens).copy())
        return super().is_unfamiliar(tokens)


def refit(
    bundle: Bundle, runtime: Runtime, cases: Sequence[Case], dataset: str, progress: Progress
) -> Refit:
    """`cases` are of patients that the bundle has not seen."""

    def served(manifest: Manifest) -> Analyser:
        return analyser_for(replace(bundle, manifest=manifest), runtime)

    _require_patients(cases)
    visit = partial(_visit, served(bundle.manifest), dataset)
    visits = [one for case in progress.track(cases, description="Before") if (one := visit(case))]
    count = _require_patients([one.case for one in visits])
    manifest = _fitted(bundle.manifest, visits)
    if manifest.config == bundle.manifest.config:
        raise InputError("Calibration needs cases both with and without a lesion.")

    patients, afterwards = [one.case.patient for one in visits], []
    folds = [*GroupKFold(min(FOLDS, count)).split(patients, groups=patients)]
    for known, new in progress.track(folds, description="After"):
        analyser = served(_fitted(bundle.manifest, [visits[number] for number in known]))
        held_out = [visits[number].case for number in new]
        afterwards.append(observe(analyser, held_out, dataset, live=False))
    before = summarise(Observations.pool([one.observed for one in visits]))
    after = summarise(Observations.pool(afterwards))

    provenance = manifest.provenance.model_copy(
        update={
            "calibrated_on": f"{len(visits)} recordings of {count} patients",
            "seen": sorted({*manifest.provenance.seen, *(one.case.fingerprint for one in visits)}),
        }
    )
    changes = {"provenance": provenance, "version": datetime.now(UTC).strftime(VERSION_FORM)}
    manifest = with_scores(manifest.model_copy(update=changes), after, SCORE_METHOD)
    return Refit(manifest, before, after)


def _require_patients(cases: Sequence[Case]) -> int:
    if (count := len({case.patient for case in cases})) < LEAST_PATIENTS:
        raise InputError(
            f"Calibration needs labelled, usable cases of at least {LEAST_PATIENTS} patients that "
            f"the model has not seen, and the data has {count}."
        )
    return count


def _visit(analyser: Analyser, dataset: str, case: Case) -> _Visit | None:
    analyser.ood_detector = witness = _Witness(analyser.manifest.familiarity)
    observed, seen = observe(analyser, [case], dataset, live=False), witness.seen
    if not (seen and observed.items):
        return None
    return _Visit(
        case, observed, np.concatenate([seen[n] for n in sorted(spread(len(seen), PICTURES_EACH))])
    )


def _fitted(manifest: Manifest, visits: Sequence[_Visit]) -> Manifest:
    items = [item for one in visits for item in one.observed.items]
    familiarity = summarise_pictures(
        [one.case.patient for one in visits], [one.pictures for one in visits]
    )
    config = _calibrated(manifest.config, items)
    return manifest.model_copy(update={"config": config, "familiarity": familiarity})


def _calibrated(config: TaskConfig, items: Sequence[Observation]) -> TaskConfig:
    if isinstance(config, SurgeryConfig):
        operations = [item for item in items if isinstance(item, Operation)]
        answers = [one for item in operations for one in _phase_answers(item, config.phases)]
        if not answers:
            raise InputError("No frame that is labelled with a phase of the model can be assessed.")
        return phases.calibrated(config, answers)
    by_peak = any(isinstance(i, Colonoscopy) and i.has_polyp and True not in i.truth for i in items)
    return lesions.calibrated(config, [a for item in items for a in _lesion_answers(item, by_peak)])


def _phase_answers(operation: Operation, names: list[str]) -> Iterator[phases.Answers]:
    frames = [
        (names.index(truth), names.index(said), doubt.probabilities)
        for truth, said, doubt in zip(
            operation.truth, operation.predicted, operation.doubts, strict=True
        )
        if said and doubt and truth in names
    ]
    if frames:
        truth, said, probabilities = map(np.array, zip(*frames, strict=True))
        yield phases.Answers(operation.patient, truth, said, probabilities.clip(ROUNDING))


def _lesion_answers(item: Observation, by_peak: bool) -> Iterator[lesions.Answers]:
    pairs: list[tuple[bool | None, float | None]] = []
    match item:
        case Colonoscopy() if by_peak:
            pairs = [(item.has_polyp, max(filter(None, item.scores), default=0))]
        case Colonoscopy():
            pairs = [*zip(item.truth, item.scores, strict=True)]
        case Cervix():
            pairs = [*zip(item.hours.truth, item.hours.probabilities or (), strict=False)]
        case Breast():
            pairs = [(item.lesion, item.probability)]
    if known := [pair for pair in pairs if None not in pair]:
        truth, probabilities = np.array(known, float).T
        logits = logit(probabilities.clip(ROUNDING, 1 - ROUNDING))
        yield lesions.Answers(item.patient, truth.astype(bool), logits, by_peak)
