import numpy as np
import pytest
from sklearn import metrics

from scopewise_training.metrics.bootstrap import Bootstrap
from scopewise_training.metrics.ranking import Ranking


@pytest.mark.parametrize("seed", range(12))
def test_a_draw_scores_as_scikit_learn_does_on_the_repeated_patients(seed):
    random = np.random.default_rng(seed)
    truth = random.random((6, 30)) < 0.3
    scores = (random.random((6, 30)) + 0.3 * truth).round(1 + seed % 3)
    weights = Bootstrap(list("abcdef"), draws=2).weights
    areas = Ranking(list(truth), list(scores)).areas(weights)
    for draw, times in enumerate(weights.astype(int)):
        y, s = (np.repeat(rows, times, 0).ravel() for rows in (truth, scores))
        precision, recall, _ = metrics.precision_recall_curve(y, s)
        expected = [
            metrics.roc_auc_score(y, s),
            metrics.average_precision_score(y, s),
            metrics.auc(recall, precision),
        ]
        assert [area[draw] for area in areas] == pytest.approx(expected)


@pytest.mark.parametrize("truth", [[], [True, True], [False, False]])
def test_auc_needs_both_classes(truth):
    assert np.isnan(Ranking([truth], [[0.2, 0.7][: len(truth)]]).auc())


def test_a_patients_items_are_drawn_together():
    weights = Bootstrap(["a", "b", "a", "c"]).weights
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[:, [0, 1, 3]].sum(1) == 3).all()
    assert (weights == Bootstrap(["a", "b", "a", "c"]).weights).all()


def test_an_interval_has_the_width_that_theory_gives():
    bootstrap = Bootstrap([str(number) for number in range(400)])
    interval = bootstrap.interval(bootstrap.mean([0, 1] * 200))
    assert interval == pytest.approx((0.5 - 1.96 / 40, 0.5 + 1.96 / 40), abs=0.006)


def test_one_patient_has_no_interval():
    bootstrap = Bootstrap(["a", "a"])
    assert bootstrap.interval(bootstrap.mean([0, 1])) is None
    several = Bootstrap(list("abcde"))
    assert several.interval(several.mean([1, *[np.nan] * 4])) is None
    assert several.interval(several.mean([0, 1, *[np.nan] * 3])) == (0, 1)
