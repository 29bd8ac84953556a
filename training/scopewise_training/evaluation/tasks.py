"""Observes and scores any task, through that task's own module."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_training.datasets.cases import Case
from scopewise_training.evaluation import colonoscopy, colposcopy, mammography, snippets, surgery
from scopewise_training.evaluation.bootstrap import Bootstrap, Values
from scopewise_training.evaluation.observations import Observation, Observations
from scopewise_training.evaluation.report import Findings, Report

DECIMALS = 4
SAMPLING_OPTIONS = frozenset({"seed", "steps", "samples"})
"""The others describe one recording, so they come from its labels."""

Observer = Callable[[Any, Case, Options], Iterable[Observation]]


class Method(NamedTuple):
    observe: Observer
    score: Callable[[Observations, Bootstrap], Findings]
    headline: dict[str, str]
    baselines: dict[str, tuple[str, str]]
    """For a score, that of the commonest answer, and its name in words."""
    observe_benchmark: Observer | None = None
    observe_also_live: Observer | None = None
    """For a task whose stream answers otherwise than its upload."""


METHODS = {
    Task.SURGERY: Method(surgery.observe, surgery.score, surgery.HEADLINE, surgery.BASELINES),
    Task.COLPOSCOPY: Method(
        colposcopy.observe, colposcopy.score, colposcopy.HEADLINE, colposcopy.BASELINES
    ),
    Task.MAMMOGRAPHY: Method(
        mammography.observe, mammography.score, mammography.HEADLINE, mammography.BASELINES
    ),
    Task.COLONOSCOPY: Method(
        colonoscopy.observe,
        colonoscopy.score,
        colonoscopy.HEADLINE,
        colonoscopy.BASELINES,
        snippets.observe,
        colonoscopy.observe_also_live,
    ),
}


def observe(
    analyser: Analyser,
    cases: Iterable[Case],
    dataset_name: str,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    *,
    benchmark: bool = False,
    live: bool = True,
) -> Observations:
    """Runs the analyser on every case. `benchmark` reads a colonoscopy as the papers do."""
    manifest = analyser.manifest
    method = METHODS[manifest.task]
    served = (method.observe_also_live if live else None) or method.observe
    observer = method.observe_benchmark if benchmark else served
    if observer is None:
        raise InputError(f"There is no benchmark protocol for {manifest.task}.")
    if foreign := options.model_dump(exclude_defaults=True).keys() - SAMPLING_OPTIONS:
        raise InputError(f"An evaluation takes seed, steps and samples, but not {min(foreign)}.")
    chosen = options.model_dump_json(exclude_defaults=True)
    return Observations(
        task=manifest.task,
        dataset=dataset_name,
        models=[manifest.name],
        provider=analyser.model.provider,
        benchmark=benchmark,
        phases=getattr(manifest.config, "phases", []),
        class_counts=[manifest.provenance.class_counts],
        items=[item for case in cases for item in observer(analyser, case, options)],
        notes=[
            *manifest.provenance.caveats.values(),
            *([] if options == Options() else [f"The model ran with the options {chosen}."]),
        ],
    )


def summarise(observations: Observations) -> Report:
    if not observations.items:
        raise InputError(f"These cases hold no label on which {observations.task} can be scored.")
    method = METHODS[observations.task]
    bootstrap = Bootstrap([item.patient for item in observations.items])
    found = method.score(observations, bootstrap)
    found.scores |= _unfamiliar_scores(observations, bootstrap)
    defined = {name: score for name, score in found.scores.items() if np.isfinite(score[0])}
    intervals = {name: bootstrap.interval(score) for name, score in defined.items()}
    return Report(
        task=observations.task,
        model=", ".join(dict.fromkeys(observations.models)),
        provider=observations.provider,
        dataset=observations.dataset,
        scores={
            "patients": bootstrap.patients,
            **found.counts,
            **{name: round(float(score[0]), DECIMALS) for name, score in defined.items()},
        },
        intervals={
            name: (round(ends[0], DECIMALS), round(ends[1], DECIMALS))
            for name, ends in intervals.items()
            if ends
        },
        headline={name: words for name, words in method.headline.items() if name in defined},
        details=found.details,
        notes=[*observations.notes, *found.notes],
        tables=found.tables,
        plots=found.plots,
    )


def _unfamiliar_scores(observations: Observations, bootstrap: Bootstrap) -> dict[str, Values]:
    """The share of results that warn of it, and of patients with any such result."""
    warned, patient_of = (
        np.array([i.unfamiliar for i in observations.items], float),
        bootstrap.patient_of,
    )
    weights = 1 / np.bincount(patient_of)[patient_of]
    any_warned = np.sign(np.bincount(patient_of, warned))[patient_of]
    return {
        "unfamiliar_results": bootstrap.mean(warned),
        "unfamiliar_patients": bootstrap.ratio(any_warned * weights, weights),
    }
