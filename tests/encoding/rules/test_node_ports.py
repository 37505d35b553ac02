from tests.builders import container, node, pod, sidecar

TAKEN = (
    *map(node, "abcd"),
    pod("every-address", node="a", ports=[80]),
    pod("one-address", node="b", ports=[{"hostPort": 80, "hostIP": "127.0.0.1"}]),
    pod("udp", node="c", ports=[{"hostPort": 80, "protocol": "UDP"}]),
)


def test_ports_clash_on_the_same_number_and_protocol(feasible):
    assert feasible(*TAKEN, pod("p", ports=[80])) == "cd"
    assert feasible(*TAKEN, pod("p", ports=[81])) == "abcd"


def test_different_addresses_do_not_clash(feasible):
    assert feasible(*TAKEN, pod("p", ports=[{"hostPort": 80, "hostIP": "127.0.0.2"}])) == "bcd"


def test_a_container_port_is_a_host_port_on_the_host_network(feasible):
    assert feasible(*TAKEN, pod("p", ports=[{"containerPort": 80}])) == "abcd"
    assert feasible(*TAKEN, pod("p", ports=[{"containerPort": 80}], hostNetwork=True)) == "cd"


def test_a_sidecar_holds_its_port_and_an_init_container_does_not(feasible):
    assert feasible(*TAKEN, pod("p", initContainers=[sidecar(ports=[80])])) == "cd"
    assert feasible(*TAKEN, pod("p", initContainers=[container("setup", ports=[80])])) == "abcd"
