"""Whether a trunk may be served in int8: only if validation patients score as well with it."""

from collections.abc import Sequence
from pathlib import Path

from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.datasets.cases import Case, refuse
from scopewise_training.evaluation import observe, summarise
from scopewise_training.evaluation.unseen import of_new_patients
from scopewise_training.graphs import ExportError
from scopewise_training.plan import make_plan
from scopewise_training.run import Run

LARGEST_LOSS = 0.01
GUARDED = {
    Task.SURGERY: ("accuracy", "balanced_accuracy"),
    Task.COLONOSCOPY: ("auc", "average_precision"),
    Task.COLPOSCOPY: ("hour_auc",),
    Task.MAMMOGRAPHY: ("auc",),
}


def validation_cases(run: Run, data: str, layout: str | None = None) -> list[Case]:
    """Of the run's own data, its validation part. Of any other, the patients that are new to it."""
    record = run.record
    plan = make_plan(record.task, data, record.preset, record.settings, layout=layout)
    refuse(plan.dataset.problems)
    if plan.record().data_sha256 == record.data_sha256:
        cases = plan.split.validation
    else:
        cases = of_new_patients(
            record.provenance, [c for c in plan.dataset.cases if c.part != "test"]
        )
    if not cases:
        raise InputError("--int8 needs validation patients, or ones that the run has not seen.")
    return cases


def check_scores(plain: Path, rounded: Path, cases: Sequence[Case]) -> dict[str, dict[str, float]]:
    """Each guarded score of the two bundles, as a CPU serves them."""
    before, after = (_scores(folder, cases) for folder in (plain, rounded))
    if not before:
        raise InputError("--int8 needs validation patients both with and without a lesion.")
    for name, score in before.items():
        if round(score - after[name], 6) > LARGEST_LOSS:
            raise ExportError(
                f"int8 lowers the validation {name} from {score:.3f} to {after[name]:.3f}, and "
                f"{LARGEST_LOSS} is allowed. No bundle was written. Export without --int8."
            )
    return {name: {"fp32": score, "int8": after[name]} for name, score in before.items()}


def _scores(folder: Path, cases: Sequence[Case]) -> dict[str, float]:
    analyser = open_analyser(folder, Runtime("cpu"))
    scores = summarise(observe(analyser, cases, "validation", live=False)).scores
    return {name: scores[name] for name in GUARDED[analyser.model.task] if name in scores}
