from tests.builders import node, pod

MIB = 2**20


def test_an_image_counts_by_its_size_and_by_the_share_of_nodes_that_have_it(scores):
    nodes = node("a", images={"app:latest": 1000 * MIB}), node("b")
    assert scores("ImageLocality", *nodes, pod("p", image="app")) == [100 * (500 - 23) // (1000 - 23), 0]
    assert scores("ImageLocality", *nodes, pod("p", image="app:2")) == [0, 0]


def test_a_small_image_counts_for_nothing_and_a_huge_one_for_no_more_than_all(scores):
    nodes = node("a", images={"small:1": 40 * MIB, "huge:1": 9000 * MIB}), node("b")
    assert scores("ImageLocality", *nodes, pod("p", image="small:1")) == [0, 0]
    assert scores("ImageLocality", *nodes, pod("p", image="huge:1")) == [100, 0]
