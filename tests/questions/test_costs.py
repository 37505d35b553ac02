"""Money, today against the proposal, cost by namespace, and the page for a manager."""

import pytest

import podfit
from podfit.output.money import Money
from tests import builders as b

SEARCH = {"time_limit": 0.3, "deterministic": True}
HOURLY = {"currency": "USD", "price_period": "hour"}
CATALOG = [{"name": "m", "cpu": 4, "memory": "32Gi", "price": 0.8}]
TYPE = "node.kubernetes.io/instance-type"


def running(*types, pending=1):
    """A full node of each type, and some pods that need one more."""
    nodes = [b.node(f"n{at}", 4, "32Gi", labels={TYPE: name}) for at, name in enumerate(types)]
    pods = [b.pod(f"old-{at}", 4, node=f"n{at}") for at in range(len(types))]
    return podfit.load(nodes, pods, b.pods("new", pending, 4))


@pytest.mark.parametrize(
    ("money", "cost", "words"),
    [
        (Money("USD", "hour"), 6.53, "$6.53 an hour, $4,767 a month"),
        (Money("EUR", "hour"), 0.096, "€0.096 an hour, €70.08 a month"),
        (Money("CHF", "month"), 1200, "CHF 1,200 a month"),
        (Money(None, "year"), 1200, "1,200 a year, 100 a month"),
        (Money("GBP", None), 2, "£2.00"),
        (Money(), 6.5312, "6.5312"),
    ],
)
def test_a_cost_names_only_what_is_known_of_its_unit(money, cost, words):
    assert money.in_full(cost) == words


def test_a_bound_is_rounded_down():
    assert Money("USD", "hour").rate(6.539, round_down=True) == "$6.53 an hour"
    assert Money().rate(6.53999, round_down=True) == "6.5399"


def test_new_nodes_add_to_today_s_cost():
    sized = podfit.size(running("m", "m"), CATALOG, **HOURLY, **SEARCH)
    assert (sized.today_cost, sized.proposed_cost, sized.cost_change, sized.monthly_cost) == (1.6, 2.4, 0.5, 584)
    assert "$0.80 an hour, $584 a month" in sized.verdict
    assert "$1,752 a month, which is 50.0% more" in str(sized)


def test_no_unit_is_invented():
    sized = podfit.size(running("m"), CATALOG, **SEARCH)
    assert (sized.currency, sized.price_period, sized.monthly_cost, sized.cost_change) == (None, None, None, 1)
    assert "$" not in str(sized)
    assert "--currency USD --price-period hour" in str(sized)


def test_a_partial_sum_is_not_compared():
    sized = podfit.size(running("m", "unlisted"), CATALOG, **HOURLY, **SEARCH)
    assert (sized.today_cost, sized.proposed_cost, sized.cost_change) == (None, None, None)
    assert "the price of 1 of the cluster's 2 nodes is not known" in str(sized)
    assert "of the nodes that have a price" in str(sized)
    assert sized.namespaces["cost"].sum() == pytest.approx(1.6)


def test_a_cost_in_cores_is_not_money():
    sized = podfit.size(running("m"), **HOURLY, **SEARCH)
    assert (sized.cost, sized.currency, sized.today_cost, len(sized.namespaces)) == (8, None, None, 0)


def test_a_new_fleet_replaces_today_s_workers():
    nodes = b.nodes("n", 4, cpu=4, memory="32Gi", labels={TYPE: "m"})
    control_plane = b.node("cp", labels={TYPE: "m", "node-role.kubernetes.io/control-plane": ""})
    cluster = podfit.load(nodes, control_plane, b.pod("web", 1, node="n-0")).new_fleet()
    sized = podfit.size(cluster, CATALOG, **HOURLY, **SEARCH)
    assert (sized.today_cost, sized.proposed_cost, sized.cost_change) == (3.2, 0.8, -0.75)
    assert sized.overview().headline.startswith("Replace today's nodes with 1 node for $584 a month.")


