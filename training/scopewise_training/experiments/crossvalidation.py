"""Tests every patient once, with a model that never saw them. Each fold has its own generator."""

from pathlib import Path
from typing import Any

from scopewise_inference.bundle import Bundle
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_training.datasets.cases import refuse
from scopewise_training.evaluation import Observations, summarise, write_report
from scopewise_training.evaluation.scorecard import record_scores
from scopewise_training.experiments.trials import Bench, in_folds, problems_of
from scopewise_training.plan import Plan
from scopewise_training.team import team

SCORE_METHOD = (
    "Measured by `scopewise crossvalidate`, in {folds} folds by patient. Each fold's model was "
    "trained with this one's settings, exported and run as it is served. This model then learned "
    "from more patients, and has no test of its own."
)


def crossvalidate(
    plan: Plan, folds: int, out: Path, bench: Bench, record: Bundle | None = None
) -> dict[str, Any]:
    """The scores of all folds' answers together, and those of each fold.

    `record` is a bundle of the same recipe, which gets the pooled scores.
    """
    if record and record.manifest.task != plan.task:
        raise InputError(f"The --record bundle is for {record.manifest.task}.")
    plans = in_folds(plan, folds)
    refuse(problems_of(plans))
    observed = [bench.try_out(one, out / f"fold-{n}", Options()) for n, one in enumerate(plans, 1)]
    report = summarise(Observations.pool(observed))
    if team().is_main_process:
        write_report(report, out)
        if record:
            record_scores(record.folder, record.manifest, report, SCORE_METHOD.format(folds=folds))
    pooled = report.model_dump(include={"task", "dataset", "scores", "intervals", "notes"})
    return pooled | {"folds": [summarise(fold).scores for fold in observed]}
