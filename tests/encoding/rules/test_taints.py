from tests.builders import node, pod, taint, toleration

NODES = [
    node(name, taints=[taint("pool", "gpu", effect)])
    for name, effect in (("a", "NoSchedule"), ("b", "NoExecute"), ("c", "PreferNoSchedule"))
]


def test_only_hard_taints_filter(feasible):
    assert feasible(*NODES, pod("p")) == "c"
    assert feasible(*NODES, pod("p", tolerations=[toleration()])) == "abc"


def test_a_toleration_matches_by_value_and_by_effect(feasible):
    assert feasible(*NODES, pod("p", tolerations=[toleration("pool", "cpu")])) == "c"
    assert feasible(*NODES, pod("p", tolerations=[toleration("pool", "gpu", "NoExecute")])) == "bc"


def test_admission_lets_every_pod_bear_a_brief_outage(feasible):
    key = "node.kubernetes.io/unreachable"
    nodes = node("a", taints=[taint(key, effect="NoExecute")]), node("b", taints=[taint(key)])
    assert feasible(*nodes, pod("p")) == "a"


def test_a_cordon_keeps_out_all_but_the_pods_that_tolerate_it(feasible):
    nodes = node("a", unschedulable=True), node("b")
    assert feasible(*nodes, pod("p")) == "b"
    assert feasible(*nodes, pod("p", tolerations=[toleration("node.kubernetes.io/unschedulable")])) == "ab"


def test_each_soft_taint_that_is_not_tolerated_lowers_the_score(scores):
    old, spot = (taint(key, effect="PreferNoSchedule") for key in ("old", "spot"))
    nodes = node("a"), node("b", taints=[spot]), node("c", taints=[old, spot])
    assert scores("TaintToleration", *nodes, pod("p")) == [300, 150, 0]
    assert scores("TaintToleration", *nodes, pod("p", tolerations=[toleration("spot")])) == [300, 300, 0]
