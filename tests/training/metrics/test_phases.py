from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scopewise_training.data.cases import BACKGROUND
from scopewise_training.data.readers.phase_files import PROTOCOLS
from scopewise_training.metrics.phases import (
    NEVER,
    TOLERANCES,
    UNKNOWN,
    PhaseLabels,
    accepted,
    edit_score,
    frame_ranks,
    matches,
    runs,
    segment_ranks,
)
from scopewise_training.tasks.surgery.observations import PhaseUncertainty
from tests.training.metrics.made import operation, picked, report

CHOLEC80 = PROTOCOLS["cholec80"].phases
PAIRS = st.lists(st.tuples(st.integers(0, 6), st.integers(-1, 6)), min_size=1, max_size=40)


def spelled(*stretches):
    return [CHOLEC80[phase] for phase, length in stretches for _ in range(length)]


def test_strict_scores_of_two_operations():
    found = report("surgery", operation("AAAABB", "AAABBC"), operation("AA", "AA", "b"))
    expected = {
        "patients": 2,
        "frames": 8,
        "accuracy": 6 / 8,
        "balanced_accuracy": (5 / 6 + 1 / 2) / 2,
        "video_accuracy": (4 / 6 + 1) / 2,
        "precision": (1 + 1 / 2) / 2,
        "recall": (7 / 8 + 1 / 2) / 2,
        "jaccard": (7 / 8 + 1 / 3) / 2,
    }
    assert picked(found, expected) == pytest.approx(expected, abs=1e-4)
    assert found.intervals["video_accuracy"] == (0.6667, 1)
    strict = found.details["strict"]
    assert strict["accuracy"] == {"mean": 83.3333, "std": 23.5702}
    # C is only predicted: rule A gives it 0, and rule B skips it.
    assert strict["rule_A"]["precision"]["phases_first"] == 75
    assert strict["rule_B"]["precision"]["phases_first"] == 87.5
    assert strict["rule_A"]["precision"]["all_cells"] == 62.5
    assert strict["rule_B"]["precision"]["videos_first"] is None


def test_frames_not_assessed_are_mistakes_by_video_and_left_out_when_pooled():
    found = report("surgery", operation("AAAABBBB", "AA??BB??"))
    expected = {"accuracy": 1, "not_assessed_share": 0.5, "edit": 0.5}
    expected |= dict.fromkeys(("video_accuracy", "precision", "recall", "jaccard", "f1"), 0.5)
    assert picked(found, expected) == expected
    assert found.plots[1].counts == [[2, 0, 2], [0, 2, 2]]


def test_the_legacy_script_forgives_the_start_for_an_early_end():
    truth = spelled((0, 20), (1, 20))
    early = spelled((4, 1), (0, 16), (1, 23))
    scores = report("surgery", operation(truth, early)).scores
    assert scores["video_accuracy"] == scores["legacy_relaxed_accuracy"] == 36 / 40
    assert scores["corrected_relaxed_accuracy"] == 39 / 40
    earlier = spelled((4, 1), (0, 9), (1, 30))
    scores = report("surgery", operation(truth, earlier)).scores
    assert (scores["video_accuracy"], scores["legacy_relaxed_accuracy"]) == (29 / 40, 30 / 40)


def test_a_late_transition_is_forgiven_for_ten_seconds():
    found = report("surgery", operation(spelled((0, 20), (1, 20)), spelled((0, 32), (1, 8))))
    for form in ("legacy_relaxed", "corrected_relaxed"):
        assert found.details[form]["accuracy"]["mean"] == 95
        assert found.details[form]["jaccard"]["per_phase"][:3] == [93.75, 90, None]
        assert found.details[form]["precision"]["per_phase"][:2] == [93.75, 100]


@given(PAIRS, st.booleans())
def test_relaxing_keeps_right_frames_and_never_forgives_silence(pairs, legacy):
    video = PhaseLabels(*np.array(pairs).T)
    right = accepted(video, TOLERANCES["cholec80"], legacy=legacy)
    assert right[video.truth == video.predicted].all()
    assert not right[video.predicted == -1].any()


@given(PAIRS)
def test_the_edit_score_is_levenshteins(pairs):
    truth, predicted = (runs(row) for row in np.array(pairs).T)

    @cache
    def distance(a, b):
        if not (a and b):
            return a + b
        change = truth[a - 1].label != predicted[b - 1].label
        return min(distance(a - 1, b) + 1, distance(a, b - 1) + 1, distance(a - 1, b - 1) + change)

    lengths = len(truth), len(predicted)
    assert edit_score(truth, predicted) == 1 - distance(*lengths) / max(lengths)


