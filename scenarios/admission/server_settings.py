"""The API server's own settings for admission. No API serves them, so they are pieced together from signs."""

from __future__ import annotations

from typing import NamedTuple

from podfit.scenarios.inventory import Inventory
from podfit.scenarios.kinds import api_server

NODE_SELECTOR_PLUGIN = "PodNodeSelector"
TOLERATION_PLUGIN = "PodTolerationRestriction"
_PROVIDER_OF_LABEL = {
    "kubernetes.azure.com/cluster": "AKS",
    "eks.amazonaws.com/nodegroup": "EKS",
    "eks.amazonaws.com/compute-type": "EKS",
    "alpha.eksctl.io/cluster-name": "EKS",
    "node.openshift.io/os_id": "OpenShift",
}


class ServerSettings(NamedTuple):
    signs: frozenset[str] = frozenset()
    """As `kinds.api_server` has them."""
    provider: str = ""
    is_real: bool = False
    """Real kubelets report to it. Any other cluster is as its objects say."""

    def has_plugin(self, name: str) -> bool | None:
        """For one of the two that are off by default. None if nothing tells."""
        if api_server.FLAGS_SHOWN in self.signs:
            return f"+{name}" in self.signs
        if self.provider in ("AKS", "EKS"):
            return self.provider == "AKS"
        return None if self.is_real else True

    @property
    def has_pod_security(self) -> bool:
        return "-PodSecurity" not in self.signs

    @property
    def possible_default_levels(self) -> tuple[str, ...]:
        """The Pod Security Standards that it may hold a namespace with no label to, the loosest first."""
        of_rke2 = api_server.RKE2_CONFIGURATION in self.signs and api_server.RKE2_WITHOUT_PROFILE not in self.signs
        if of_rke2 or api_server.OWN_CONFIGURATION in self.signs:
            return ("baseline", "restricted")
        # OpenShift's default SecurityContextConstraint forbids as much, and fills in what `restricted` asks for.
        return ("baseline",) if api_server.TALOS_CONFIGURATION in self.signs or self.provider == "OpenShift" else ()

    @property
    def may_have_exemptions(self) -> bool:
        """From Pod Security. They take a file of configuration."""
        return bool(self.possible_default_levels) or api_server.FLAGS_SHOWN not in self.signs


def server_settings(inventory: Inventory) -> ServerSettings:
    nodes = [each for each in (*inventory.nodes.values(), *inventory.former_nodes) if each.has_kubelet]
    providers = (name for key, name in _PROVIDER_OF_LABEL.items() if any(key in each.node.labels for each in nodes))
    provider = next(providers, "EKS" if any("-eks-" in each.status.kubelet_version for each in nodes) else "")
    return ServerSettings(inventory.admission_signs, provider, bool(nodes))
