"""What a task gets from its entry alone, and how an ability that it lacks is refused."""

import subprocess
import sys
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import ValidationError

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.evaluation import summarise
from scopewise_training.experiments import ablation_for
from scopewise_training.metrics.observations import Observation, Observations
from scopewise_training.metrics.report import Measurements
from scopewise_training.sources import open_dataset
from scopewise_training.tasks import TASKS

TASK = Task.MAMMOGRAPHY


class SlideObservation(Observation):
    kind: Literal["slide"] = "slide"
    right: bool


def score_slides(observations, bootstrap):
    right = [item.right for item in observations.items]
    return Measurements({"slides": len(right)}, {"accuracy": bootstrap.mean(right)})


def change_entry(monkeypatch, **changes):
    monkeypatch.setitem(TASKS, TASK, replace(TASKS[TASK], **changes))


def test_a_new_kind_of_observation_is_stored_opened_and_scored(monkeypatch):
    change_entry(monkeypatch, score=score_slides)
    items = [SlideObservation(patient=name, right=name != "a") for name in "abcd"]
    stored = Observations(task=TASK, dataset="sheet", items=items).model_dump_json()

    report = summarise(Observations.model_validate_json(stored))

    assert report.scores["accuracy"] == 0.75
    assert report.counts() == {"patients": 4, "slides": 4}
    with pytest.raises(ValidationError, match="kind must be one of"):
        Observations.model_validate_json(stored.replace('"slide"', '"other"'))


def test_abilities_that_a_task_lacks_are_refused(monkeypatch, tmp_path):
    change_entry(monkeypatch, public_datasets={}, ablations={})
    with pytest.raises(InputError, match="has no public datasets"):
        open_dataset(TASK, str(tmp_path), 1)
    with pytest.raises(InputError, match="no ablation tables"):
        ablation_for(TASK, "components")


def test_a_bundle_is_evaluated_without_torch(tmp_path):
    program = (
        "import sys; from scopewise.cli import main;"
        "assert main(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    )
    arguments = ["evaluate", "mammography-phantom", "phantom", "--phantoms", "1", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert (tmp_path / "report.html").exists()
