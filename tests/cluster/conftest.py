import pytest

from tests.clusters import LocalCluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """With two workers."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers(1)
        started.add_workers(1, threads=2)
        yield started


@pytest.fixture
def own_cluster(tmp_path_factory):
    """With no workers yet, for a test that harms it."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started