def test_a_new_fleet_that_leaves_pods_out_shows_no_saving():
    cluster = podfit.load(b.node("n", 16, labels={TYPE: "m"}), b.pod("big", 8, node="n")).new_fleet()
    sized = podfit.size(cluster, CATALOG, **HOURLY, **SEARCH)
    assert sized.cost_change is None
    assert sized.overview().headline.startswith("Buying nodes is not enough")


def test_a_node_s_price_is_shared_by_requests():
    pods = [b.pod("x", 2, "8Gi", namespace="a"), b.pod("y", 1, "8Gi", namespace="b"), b.daemon_set("logs", cpu=1)]
    sized = podfit.size(podfit.load(pods), CATALOG, **SEARCH)
    costs = dict(sized.namespaces.select("namespace", "cost").rows())
    assert costs == {"a": 0.3, "b": 0.2, "(DaemonSets)": 0.1, "(idle)": 0.2}


def test_an_overfilled_node_costs_only_its_price():
    cluster = podfit.load(b.node("n", 4, "32Gi", labels={TYPE: "m"}), b.pod("x", 8, "64Gi", node="n"))
    assert podfit.size(cluster, CATALOG, **SEARCH).namespaces["cost"].to_list() == [0.8, 0]


def test_the_rows_of_a_summary_add_up_however_many_namespaces_there_are():
    pods = [b.pod("x", "200m", namespace=f"team-{at}") for at in range(20)]
    section, _ = podfit.size(podfit.load(pods), CATALOG, **SEARCH).overview().topics[-1].parts
    *parts, total = map(float, section.table.columns["cost"])
    assert "(14 others)" in section.table.columns["namespace"]
    assert sum(parts) == pytest.approx(total) == 0.8


def test_an_unknown_recommends_no_purchase():
    cluster = podfit.load(b.pod("x", 1, schedulerName="other"))
    overview = podfit.size(cluster, CATALOG, **HOURLY, **SEARCH).overview()
    assert overview.headline.startswith("Not confirmed.")
    assert overview.steps.table.columns["action"][-1] == "Ask again before you buy."


def test_the_page_opens_for_a_manager_and_keeps_names_as_text(tmp_path):
    catalog = [{**CATALOG[0], "name": "<i>m"}]
    sized = podfit.size(podfit.load(b.pod("x", 1, namespace="<b>team")), catalog, **HOURLY, **SEARCH)
    sized.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    body = page[page.index("<body") :]
    assert body.index("Buy 1 node") < body.index("What to do next") < body.index("The answer in detail")
    assert body.count("What to do next") == 1
    assert "&lt;b&gt;team" in body
    assert "<b>" not in body
    assert "<i>" not in body


def section(sized, title):
    (found,) = (part for part in sized.summary() if getattr(part, "title", None) == title)
    return {row["policy"]: row for row in found.table.rows()}


def test_the_amounts_of_a_column_have_the_same_decimals():
    columns = Money("USD", "hour").columns([6.144, 0.0832, None], bound=4.5559)
    assert columns == {
        "cost an hour": ["$6.144", "$0.083", None, "$4.555"],
        "cost a month": ["$4,485", "$61", None, "$3,325"],
    }


def test_every_policy_has_a_row_beside_the_bound_also_if_it_has_no_fleet():
    sized = podfit.size(running("m"), CATALOG, policy="optimal", kube=False, **SEARCH)
    rows = section(sized, "What each policy costs")
    assert {name: row["cost"] for name, row in rows.items()} == {
        "kube": None,
        "steered": None,
        "optimal": "0.8",
        "lower bound": "0.8",
    }
    assert rows["kube"]["evidence"] == "not sought"


def test_what_a_packing_scheduler_saves_is_said_in_money():
    cluster = podfit.load(b.pods("small", 4, 1, "8Gi"), b.pod("large", 4, "32Gi"))
    sized = podfit.size(cluster, CATALOG, **HOURLY, time_limit=1, deterministic=True)
    rows = section(sized, "What each policy costs")
    assert (rows["kube"]["nodes"], rows["packing profile"]["nodes"]) == (5, 2)
    assert "would save $1,752 a month (60%)" in str(sized)