def test_a_true_segment_is_matched_once_and_an_exact_overlap_counts():
    truth = runs([0] * 10 + [1] * 10)
    predicted = runs([0] * 5 + [2] + [0] * 4 + [2] * 9 + [1])
    assert matches(truth, predicted) == [2, 1, 1]


def test_sparse_frames_get_no_timeline_scores():
    truth = spelled((0, 2), (1, 2))
    found = report("surgery", operation(truth, truth, times_s=[0, 1, 50, 51]))
    assert list(found.details) == ["strict"]
    assert "edit" not in found.scores
    assert found.plots[0].ribbons[0].truth == [(0, 0, 2), (1, 2, 4)]
    assert "one label a second" in found.notes[0]


@pytest.mark.parametrize(
    ("phases", "predicted", "accuracy"),
    [
        (["A", BACKGROUND], ["A", BACKGROUND, BACKGROUND, BACKGROUND], 0.75),
        (["A", "B"], "ABAA", 0.25),
    ],
)
def test_scores_with_and_without_background(phases, predicted, accuracy):
    found = report("surgery", operation(["A", "A", *[BACKGROUND] * 2], predicted), phases=phases)
    assert found.scores["accuracy"] == accuracy
    assert found.scores["accuracy_without_background"] == 0.5
    assert found.scores["precision_without_background"] == 1
    assert any("can't answer" in note for note in found.notes) == (BACKGROUND not in phases)


def test_classes_are_grouped_by_their_segments_in_training():
    counts = {"A": 101, "B": 100, "C": 20, "D": 19}
    found = report("surgery", operation("AABBCCDDEE", "AABBCADAAA"), class_counts=[counts])
    expected = {"many_shot_accuracy": 1, "medium_shot_accuracy": 0.75, "few_shot_accuracy": 0.25}
    assert picked(found, expected) == expected


def test_nurvids_groups_have_the_papers_sizes():
    phases = [str(number) for number in range(80)]
    answers = [phase if phase in ("8", "9", "75") else BACKGROUND for phase in phases]
    counts = {BACKGROUND: 999} | {phase: 500 - int(phase) for phase in phases}
    found = report("surgery", operation(phases, answers), class_counts=[counts], dataset="nurvid")
    scores = [found.scores[f"{group}_shot_accuracy"] for group in ("many", "medium", "few")]
    assert scores == pytest.approx([1 / 9, 1 / 66, 1 / 5], abs=1e-4)


def test_ranks_gain_nothing_from_ties():
    probabilities = np.array([[0.6, 0.4, 0], [0.1, 0.9, 0], [1, 0, 0], [np.nan] * 3, [1, 0, 0]])
    truth = np.array([0, 0, 1, 2, UNKNOWN])
    assert frame_ranks(truth, probabilities) == [1, 2, 3, None, NEVER]
    assert segment_ranks(truth, probabilities, range(5), truth == UNKNOWN) == [2, 3, None]


def test_the_table_of_interval_widths_and_t_tests():
    def uncertainty(piw, true_phase_piw, p_value):
        sure = p_value < 0.01
        return PhaseUncertainty(
            piw=piw,
            true_phase_piw=true_phase_piw,
            p_value=p_value,
            confident=sure,
            covered=True,
            set_size=1 if sure else 2,
            confidence=1 - piw,
            probabilities=[1 - piw, piw],
            unfamiliar=sure,
        )

    doubts = [
        uncertainty(0.1, 0.1, 0),
        uncertainty(0.3, 0.3, 0.04),
        uncertainty(0.5, 0.7, 0.05),
        None,
    ]
    found = report(
        "surgery",
        operation("AAAA", "AAB?", doubts=doubts, ranks=[1, 5, 6, None], segment_ranks=[2]),
    )
    table = next(table for table in found.tables if "t-test" in table.title)
    assert table.rows[0] == ["All", 66.67, 20, 70, 100, 0, 1]
    expected = {
        "piw_when_wrong": 0.5,
        "wide_piw_share": 0,
        "error_auc": 1,
        "calibration_error": 0.3,
        "unfamiliar_frames": 0.3333,
        "baseline_accuracy": 1,
        "confident_share": 0.3333,
        "prediction_set_size": 1.6667,
        "top_5_accuracy": 0.6667,
        "segment_top_1_accuracy": 0,
        "segment_top_5_accuracy": 1,
    }
    assert picked(found, expected) == expected
