"""The scores of outlines and marks, on made-up answers."""

from types import SimpleNamespace

import numpy as np
import pytest

from scopewise_schemas.base import Task
from scopewise_training.data.cases import Annotation
from scopewise_training.evaluation import summarise
from scopewise_training.metrics.observations import Observations
from scopewise_training.tasks.colposcopy.scores import ClockHours, ColposcopyObservation
from scopewise_training.tasks.mammography.scores import MammographyObservation, _matched


def scores_of(task, items):
    stored = Observations(task=task, dataset="made up", items=items).model_dump_json()
    return summarise(Observations.model_validate_json(stored)).scores


def cervix(patient, is_positive, probabilities, dice=None):
    return ColposcopyObservation(
        patient=patient,
        is_exam=False,
        hours=ClockHours(truth=[is_positive] + [False] * 11, probabilities=probabilities),
        threshold=0.5,
        biopsy_hours=[],
        training_shares=None,
        dice=dice,
    )


def test_a_cervix_is_ranked_by_its_mean_and_flagged_by_its_highest_hour():
    items = [
        cervix("a", True, [0.4] * 12, dice=0.2),
        cervix("b", True, [0.5] * 12, dice=0.7),
        cervix("c", True, None, dice=0),
        cervix("d", False, [0.9] + [0] * 11),
        cervix("e", False, [0.45] * 12),
    ]

    scores = scores_of(Task.COLPOSCOPY, items)

    names = ("cervix_auc", "cervix_sensitivity", "cervix_specificity", "dice")
    assert [scores[name] for name in names] == pytest.approx([3 / 6, 1 / 3, 1 / 2, 0.3], abs=1e-4)
    assert "dice" not in scores_of(Task.COLPOSCOPY, items[3:])


def breast(patient, masses=None, marks=()):
    return MammographyObservation(
        patient=patient, lesion=False, probability=0.1, threshold=0.5, masses=masses, marks=marks
    )


def test_a_mass_counts_once_and_a_breast_without_a_mask_not_at_all():
    items = [
        breast("a", 3, [0, 0, None]),
        breast("b", 1, [None, 0]),
        breast("c", 1),
        breast("d", 0, [None]),
        breast("e"),
    ]

    scores = scores_of(Task.MAMMOGRAPHY, items)

    names = ("top_mark_in_a_mass", "masses_marked", "false_marks")
    assert [scores[name] for name in names] == pytest.approx([1 / 3, 2 / 5, 3 / 4], abs=1e-4)
    assert not scores_of(Task.MAMMOGRAPHY, items[4:]).keys() & names


def test_a_mark_is_matched_by_its_peak_to_the_box_of_a_mass():
    mask = np.zeros((100, 50), bool)
    mask[10:20, 30:40], mask[60:90, 5:25] = True, True
    marks = [SimpleNamespace(peak=peak) for peak in ((0.7, 0.15), (0.15, 0.7), (0.7, 0.7))]

    def matched(mask, lesion):
        return _matched(Annotation(0, lesion=lesion, load_mask=lambda: mask), marks)

    assert matched(mask, False) == {"masses": 2, "marks": [1, 0, None]}
    assert matched(mask & False, False) == {"masses": 0, "marks": [None] * 3}
    assert matched(mask & False, True) == {}
