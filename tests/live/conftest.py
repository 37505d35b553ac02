import pytest

from tests.live.cluster import LiveCluster


@pytest.fixture(scope="package")
def cluster():
    with LiveCluster() as running:
        yield running
