import json
import sys

import pytest
from torch.backends import python_native

from benchmarks import gpu_checks
from scopewise_schemas.base import Task
from scopewise_training.engine.distributed import accelerator
from scopewise_training.settings import Optimisation
from scopewise_training.tasks import TASKS


def test_training_needs_no_compiler_for_triton(monkeypatch):
    if "bmm" not in python_native.get_dsl_operations("triton"):
        pytest.skip("This torch has no Triton kernels.")
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT", raising=False)
    python_native.triton.enabled = True

    accelerator.__wrapped__()

    assert not python_native.triton.enabled


@pytest.mark.parametrize("task", Task)
def test_every_stage_of_every_preset_is_cut_to_two_steps(task):
    recipe = TASKS[task].recipe
    for preset in recipe.presets:
        settings = recipe.check(recipe.preset(preset), gpu_checks.two_steps(task, preset))
        assert {one.steps for _, one in settings if isinstance(one, Optimisation)} == {2}
        assert settings.backbone.name == recipe.preset(preset)["backbone"]["name"]


def test_the_frame_is_trained_exported_compared_and_timed_on_the_cpu(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--parts", "frame", "--frames", "1"])

    assert gpu_checks.main() == 0

    _, graphs, *frames, _ = map(json.loads, capsys.readouterr().out.splitlines())
    assert list(graphs["difference_from_cpu"]) == ["trunk", "temporal", "denoiser"]
    assert [frame["ms"] > 0 and frame["eager_pytorch_ms"] > 0 for frame in frames] == [True, True]
