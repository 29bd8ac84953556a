import numpy as np
import pytest
from scipy.special import expit

from scopewise_inference.ood import OodCounter, OodDetector
from scopewise_inference.tasks.surgery.uncertainty import temperature_scaled
from scopewise_schemas.manifest import Familiarity, MammographyConfig
from scopewise_training import calibration
from scopewise_training.calibration import fit_ood_summary, patient_weights
from tests.inference.test_uncertainty import CONFIG as SURGERY

PLAIN = MammographyConfig(generator_size=16, threshold=0.5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_patient_counts_once_however_many_frames_and_recordings_there_are():
    assert patient_weights("aba", [3, 2, 1]).tolist() == [0.25] * 3 + [0.5] * 2 + [0.25]


def overconfident(rng, patients=200):
    logits = rng.normal(0, 2, (patients, 40))
    truth = rng.random(logits.shape) < expit(logits)
    return [
        calibration.LesionPredictions(str(n), truth[n], 2 * logits[n] + 1) for n in range(patients)
    ]


def test_lesion_logits_are_scaled_back_and_a_second_fit_changes_nothing(rng):
    predictions = overconfident(rng)

    once = calibration.calibrate_lesions(PLAIN, predictions)
    served = [one._replace(logits=once.scale * one.logits + once.shift) for one in predictions]
    twice = calibration.calibrate_lesions(once, served)

    assert (once.scale, once.shift, once.threshold) == pytest.approx((0.5, -0.5, 0.5), abs=0.06)
    assert (twice.scale, twice.shift) == pytest.approx((once.scale, once.shift), abs=0.01)


def test_peaks_move_only_the_threshold_and_one_kind_of_truth_moves_nothing():
    peaks = [
        calibration.LesionPredictions(str(n), np.array([n > 1]), np.array([float(n)]), is_peak=True)
        for n in range(4)
    ]
    fitted = calibration.calibrate_lesions(PLAIN, peaks)

    assert (fitted.scale, fitted.shift) == (1, 0)
    assert expit(1) < fitted.threshold < expit(2)
    assert calibration.calibrate_lesions(PLAIN, peaks[:2]) == PLAIN


def test_a_model_that_ranks_backwards_is_not_turned_over(rng):
    backwards = [one._replace(logits=-one.logits) for one in overconfident(rng, 20)]
    assert calibration.calibrate_lesions(PLAIN, backwards).scale == pytest.approx(
        calibration.LEAST_SCALE
    )


def operations(rng, count, frames=50):
    for patient in range(count):
        chances = rng.dirichlet([0.5] * 3, frames)
        truth = (rng.random((frames, 1)) > chances.cumsum(1)).sum(1)
        yield calibration.PhasePredictions(
            str(patient), truth, chances.argmax(1), temperature_scaled(chances, 2)
        )


def test_phases_are_calibrated_covered_and_confident_on_new_patients(rng):
    config = calibration.calibrate_phases(SURGERY, [*operations(rng, 100)])

    (new,) = operations(rng, 1, 20_000)
    served, frames = temperature_scaled(new.probabilities, config.sharpness), np.arange(20_000)
    right = new.predicted == new.truth
    covered = right | (served[frames, new.truth] >= config.plausible_from)
    assert config.sharpness == pytest.approx(0.5, abs=0.03)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    assert right[served.max(1) >= config.confident_from].mean() == pytest.approx(0.9, abs=0.02)


def test_one_long_easy_operation_does_not_narrow_the_sets(rng):
    usual, zeros = [*operations(rng, 30)], np.zeros(50_000, int)
    easy = calibration.PhasePredictions(
        "easy", zeros, zeros, np.tile([0.98, 0.01, 0.01], (50_000, 1))
    )
    without, with_it = (
        calibration.calibrate_phases(SURGERY, predictions)
        for predictions in (usual, [*usual, easy])
    )
    assert with_it.plausible_from == pytest.approx(without.plausible_from, abs=0.02)


def test_a_model_that_is_mostly_wrong_is_never_confident(rng):
    right, weights = rng.random(2000) < 0.3, np.ones(2000)
    assert (
        calibration.confidence_threshold(rng.random(2000), right, weights, 0.9) == calibration.NEVER
    )


def test_new_patients_are_familiar_and_another_organ_is_not(rng):
    def pictures(organ, count):
        hidden = rng.normal(size=(1, 4)) + rng.normal(size=(count, 4))
        return np.float32(hidden @ organ + rng.normal(0, 0.3, (count, 64)))

    def flagged(organ):
        return np.mean([ood_detector.is_unfamiliar(pictures(organ, 1)[None]) for _ in range(1000)])

    own, other = rng.normal(size=(2, 4, 64))
    summary = fit_ood_summary([*"abcdefghijkl"], [pictures(own, 60) for _ in range(12)])
    ood_detector = OodDetector(Familiarity.model_validate_json(summary.model_dump_json()))

    assert 0.005 < flagged(own) < 0.05
    assert flagged(other) > 0.99
    assert fit_ood_summary(["a", "a"], [pictures(own, 60)] * 2) is None


@pytest.mark.parametrize(
    ("unfamiliar", "of", "warned"), [(0, 0, 0), (1, 1, 1), (4, 10, 0), (5, 10, 1)]
)
def test_a_recording_is_unfamiliar_when_half_of_its_pictures_are(unfamiliar, of, warned):
    assert len(OodCounter(unfamiliar, of).notices()) == warned
