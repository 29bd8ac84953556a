import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from filelock import FileLock
from rich.progress import Progress
from torch.onnx._internal.exporter._registration import ONNXRegistry

from scopewise_schemas.base import Task
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.job import Job
from scopewise_training.export import export
from scopewise_training.train import make_plan, train
from tests.cli.conftest import scopewise
from tests.service.harness import videos

__all__ = ["scopewise", "videos"]

# The exporter spends a second on the same table of operators for every graph.
ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))

_scratch = TemporaryDirectory()
CACHE = Path(_scratch.name)
"""Most of a tiny training goes on drawing and cropping phantoms, which other runs have done."""


def train_tiny(task, out, data="phantom", earlier=None, cache=CACHE, **overrides):
    plan = make_plan(Task(task), str(data), "tiny", overrides, earlier=earlier)
    return train(plan, out, Progress(disable=True), cache)


def tiny_job(task, folder, **overrides):
    plan = make_plan(Task(task), "phantom", "tiny", overrides)
    run = Run(folder, plan.record())
    return Job(run, plan.dataset, plan.split, plan.settings, folder, Progress(disable=True))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a task's tiny run and the folder of its bundle. Each is made once, for all workers."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def make(task):
        run, bundle = shared / f"run-{task}", shared / f"tiny-{task}"
        with FileLock(shared / f"{task}.lock"):
            if not bundle.exists():
                export(train_tiny(task, run), bundle)
        return Run.open(run), bundle

    return make
