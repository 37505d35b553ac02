import pytest

from tests.kube import ControlPlane


@pytest.fixture(scope="session")
def plane():
    with ControlPlane() as running:
        yield running
