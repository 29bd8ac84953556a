import pytest

from benchmarks.drill.cluster import Cluster
from tests.service.harness import PHANTOM_BUNDLES, api, serving, videos

__all__ = ["api", "videos"]


@pytest.fixture
def own_api(tmp_path):
    """Start a server with an empty data folder."""
    with serving(tmp_path / "data", PHANTOM_BUNDLES) as api:
        yield api


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster
