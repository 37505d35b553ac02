"""The nodes of tables, with what a kubelet, a cloud and the cluster around them would add."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from podfit.encoding.model import Node
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.node_labels import BETA_FORMS, INSTANCE_TYPE, well_known
from podfit.encoding.spec import HOSTNAME, ZONE, Amounts, Selector, selector_of
from podfit.encoding.static_pods import static_pods
from podfit.scenarios.admission.requests import container_resources, effective
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.inventory import Draft, Inventory
from podfit.scenarios.kinds import podspec


def new_nodes_beside(inventory: Inventory, nodes: Mapping[str, Node], drafts: Iterable[Draft]) -> NewNodes:
    """What the Node objects among the `nodes` show of new ones, in a cluster with pods of those drafts."""
    machines = [node for name, node in nodes.items() if not inventory.nodes[name].from_table]
    selectors = []
    daemon_keys: set[str] = set()
    for draft in drafts:
        own = _node_selectors(draft)
        selectors += own
        if draft.owner and draft.owner.kind == "DaemonSet":
            daemon_keys.update(each.key for selector in own for each in selector)
    static = static_pods(_mirror_pods(inventory) if machines else ())
    return NewNodes(machines, static, (each for selector in selectors for each in selector), daemon_keys)


def completed_table_nodes(inventory: Inventory, nodes: Mapping[str, Node], new_nodes: NewNodes) -> dict[str, Node]:
    """Those of the `nodes` that come from tables, with what a real node would have.

    Nodes that differ only by name are worked out once.
    """
    completed = {}
    models: dict[object, Node] = {}
    for name, node in nodes.items():
        record = inventory.nodes[name]
        if not record.from_table:
            continue
        labels = {key: value for key, value in node.labels.items() if key != HOSTNAME}
        if not well_known(labels, INSTANCE_TYPE) and new_nodes.is_type(record.row_name):
            labels[INSTANCE_TYPE] = record.row_name
        key = (
            *labels.items(),
            *node.allocatable.items(),
            node.taints,
            node.gpu_memory,
            node.gpu_sharing,
            node.attach_limits,
            node.devices,
        )
        if key not in models:
            zone = labels.pop(ZONE, "") or labels.get(BETA_FORMS[ZONE], "")
            models[key] = new_nodes.in_zone(new_nodes.completed(replace(node, labels=labels)), zone)
        model = models[key]
        completed[name] = replace(
            model,
            name=name,
            labels={**model.labels, **node.labels},
            unschedulable=node.unschedulable,
            price=node.price,
        )
    return completed


def _node_selectors(draft: Draft) -> list[Selector]:
    spec = draft.spec
    terms = podspec.required_nodes(spec.affinity.node_affinity if spec.affinity else None)
    return [selector_of(podspec.pairs(spec.node_selector)), *(term.expressions for term in terms or ())]


def _mirror_pods(inventory: Inventory) -> Iterator[tuple[str, str, Amounts]]:
    for record in inventory.pods():
        if record.node and not record.finished and record.draft.is_mirror:
            with located(record.draft.place):
                requests = effective(container_resources(record.draft.spec))
            yield record.name, record.node, tuple(requests.items())
