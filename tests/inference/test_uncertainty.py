import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from scopewise_inference.tasks.surgery.uncertainty import (
    end_probabilities,
    paired_p_value,
    summarise,
)
from scopewise_schemas.manifest import SurgeryConfig

CONFIG = SurgeryConfig(
    phases=["a", "b", "c"],
    guide_noise=0,
    readout="path",
    temperature=0.5,
    confident_from=0.6,
    plausible_from=0.2,
)


@given(st.integers(0, 1000), st.integers(2, 100))
def test_the_p_value_is_scipys(seed, count):
    first, second = np.random.default_rng(seed).random((2, count), np.float32)
    expected = stats.ttest_rel(first.astype(float), second.astype(float)).pvalue
    assert paired_p_value(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 100])
def test_without_variance_a_pair_differs_or_does_not(count):
    high, low = np.full(count, 0.7, np.float32), np.full(count, 0.3, np.float32)
    assert paired_p_value(high, low) == 0
    assert paired_p_value(high, high) == 1


def test_intervals_are_percentiles_of_the_mean_along_each_trajectory():
    share = np.linspace(0.4, 0.8, 101, dtype=np.float32)
    trajectories = np.stack([share, 1 - share, 0 * share], 1)
    sway = np.float32([0.1, -0.1, 0])

    answer = summarise(3, np.stack([trajectories - sway, trajectories + sway]), CONFIG)

    assert answer.probabilities == pytest.approx({"a": 0.6, "b": 0.4, "c": 0})
    assert answer.intervals["a"] == pytest.approx((0.41, 0.79))
    assert answer.piw == pytest.approx({"a": 0.38, "b": 0.38, "c": 0})
    assert (answer.phase, answer.confident, answer.prediction_set) == ("a", True, ["a", "b"])


def test_the_phase_is_the_vote_even_against_the_mean_and_is_always_in_the_set():
    ends = np.float32([[0.34, 0.33, 0.33]] * 5 + [[0, 1, 0]] * 4)
    answer = summarise(0, ends[None], CONFIG)
    assert (answer.phase, answer.confident, answer.prediction_set) == ("a", False, ["b", "a"])


def test_the_end_read_out_of_a_corner():
    odds = np.exp(-1 / 0.5)
    expected = np.array([1, odds, odds]) / (1 + 2 * odds)
    np.testing.assert_allclose(end_probabilities(np.float32([1, 0, 0]), 0.5), expected, rtol=1e-6)


@given(st.integers(0, 1000), st.floats(0.2, 3))
def test_calibration_is_a_power_of_the_mean_and_its_intervals_move_with_it(seed, sharpness):
    trajectories = np.random.default_rng(seed).dirichlet([4, 2, 1], (1, 50)).astype(np.float32)
    powers = trajectories[0].mean(0) ** sharpness

    answer = summarise(0, trajectories, CONFIG.model_copy(update={"sharpness": sharpness}))

    assert [*answer.probabilities.values()] == pytest.approx(powers / powers.sum(), abs=1e-5)
    for name, (low, high) in answer.intervals.items():
        assert low <= answer.probabilities[name] <= high
