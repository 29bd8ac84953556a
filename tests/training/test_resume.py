import os
import subprocess
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training.engine.checkpoints import Run
from scopewise_training.export import export
from tests.training.conftest import CACHE, train_tiny
from tests.training.kills import KilledError, kill_in_every_stage


@pytest.mark.parametrize("task", list(Task))
def test_a_run_that_is_killed_in_every_stage_ends_with_the_same_weights(
    task, tiny, tmp_path, monkeypatch
):
    whole, _ = tiny(task)
    kills = kill_in_every_stage(monkeypatch)
    while True:
        try:
            resumed = train_tiny(task, tmp_path / "run", cache=None)
            break
        except KilledError:
            with pytest.raises(InputError, match="has not finished"):
                export(Run.open(tmp_path / "run"), tmp_path / "bundle")

    assert len(kills) == len(set(kills)) >= 2
    assert resumed.record == whole.record
    for checkpoint in whole.folder.glob("*.safetensors"):
        ours, theirs = resumed.read(checkpoint.stem), whole.read(checkpoint.stem)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_run_is_not_resumed_with_other_settings(tiny):
    run, _ = tiny("surgery")
    with pytest.raises(InputError, match="differs in: seed"):
        train_tiny("surgery", run.folder, seed=1)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="new or empty"):
        train_tiny("surgery", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_sigkill_changes_neither_the_weights_nor_the_curves(tmp_path):
    steps = 50
    command = [sys.executable, "-m", "scopewise", "train", "surgery", "phantom", "--preset", "tiny"]
    command += ["--out", tmp_path / "killed", "--cache", CACHE]
    command += ["--set", f"meta_weighted.steps={steps}"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | threads
    ) as child:
        next(line for line in child.stderr if line.startswith("meta_weighted: step 3 "))
        child.kill()
    assert not Run.open(tmp_path / "killed").has("meta_weighted")
    time.sleep(1)  # TensorBoard orders a stage's files by the second in which each was opened.

    runs = [
        train_tiny("surgery", tmp_path / name, meta_weighted={"steps": steps})
        for name in ("killed", "whole")
    ]

    torch.testing.assert_close(*(run.read("metadiff") for run in runs), rtol=0, atol=0)
    killed, whole = (curve(run, "meta_weighted", "meta_set") for run in runs)
    assert list(whole) == list(range(steps))
    assert killed == whole


def curve(run, stage, name):
    events = EventAccumulator(str(run.folder / "curves" / stage)).Reload()
    return {event.step: event.value for event in events.Scalars(f"{stage}/{name}")}


def test_training_leaves_the_processors_arithmetic_as_it_was(tmp_path):
    train_tiny("surgery", tmp_path)

    assert sys.float_info.min / 4 > 0
