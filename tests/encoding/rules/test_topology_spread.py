from tests.builders import HOST, ZONE, node, pod, pods, scheduler_configuration, service, spread, taint

NODES = node("a", zone="x"), node("b", zone="y")
ONE_EACH = (*NODES, *(pod(f"on-{name}", labels={"app": "web"}, node=name) for name in "ab"))


def web(*constraints, **fields):
    return pod("p", labels={"app": "web", "rev": "2"}, spread=constraints, **fields)


def test_a_domain_may_lead_the_emptiest_by_the_skew(feasible):
    objects = *NODES, *pods("web", 1, node="a")
    assert feasible(*objects, web(spread("web"))) == "b"
    assert feasible(*objects, web(spread("web", max_skew=2))) == "ab"


def test_existing_skew_blocks_only_the_crowded_domain(feasible):
    assert feasible(*NODES, *pods("web", 4, node="a"), web(spread("web"))) == "b"


def test_a_pod_that_its_selector_misses_adds_nothing(feasible):
    assert feasible(*NODES, *pods("db", 1, node="a"), web(spread("db"))) == "ab"
    assert feasible(*NODES, *pods("db", 2, node="a"), web(spread("db"))) == "b"


def test_a_node_that_lacks_any_of_the_keys_is_neither_feasible_nor_a_domain(feasible):
    assert feasible(*ONE_EACH, node("c"), web(spread("web", ZONE), spread("web", HOST))) == "ab"


def test_with_too_few_domains_the_emptiest_counts_as_zero(feasible):
    assert feasible(*ONE_EACH, web(spread("web", minDomains=2))) == "ab"
    assert feasible(*ONE_EACH, web(spread("web", minDomains=3))) == ""


def test_a_tainted_node_is_a_domain_unless_taints_are_honoured(feasible):
    objects = *ONE_EACH, node("c", zone="z", taints=[taint("pool")])
    assert feasible(*objects, web(spread("web"))) == ""
    assert feasible(*objects, web(spread("web", nodeTaintsPolicy="Honor"))) == "ab"


def test_an_unselected_node_is_no_domain_unless_affinity_is_ignored(feasible):
    objects = *NODES, *pods("web", 1, node="a")
    assert feasible(*objects, web(spread("web"), nodeSelector={ZONE: "x"})) == "a"
    assert feasible(*objects, web(spread("web", nodeAffinityPolicy="Ignore"), nodeSelector={ZONE: "x"})) == ""


def test_terminating_pods_other_namespaces_and_other_revisions_are_not_counted(feasible):
    uncounted = (
        pod("leaving", labels={"app": "web", "rev": "2"}, node="a", terminating=True),
        pod("foreign", labels={"app": "web", "rev": "2"}, node="a", namespace="team"),
        pod("older", labels={"app": "web", "rev": "1"}, node="a"),
    )
    assert feasible(*NODES, *uncounted, web(spread("web", matchLabelKeys=["rev"]))) == "ab"


def test_an_empty_selector_counts_no_pod(feasible):
    assert feasible(*NODES, *pods("web", 3, node="a"), web(spread({}))) == "ab"


def test_a_profile_s_default_constraint_holds_for_the_pods_of_a_service(feasible):
    constraint = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    profile = scheduler_configuration(PodTopologySpread={"defaultingType": "List", "defaultConstraints": [constraint]})
    objects = *NODES, *pods("web", 1, node="a"), profile, web()
    assert feasible(*objects) == "ab"
    assert feasible(*objects, service("web")) == "b"


def test_a_soft_constraint_scores_the_emptiest_domain_highest_and_an_unlabelled_node_zero(scores):
    # Each pod costs ln(2 zones + 2), so the zones cost 3 and 1 after rounding.
    objects = *ONE_EACH, node("c"), *pods("web", 1, node="a"), web(spread("web", hard=False))
    assert scores("PodTopologySpread", *objects) == [2 * (100 * 1 // 3), 200, 0]


def test_the_pods_of_a_service_spread_by_default(scores):
    # The defaults cost 2 + 4 on every node, and the pod adds ln(4) for its host and ln(4) for its zone.
    objects = *NODES, *pods("web", 1, node="a"), web()
    assert scores("PodTopologySpread", *objects) == [0, 0]
    assert scores("PodTopologySpread", *objects, service("web")) == [2 * (100 * 6 // 9), 200]
