from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import podfit
from tests.batch.helpers import cluster_files


@pytest.fixture
def folder(tmp_path):
    return cluster_files(tmp_path / "scenarios")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def run():
    """`podfit.run` on an executor, whose worker process lasts from test to test."""
    with ThreadPoolExecutor(1) as executor:
        yield partial(podfit.run, executor=executor)
