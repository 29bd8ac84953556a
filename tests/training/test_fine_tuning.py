from dataclasses import replace

import pytest
import torch
from rich.progress import Progress

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.train import make_plan, train
from tests.training.conftest import train_tiny
from tests.training.data.indexes import WRITERS

BARELY = {"learning_rate": 1e-12}
STAGES = {
    "surgery": (["pretraining", "meta_weighted"], ["metadiff"]),
    "colposcopy": (
        ["generator_training", "learner_training", "os_training"],
        ["generator", "learner", "os_finder"],
    ),
}


@pytest.mark.parametrize("task", STAGES)
def test_every_network_starts_from_the_earlier_run(task, tiny, tmp_path):
    earlier, (plans, networks) = tiny(task)[0], STAGES[task]
    run = train_tiny(task, tmp_path, earlier=earlier, seed=1, **dict.fromkeys(plans, BARELY))
    for name in networks:
        torch.testing.assert_close(run.read(name), earlier.read(name))


def test_it_keeps_the_settings_the_licence_and_the_patients_seen(tmp_path):
    earlier = train_tiny("surgery", tmp_path / "run", window=5, about={"licence": "CC BY-NC-SA"})
    WRITERS["surgery"](tmp_path / "data", patients=3)

    plan = make_plan(Task.SURGERY, str(tmp_path / "data"), earlier=earlier)

    provenance = plan.record().provenance
    assert (plan.settings.window, provenance.licence) == (5, "CC BY-NC-SA")
    assert len(set(provenance.seen) - set(earlier.record.provenance.seen)) == 3
    assert set(earlier.record.provenance.seen) < set(provenance.seen)
    assert "phantom_model" not in provenance.caveats


def test_other_phases_get_new_heads_on_the_old_encoder(tiny, tmp_path):
    earlier = tiny("surgery")[0]
    plan = make_plan(
        Task.SURGERY, "phantom", None, dict.fromkeys(STAGES["surgery"][0], BARELY), earlier=earlier
    )
    plan = replace(plan, dataset=replace(plan.dataset, phases=[*plan.dataset.phases, "Closing"]))

    weights = train(plan, tmp_path, Progress(disable=True)).read("metadiff")

    assert len(weights["classifier.bias"]) == 8
    key = "lstm.weight_hh_l0"
    torch.testing.assert_close(weights[key], earlier.read("metadiff")[key])


def test_a_run_of_another_task_or_size_is_refused(tiny, tmp_path):
    earlier = tiny("surgery")[0]
    with pytest.raises(InputError, match="is for surgery"):
        train_tiny("colposcopy", tmp_path / "a", earlier=earlier)
    with pytest.raises(InputError, match="does not fit"):
        train_tiny("surgery", tmp_path / "b", earlier=earlier, network={"memory_width": 16})
