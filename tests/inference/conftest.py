from pathlib import Path

import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.registry import ModelRegistry, open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_media.recording import open_recording
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options


@pytest.fixture(scope="session")
def registry():
    return ModelRegistry([SHIPPED_BUNDLES], Runtime("cpu"))


@pytest.fixture(scope="session")
def frozen(registry):
    """Serves a bundle of format 1, in which MedVCR's heads score whole colonoscopy frames."""
    return open_analyser(Path(__file__).parents[1] / "bundles/colonoscopy-frozen", registry.runtime)


@pytest.fixture(scope="session")
def analyse(registry, frozen):
    """Runs a shipped bundle, the phantom one unless another is named, on files."""

    def run(task, *files, model="phantom", **options):
        named = f"{task}-{model}"
        analyser = frozen if named == "colonoscopy-frozen" else registry.analyser(Task(task), named)
        return analyser.analyse(open_recording(files), Options(**options))

    return run
