import json

import pytest
import torch
from rich.progress import Progress

from scopewise_schemas.base import Task
from scopewise_training import experiments
from scopewise_training.engine.checkpoints import Run
from scopewise_training.experiments import TrialRunner, ablate
from scopewise_training.tasks.ablations import Ablation
from scopewise_training.train import make_plan
from tests.training.conftest import CACHE, train_tiny
from tests.training.data.indexes import write_surgery

TINY = ["phantom", "--preset", "tiny", "--out", "out", "--cache", CACHE]


def test_cross_validation_tests_each_patient_once_and_resumes(scopewise, tmp_path, monkeypatch):
    write_surgery(tmp_path / "data", patients=6)
    command = ["crossvalidate", "surgery", "data", "--preset", "tiny", "--folds", 2, "--out", "out"]

    report = scopewise(*command).json

    seen = [set(Run.open(tmp_path / f"out/fold-{n}/run").record.provenance.seen) for n in (1, 2)]
    assert seen[0].isdisjoint(seen[1])
    assert [fold["patients"] for fold in report["folds"]] == [3, 3]
    assert report["scores"]["frames"] == sum(fold["frames"] for fold in report["folds"])
    assert "<html" in (tmp_path / "out/report.html").read_text()
    monkeypatch.delattr(experiments, "observe")
    assert scopewise(*command).json == report


def test_an_ablation_trains_each_row_as_its_own_command_would(scopewise, tmp_path):
    split = {"test_share": 0.25}
    table = scopewise(
        "ablate", "surgery", *TINY, "--seeds", "1", "--set", "split.test_share=0.25"
    ).json

    assert list(table["rows"]) == ["neither", "diffusion", "meta-weighting", "both"]
    assert table["rows"]["neither"]["piw_when_wrong"]["mean"] == 0
    assert table["rows"]["both"]["piw_when_wrong"]["mean"] > 0
    assert (
        f"{table['rows']['both']['jaccard']['mean']:.3f}" in (tmp_path / "out/table.md").read_text()
    )
    manifest = json.loads((tmp_path / "out/seed-0/neither/bundle/manifest.json").read_text())
    assert "no_intervals" in manifest["provenance"]["caveats"]
    alone, row = (
        train_tiny("surgery", tmp_path / "alone", split=split),
        Run.open(tmp_path / "out/seed-0/both/run"),
    )
    torch.testing.assert_close(row.read("metadiff"), alone.read("metadiff"), rtol=0, atol=0)


def test_rows_of_ddim_steps_share_one_model_for_each_seed(tmp_path):
    plan = make_plan(Task.SURGERY, "phantom", "tiny", {"split": {"test_share": 0.25}})
    table = Ablation("Steps", {"one": {}, "five": {}}, steps={"one": 1, "five": 5})

    rows = ablate(plan, table, 2, None, tmp_path, TrialRunner(CACHE, Progress(disable=True))).rows

    assert len(list(tmp_path.glob("*/*/bundle"))) == 2
    widths = [*rows["one"]["piw_when_wrong"].seeds, *rows["five"]["piw_when_wrong"].seeds]
    assert len(set(widths)) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ablate", "surgery", "--table", "rules"], "choose from components"),
        (["ablate", "surgery"], "needs test patients"),
        (["ablate", "surgery", "--table", "scope"], "needs backbone.tuned"),
        (["crossvalidate", "surgery"], "too few"),
        (["crossvalidate", "surgery", "--benchmark"], "no benchmark"),
    ],
)
def test_a_bad_experiment_is_refused_before_it_starts(arguments, cause, scopewise, tmp_path):
    assert cause in scopewise(*arguments, *TINY).refusal
    assert not (tmp_path / "out").exists()
