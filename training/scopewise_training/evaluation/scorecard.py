"""Puts measured scores into a bundle, with a warning where they show no skill."""

from pathlib import Path

from scopewise_schemas.manifest import Manifest
from scopewise_training.card import write_manifest_and_card
from scopewise_training.evaluation.report import Report
from scopewise_training.evaluation.tasks import METHODS


def record_scores(folder: Path, manifest: Manifest, report: Report, method: str) -> None:
    write_manifest_and_card(folder, with_scores(manifest, report, method))


def with_scores(manifest: Manifest, report: Report, method: str) -> Manifest:
    changes = {
        "scores": report.scores,
        "score_intervals": report.intervals,
        "score_method": method,
        "shortfall": shortfall(report),
    }
    return manifest.model_copy(update=changes)


def shortfall(report: Report) -> str:
    return " ".join(
        f"On unseen patients, its {words} of {own:.2f} did not beat the {commonest:.2f} of always "
        "giving the commonest answer."
        for name, (baseline, words) in METHODS[report.task].baselines.items()
        if (own := report.scores.get(name)) is not None
        and own <= (commonest := report.scores.get(baseline, -1))
    )
