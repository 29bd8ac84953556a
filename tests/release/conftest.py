import pytest

from tests.service.harness import videos

__all__ = ["videos"]


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    """The recorded answers are a CPU's."""
    monkeypatch.setenv("SCOPEWISE_DEVICE", "cpu")
