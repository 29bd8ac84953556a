"""Scores for each breast."""

from collections.abc import Iterator

import numpy as np

from scopewise_inference.analyser import Analyser
from scopewise_schemas.manifest import MammographyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import MammographyResult
from scopewise_training.datasets.cases import Case
from scopewise_training.evaluation.bootstrap import Bootstrap
from scopewise_training.evaluation.observations import Breast, Observations
from scopewise_training.evaluation.ranking import Ranking
from scopewise_training.evaluation.reliability import add_reliability
from scopewise_training.evaluation.replay import Replay, pseudonym, warns_of_unfamiliar
from scopewise_training.evaluation.report import Curves, Findings

HEADLINE = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}

BASELINES = {"auc": ("baseline_auc", "AUC")}


def observe(analyser: Analyser, case: Case, options: Options) -> Iterator[Breast]:
    config = analyser.manifest.config
    assert isinstance(config, MammographyConfig)
    sided = options.model_copy(update={"sides": [shot.side for shot in case.shots]})
    result = analyser.analyse(Replay.of(case, analyser.manifest.fps), sided).result
    assert isinstance(result, MammographyResult)
    probabilities = {answer.side: answer.probability for answer in result.sides}
    for shot in case.shots:
        if shot.side and shot.lesion is not None:
            yield Breast(
                patient=pseudonym(case.patient),
                lesion=shot.lesion,
                probability=probabilities.get(shot.side),
                threshold=config.threshold,
                unfamiliar=warns_of_unfamiliar(result.warnings),
            )


def score(observations: Observations, bootstrap: Bootstrap) -> Findings:
    """A breast that is not assessed scores 0: a lesion in it is a lesion missed."""
    breasts = [item for item in observations.items if isinstance(item, Breast)]
    lesion = np.array([breast.lesion for breast in breasts])
    raw = np.array([breast.probability for breast in breasts], float)
    flagged = raw >= np.array([breast.threshold for breast in breasts])
    ranking = Ranking(list(lesion[:, None]), list(np.nan_to_num(raw)[:, None]))
    found = Findings(
        counts={"breasts": len(breasts)},
        scores={
            "not_assessed_share": bootstrap.mean(np.isnan(raw)),
            "auc": ranking.areas(bootstrap.weights).auc,
            "baseline_auc": ranking.constant_auc(bootstrap.weights),
            "sensitivity": bootstrap.ratio(flagged & lesion, lesion),
            "specificity": bootstrap.ratio(~flagged & ~lesion, ~lesion),
        },
        plots=[Curves(title="ROC curve", lines=[ranking.roc("Each breast")])],
    )
    add_reliability(found, list(lesion[:, None]), list(raw[:, None]), bootstrap)
    return found
