"""Checks whole examinations against their Swede totals, which no model learns from."""

import csv
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold
from scopewise_schemas.options import Options
from scopewise_schemas.results import ColposcopyResult
from scopewise_training.metrics.observations import Replay

HIGH_GRADE = 5
"""From this total up, a high-grade lesion is possible."""


def measure(folds: list[Fold], totals: Path) -> dict[str, float]:
    """Send each case's stills together. `totals` names a case as the folder of its pictures."""
    with totals.open(encoding="utf-8") as file:
        swede = {row["case"]: int(row["swede"]) for row in csv.DictReader(file)}
    rows = []
    for fold in folds:
        for case in fold.unseen:
            options = Options(stages=[annotation.stage for annotation in case.annotations])
            result = fold.analyser.analyse(Replay.of(case, 1), options).result
            assert isinstance(result, ColposcopyResult)
            if result.extent:
                mean = np.mean([hour.probability for hour in result.hours])
                alone = np.mean([hour.probability for hour in result.stills[0].hours])
                disagree = not all(still.agrees for still in result.stills)
                total = swede[case.files[0].parent.name]
                rows.append((total, case.has_lesion, mean, alone, result.extent.share, disagree))
    total, outlined, mean, alone, share, disagree = np.array(rows).T
    figures = {
        "cases": len(rows),
        "rank correlation of the total with the mean hour": spearmanr(total, mean).statistic,
        "and with the share of the cervix": spearmanr(total, share).statistic,
        "and with whether the labellers outlined anything": spearmanr(total, outlined).statistic,
        f"AUC for a total of {HIGH_GRADE} or more": roc_auc_score(total >= HIGH_GRADE, mean),
        "AUC for an outlined case, from all stills": roc_auc_score(outlined, mean),
        "and from the sharpest alone": roc_auc_score(outlined, alone),
        "cases whose stills disagree": disagree.mean(),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}
