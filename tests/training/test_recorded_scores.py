import numpy as np
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.analyser import describe
from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Runtime
from scopewise_schemas.base import Task
from scopewise_training.evaluation import record_scores, summarise
from scopewise_training.metrics.observations import Observations
from scopewise_training.tasks.mammography.scores import MammographyObservation


def report(*answers, unfamiliar=()):
    items = [
        MammographyObservation(
            patient=str(number // 2),
            lesion=lesion,
            probability=probability,
            threshold=0.5,
            unfamiliar=number in unfamiliar,
        )
        for number, (lesion, probability) in enumerate(answers)
    ]
    return summarise(Observations(task=Task.MAMMOGRAPHY, dataset="sheet", items=items))


def test_the_calibration_error_weighs_each_tenth_by_its_answers():
    found = report((True, 0.9), (False, 1.0), (False, 0.2), (True, None))
    assert found.scores["calibration_error"] == pytest.approx((2 * 0.45 + 0.2) / 3, abs=1e-4)
    (line,) = next(plot for plot in found.plots if plot.title == "Reliability").lines
    np.testing.assert_allclose([line.x, line.y], [[0.2, 0.95], [0, 0.5]])


def test_unfamiliar_input_is_counted_by_result_and_by_patient():
    scores = report(*[(True, 0.9), (False, 0.1)] * 2, unfamiliar={0}).scores
    assert (scores["unfamiliar_results"], scores["unfamiliar_patients"]) == (0.25, 0.5)


@pytest.mark.parametrize(("probability", "says_so"), [(0.1, False), (0.6, True), (0.9, True)])
def test_a_model_without_skill_says_so_in_every_result(probability, says_so, tmp_path):
    manifest = Bundle.open(SHIPPED_BUNDLES / "mammography-phantom").manifest

    record_scores(tmp_path, manifest, report((True, 0.6), (False, probability)), "A method.")

    for text in (
        describe(Bundle.open(tmp_path), Runtime("cpu")).intended_use,
        (tmp_path / "README.md").read_text(),
    ):
        assert ("did not beat" in text) == says_so
