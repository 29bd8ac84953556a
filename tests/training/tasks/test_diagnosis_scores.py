import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_schemas.errors import InputError
from scopewise_training.evaluation import summarise
from scopewise_training.metrics.observations import Observations
from scopewise_training.tasks.colonoscopy.scores import ColonoscopyObservation, spread_snippets
from scopewise_training.tasks.colposcopy.scores import ClockHours, ColposcopyObservation
from scopewise_training.tasks.mammography.scores import MammographyObservation
from tests.training.metrics.made import observed, picked, report

HOURS = range(1, 13)


def cervix(marked, probabilities, biopsy_hours=(), patient="a", threshold=0.5, common=None):
    answer = None if probabilities is None else [probabilities.get(hour, 0) for hour in HOURS]
    return ColposcopyObservation(
        patient=patient,
        is_exam=True,
        hours=ClockHours(truth=[hour in marked for hour in HOURS], probabilities=answer),
        threshold=threshold,
        biopsy_hours=list(biopsy_hours),
        training_shares=common and [common.get(hour, 0) for hour in HOURS],
    )


def colonoscopy(truth, scores, episodes, patient="a"):
    """A character for each second, with `-` for none."""

    def read(text, kind):
        return [None if letter == "-" else kind(letter) for letter in text]

    return ColonoscopyObservation(
        patient=patient,
        has_polyp="1" in truth,
        times_s=list(range(len(truth))),
        truth=read(truth, lambda digit: digit == "1"),
        scores=read(scores, lambda digit: int(digit) / 10),
        episodes=read(episodes, int),
        fps=1,
    )


def test_sets_of_hours_beside_the_commonest():
    common = {6: 0.9, 12: 0.7, 3: 0.4}
    found = report(
        "colposcopy",
        cervix({12, 6}, {1: 0.9, 6: 0.5, 7: 0.6}, [1, 7], common=common),
        cervix({3}, {3: 0.8, 4: 0.49}, [3], "b", common=common),
        cervix(set(), None, [], "c", common=common),
    )
    expected = {
        "exams": 3,
        "recall": 2 / 3,
        "precision": 2 / 4,
        "accuracy": 1 / 3,
        "recall_at_1": 1,
        "hours_predicted": 4 / 3,
        "biopsy_recall": 1 / 3,
        "biopsy_recall_at_1": 1,
        "biopsy_hours_that_are_marked": 1 / 3,
        "baseline_hours_predicted": 2,
        "baseline_recall": 2 / 3,
        "baseline_precision": 2 / 6,
        "biopsy_baseline_hours_predicted": 1,
        "biopsy_baseline_recall": 1 / 3,
        "not_assessed_share": 1 / 3,
        "hour_auc": (9 + 19 + 20) / 63,
    }
    assert picked(found, expected) == pytest.approx(expected, abs=1e-4)
    assert not found.notes


def test_without_training_counts_the_baseline_is_the_patients_own_and_says_so():
    found = report("colposcopy", cervix({9}, {}), cervix({9}, {}, patient="b"))
    assert found.scores["baseline_accuracy"] == 1
    assert "precision" not in found.scores
    assert "scored patients" in found.notes[0]


def test_pooled_folds_keep_their_own_thresholds_through_json():
    folds = [
        observed("colposcopy", cervix({2}, {2: 0.4}, patient=name, threshold=t), models=[name])
        for name, t in (("a", 0.3), ("b", 0.5))
    ]
    pooled = Observations.pool(folds)
    assert Observations.model_validate_json(pooled.model_dump_json()) == pooled
    found = summarise(pooled)
    assert (found.model, found.scores["patients"], found.scores["recall"]) == ("a, b", 2, 0.5)
    with pytest.raises(InputError, match="one task"):
        Observations.pool([pooled, observed("surgery")])


def test_polyp_frames_and_episodes():
    found = report(
        "colonoscopy",
        colonoscopy("0110100-", "189-2717", "-00--1-2"),
        colonoscopy("00000", "11611", "--0--", "b"),
    )
    expected = {
        "frames": 12,
        "episodes_found": 1 / 2,
        "false_alarms_a_minute": 2 / (12 / 60),
        "polyp_frames_in_an_episode": 2 / 3,
        "other_frames_in_an_episode": 2 / 9,
        "not_assessed_share": 1 / 12,
        "auc": (9 + 9 + 7) / 27,
        "auc_inside_positive_videos": (4 + 4 + 3) / 12,
        "average_precision": (1 + 1 + 3 / 5) / 3,
        "trapezoid_average_precision": (1 + 1 + (2 / 4 + 3 / 5) / 2) / 3,
        "video_auc": 1,
    }
    assert picked(found, expected) == pytest.approx(expected, abs=1e-4)


def test_snippets_lie_in_the_middle_of_their_stretches():
    snippets = spread_snippets([True] * 3200, clip=16)
    assert [(s.stretch, s.last) for s in snippets[:2]] == [(range(100), 57), (range(100, 200), 157)]


@given(st.lists(st.booleans(), max_size=200), st.integers(1, 16))
def test_every_usable_frame_has_one_snippet(usable, clip):
    snippets = spread_snippets(usable, clip)
    covered = [place for snippet in snippets for place in snippet.stretch if usable[place]]
    assert covered == [place for place, good in enumerate(usable) if good]
    lasts = [snippet.last for snippet in snippets]
    assert len(lasts) <= 32
    assert lasts == sorted(lasts)
    assert all(min(clip, sum(usable)) <= last + 1 <= sum(usable) for last in lasts)


def test_a_breast_that_is_not_assessed_is_a_lesion_missed():
    rows = [("a", True, 0.9), ("a", False, 0.6), ("b", True, None), ("b", False, 0.1)]
    breasts = [
        MammographyObservation(patient=p, lesion=y, probability=q, threshold=0.5)
        for p, y, q in rows
    ]
    expected = {"auc": 0.5, "sensitivity": 0.5, "specificity": 0.5, "not_assessed_share": 0.25}
    assert picked(report("mammography", *breasts), expected) == expected
