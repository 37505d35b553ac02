"""What a Karpenter node class sets in `userData`, or by an expression."""

import json
from base64 import b64encode

import pytest

from podfit import InputError, load, size
from podfit.scenarios.buying.offers import offerings_for
from tests import builders as b
from tests.builders import live
from tests.scenarios.test_new_nodes import node_pool
from tests.scenarios.test_snapshot import LEAK
from tests.scenarios.test_validation import as_snapshot, ids

CATALOG = [{"name": "m6i.xlarge", "cpu": "3920m", "memory": "14000Mi", "pods": 58, "price": 1}]
BOTTLEROCKET = f"""
[settings.kubernetes]
max-pods = 20
bootstrap-token = "{LEAK}"
system-reserved = {{cpu = "420m"}}
node-labels = {{team = "a"}}
node-taints = {{own = ["yes:NoSchedule"]}}
"""
NODE_CONFIG = f"""MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config:
      maxPods: 20
      systemReserved: {{cpu: 420m}}
    flags:
    - --node-labels=team=a

--//
Content-Type: text/x-shellscript

#!/bin/bash
# max-pods is left alone
login --password {LEAK}
--//--
"""
BOOTSTRAP = """#!/bin/bash
/etc/eks/bootstrap.sh c --use-max-pods false --kubelet-extra-args \\
  '--max-pods=20 --node-labels=team=a --register-with-taints=karpenter.sh/unregistered:NoExecute,own=yes:NoSchedule'
"""
ENCODED = f"""Content-Type: multipart/mixed; boundary="B"

--B
Content-Type: text/x-shellscript
Content-Transfer-Encoding: base64

{b64encode(b"kubelet --max-pods=20 --node-labels=team=a").decode()}
--B--
"""
SCRIPT = '#!/bin/bash\nsed -i \'s/"maxPods".*/"maxPods": 20,/\' /etc/kubernetes/kubelet/kubelet-config.json\n'


@pytest.fixture(params=[list, as_snapshot])
def cluster_of(request):
    def loaded(*nodes, **spec):
        pool = node_pool()
        pool["spec"]["template"]["spec"]["nodeClassRef"] = {"name": "own"}
        node_class = b.resource("karpenter.k8s.aws/v1", "EC2NodeClass", "own", spec=spec)
        objects = request.param([live(pool), live(node_class), *nodes])
        assert request.param is list or LEAK not in json.dumps(objects)
        return load(objects, b.pod("p", cpu=1, tolerations=[{"operator": "Exists"}]))

    return loaded


def new_node(cluster):
    (offering,) = offerings_for(cluster, CATALOG).offerings
    return offering.node


@pytest.mark.parametrize(
    ("spec", "cpu", "pods", "taints"),
    [
        ({"userData": BOTTLEROCKET}, 3500, 58, []),
        ({"userData": BOTTLEROCKET, "amiFamily": "Custom"}, 3500, 20, ["own"]),
        ({"userData": BOTTLEROCKET, "kubelet": {"systemReserved": {"cpu": "20m"}}}, 3900, 58, []),
        ({"userData": NODE_CONFIG}, 3500, 58, []),
        ({"userData": NODE_CONFIG, "amiFamily": "Custom"}, 3500, 20, []),
        ({"userData": NODE_CONFIG.replace("\n", "\r\n")}, 3500, 58, []),
        ({"userData": NODE_CONFIG.replace("NodeConfig", '"NodeConfig"')}, 3500, 58, []),
        ({"userData": ENCODED}, 3920, 20, []),
        ({"userData": "kubelet --node-labels=team=a \\\n--max-pods=20\n"}, 3920, 20, []),
        ({"userData": BOOTSTRAP, "amiFamily": "Custom"}, 3920, 20, ["own"]),
    ],
)
def test_settings_are_read_unless_karpenter_overrides_them(cluster_of, spec, cpu, pods, taints):
    cluster = cluster_of(**spec)
    new = new_node(cluster)
    assert (new.allocatable["cpu"], new.allocatable["pods"], [each.key for each in new.taints]) == (cpu, pods, taints)
    assert new.labels["team"] == "a"
    assert ids(size(cluster, CATALOG, policy="optimal")) == []


@pytest.mark.parametrize(
    "spec",
    [
        {"userData": SCRIPT},
        {"userData": "#!/bin/sh\nkubelet --max-pods=$MOST"},
        {"kubelet": {"maxPods": "min(110, vcpus * 5)"}},
        {"kubelet": {"kubeReserved": {"cpu": "vcpus * 30"}}},
    ],
)
def test_a_script_or_an_expression_is_a_caveat_unless_like_nodes_show_the_result(cluster_of, spec):
    answer = size(cluster_of(**spec), CATALOG, policy="optimal")
    assert (answer.conclusion, ids(answer)) == (None, ["node-class-settings"])
    labels = {
        "karpenter.sh/nodepool": node_pool()["metadata"]["name"],
        "node.kubernetes.io/instance-type": "m6i.xlarge",
    }
    cluster = cluster_of(b.node("n", cpu="500m", memory="14000Mi", pods=20, labels=labels), **spec)
    assert new_node(cluster).allocatable["pods"] == 20
    assert not offerings_for(cluster, CATALOG).snapshot.caveats


def test_an_error_in_the_user_data_names_it(cluster_of):
    with pytest.raises(InputError, match=r"EC2NodeClass own: spec\.userData or .*systemReserved\.cpu: 'lots'"):
        new_node(cluster_of(userData=NODE_CONFIG.replace("420m", "lots")))
