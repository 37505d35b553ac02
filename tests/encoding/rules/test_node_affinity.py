from tests.builders import node, node_affinity, pod, scheduler_configuration, together

NODES = node("a", labels={"gen": "2"}), node("b", labels={"gen": "10"}), node("c", labels={"gen": "x"}), node("d")


def test_a_node_selector_needs_every_label(feasible):
    assert feasible(*NODES, pod("p", nodeSelector={"gen": "2"})) == "a"
    assert feasible(*NODES, pod("p", nodeSelector={"gen": "2", "disk": "ssd"})) == ""


def test_not_in_accepts_a_node_without_the_label(feasible):
    assert feasible(*NODES, pod("p", affinity=node_affinity("gen", "NotIn", "2"))) == "bcd"


def test_greater_and_less_compare_numbers(feasible):
    assert feasible(*NODES, pod("p", affinity=node_affinity("gen", "Gt", "2"))) == "b"
    assert feasible(*NODES, pod("p", affinity=node_affinity("gen", "Lt", "10"))) == "a"


def test_terms_are_alternatives_and_the_selector_holds_as_well(feasible):
    either = together(node_affinity("gen", "DoesNotExist"), node_affinity("metadata.name", "In", "a"))
    assert feasible(*NODES, pod("p", affinity=either)) == "ad"
    assert feasible(*NODES, pod("p", affinity=either, nodeSelector={"gen": "2"})) == "a"


def test_a_profile_adds_its_own_affinity(feasible):
    added = scheduler_configuration(NodeAffinity={"addedAffinity": node_affinity("gen", "Exists")["nodeAffinity"]})
    assert feasible(*NODES, added, pod("p", affinity=node_affinity("gen", "NotIn", "2"))) == "bc"


def test_preferred_weights_add_up_and_are_scaled_to_the_best_node(scores):
    wishes = together(node_affinity("gen", "Exists", weight=10), node_affinity("gen", "In", "2", weight=20))
    assert scores("NodeAffinity", *NODES, pod("p", affinity=wishes)) == [200, 66, 66, 0]
