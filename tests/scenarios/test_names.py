"""One way to name an object, wherever one is named."""

import pytest

import podfit
from podfit import InputError, load
from podfit.scenarios.names import Candidate, find, find_nodes
from tests.builders import deployment, node, stateful_set
from tests.scenarios.helpers import pending

SPELLINGS = ["web", "shop/web", "Deployment/web", "DEPLOYMENT/shop/web", "deploy/web", "deployments.apps/web"]


def found(name, *objects, **options):
    return find(name, [Candidate(*each.split("/", 1), each) for each in objects], what="object", **options)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_serves_what_ifs_and_explain(name):
    cluster = load(node("n"), deployment("web", namespace="shop"))
    assert len(pending(cluster.scale(name, 3))) == 3
    assert podfit.explain(cluster, name).pod == "shop/web-0"


def test_a_table_row_is_of_the_kind_row():
    assert len(pending(load(pods={"name": "web"}).scale("Row/web", 2))) == 2


def test_short_and_plural_kinds():
    assert found("sts/x", "StatefulSet/a/x", "Pod/a/x") == "StatefulSet/a/x"
    assert found("pods/x", "StatefulSet/a/x", "Pod/a/x") == "Pod/a/x"
    assert found("storageclasses/x", "StorageClass/x") == "StorageClass/x"
    assert found("propagationpolicies/x", "PropagationPolicy/a/x") == "PropagationPolicy/a/x"
    assert find_nodes(["a", "node/a", "no/b"], {"a", "b"}) == ["a", "b"]


def test_a_namespace_comes_before_a_kind_of_its_name():
    assert found("deploy/web", "Deployment/shop/web", "StatefulSet/deploy/web") == "StatefulSet/deploy/web"


def test_a_given_namespace_settles_a_bare_name():
    assert found("web", "Pod/a/web", "Pod/b/web", namespace="b") == "Pod/b/web"
    assert found("web", "Pod/a/web", namespace="b") == "Pod/a/web"


@pytest.mark.parametrize("use", [lambda cluster, name: cluster.scale(name, 1), podfit.explain])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("web", "could be Deployment/a/web, StatefulSet/b/web"),
        ("wep", "did you mean 'web'"),
        ("c/web", "did you mean Deployment/a/web"),
    ],
)
def test_the_errors_are_the_same_everywhere(use, name, message):
    with pytest.raises(InputError, match=message):
        use(load(deployment("web", namespace="a"), stateful_set("web", namespace="b")), name)
