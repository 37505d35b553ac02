"""Claims against the real kube-scheduler: live, and from the attempts that it was recorded making."""

import json

import pytest

from tests.kube import device_claims

RECORDED = json.loads(device_claims.RECORDING.read_text())


@pytest.mark.parametrize("recorded", RECORDED, ids=lambda each: each["seed"])
def test_podfit_agrees_with_the_recorded_scheduler(recorded):
    seed = recorded["seed"]
    assert device_claims.checksum(seed) == recorded["checksum"], "run python -m tests.kube.device_claims --record"
    assert device_claims.disagreements(device_claims.cluster(seed, f"s{seed}"), recorded["attempts"]) == []


@pytest.mark.kube
def test_the_scheduler_has_the_same_feasible_nodes_and_accepts_the_plans():
    with device_claims.control_plane() as plane:
        found, counts, _ = device_claims.check(plane, range(100, 112))
    assert found == []
    assert counts["placements"] > 0
