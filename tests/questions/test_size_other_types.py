"""`size --survive` where a loss takes a type of node that no pending pod needs."""

import pytest

import podfit
from tests.builders import HOST, ZONE

QUICK = {"deterministic": True, "time_limit": 1}
SMALL = {"name": "small", "cpu": 4, "memory": "32Gi", "price": 1, "labels": "pool=web"}
LARGE = {"name": "large", "cpu": 8, "memory": "32Gi", "price": 3, "labels": "pool=db"}


def full_cluster(web_pods, **database):
    """Each of three zones has a node that its database pod fills. The web pods are pending."""
    nodes = [{"name": zone, "cpu": 8, "memory": "32Gi", "zone": zone, "labels": "pool=db"} for zone in "xyz"]
    running = [{"name": f"db-{zone}", "cpu": 7.5, "memory": "1Gi", "node": zone, **database} for zone in "xyz"]
    return podfit.load(nodes=nodes, pods=[*running, {"name": "web", "replicas": web_pods, "cpu": 1, "memory": "1Gi"}])


@pytest.mark.parametrize(("survive", "label"), [("zone", ZONE), ("node", HOST)])
@pytest.mark.parametrize("database", [{"node_selector": "pool=db"}, {}], ids=["by selector", "by size"])
def test_the_fleet_has_spares_for_the_running_pods_too(survive, label, database):
    sized = podfit.size(full_cluster(4, **database), [SMALL, LARGE], survive=survive, **QUICK)
    assert sized.proved_yes
    assert "large" in sized.nodes["type"]
    assert podfit.drain(sized.apply(bind=False), each=label, **QUICK).survives


def test_a_pod_for_which_no_type_was_sought_is_no_reason_for_a_no(monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.pool_estimates.PoolEstimates.needing_other_types", lambda *_: [])
    sized = podfit.size(full_cluster(4, node_selector="pool=db"), [SMALL, LARGE], survive="zone", **QUICK)
    assert sized.conclusion is not False


def test_a_pod_that_no_type_on_offer_holds_is_a_no():
    sized = podfit.size(full_cluster(4, node_selector="pool=db"), [SMALL], survive="zone", **QUICK)
    assert sized.conclusion is False
