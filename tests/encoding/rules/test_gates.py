from tests.builders import node, pod


def test_a_gated_pod_goes_nowhere(feasible):
    assert feasible(node("a"), pod("p", schedulingGates=[{"name": "example.com/wait"}])) == ""
    assert feasible(node("a"), pod("p", schedulingGates=[])) == "a"
