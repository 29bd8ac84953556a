import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import ModelRegistry
from scopewise_inference.runtime import Runtime
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options


@pytest.fixture(scope="session")
def registry():
    return ModelRegistry([SHIPPED_BUNDLES], Runtime("cpu"))


@pytest.fixture(scope="session")
def analyse(registry):
    """Runs a shipped bundle, the phantom one unless another is named, on files."""

    def run(task, *files, model="phantom", **options):
        analyser = registry.analyser(Task(task), f"{task}-{model}")
        return analyser.analyse(open_recording(files), Options(**options))

    return run
