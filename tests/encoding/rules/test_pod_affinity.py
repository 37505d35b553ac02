from tests.builders import ZONE, affinity, anti_affinity, namespace, node, pod, together

NODES = node("a", zone="x"), node("b", zone="x"), node("c", zone="y"), node("d")
DB = pod("db", labels={"app": "db", "rev": "1"}, node="a")


def test_affinity_needs_a_match_in_the_domain(feasible):
    assert feasible(*NODES, DB, pod("p", affinity=affinity("db", ZONE))) == "ab"
    assert feasible(*NODES, pod("p", affinity=affinity("db", ZONE))) == ""


def test_anti_affinity_allows_a_node_without_the_key(feasible):
    assert feasible(*NODES, DB, pod("p", affinity=anti_affinity("db", ZONE))) == "cd"


def test_the_first_pod_of_a_self_affine_group_may_go_wherever_the_key_exists(feasible):
    joiner = pod("p", labels={"app": "db"}, affinity=affinity("db", ZONE))
    assert feasible(*NODES, joiner) == "abc"
    assert feasible(*NODES, DB, joiner) == "ab"
    assert feasible(*NODES, pod("db", labels={"app": "db"}, node="d"), joiner) == "abc"


def test_one_pod_must_match_every_affinity_term(feasible):
    wants_both = pod("p", affinity=together(affinity("db"), affinity({"tier": "gold"})))
    assert feasible(*NODES, DB, pod("gold", labels={"tier": "gold"}, node="a"), wants_both) == ""
    assert feasible(*NODES, pod("both", labels={"app": "db", "tier": "gold"}, node="a"), wants_both) == "a"


def test_a_running_pod_keeps_others_away_even_while_it_terminates(feasible):
    guard = pod("guard", node="a", affinity=anti_affinity("web", ZONE), terminating=True)
    assert feasible(*NODES, guard, pod("p", labels={"app": "web"})) == "cd"
    assert feasible(*NODES, guard, pod("p", labels={"app": "other"})) == "abcd"


def test_a_term_sees_its_own_namespace_unless_it_names_or_selects_others(feasible):
    objects = *NODES, DB, namespace("team", tier="gold"), pod("db", namespace="team", labels={"app": "db"}, node="c")
    gold = {"matchLabels": {"tier": "gold"}}
    assert feasible(*objects, pod("p", affinity=affinity("db"))) == "a"
    assert feasible(*objects, pod("p", affinity=affinity("db", namespaceSelector=gold))) == "c"
    assert feasible(*objects, pod("p", affinity=affinity("db", namespaceSelector=gold, namespaces=["default"]))) == "ac"


def test_label_keys_take_their_values_from_the_pod(feasible):
    same, other = (anti_affinity("db", **{field: ["rev"]}) for field in ("matchLabelKeys", "mismatchLabelKeys"))
    assert feasible(*NODES, DB, pod("p", labels={"rev": "2"}, affinity=same)) == "abcd"
    assert feasible(*NODES, DB, pod("p", labels={"rev": "2"}, affinity=other)) == "bcd"


def test_preferred_terms_are_scaled_from_the_worst_node_to_the_best(scores):
    wishes = together(affinity("db", ZONE, weight=10), anti_affinity("db", weight=40))
    assert scores("InterPodAffinity", *NODES, DB, pod("p", affinity=wishes)) == [0, 200, 150, 150]


def test_the_required_affinity_of_a_running_pod_draws_its_match(scores):
    follower = pod("follower", node="c", affinity=affinity("web"))
    assert scores("InterPodAffinity", *NODES, follower, pod("p", labels={"app": "web"})) == [0, 0, 200, 0]
