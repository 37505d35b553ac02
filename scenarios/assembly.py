"""From an inventory to a snapshot."""

from __future__ import annotations

from podfit.encoding.model import Gang, Pod, Snapshot, Template
from podfit.encoding.spec import PodSpec
from podfit.scenarios.admission import Admission
from podfit.scenarios.decoding import located
from podfit.scenarios.inventory import Draft, Inventory
from podfit.scenarios.podspec import pairs


def assemble(inventory: Inventory) -> Snapshot:
    admission = Admission(inventory.manifests())
    templates: dict[Draft, Template] = {}
    specs: dict[int, PodSpec] = {}
    pods, finished = [], []
    for record in inventory.pods():
        draft = record.draft
        if draft not in templates:
            if id(draft.spec) not in specs:
                with located(draft.place):
                    specs[id(draft.spec)] = admission.admit(draft.spec, draft.namespace, done=draft.admitted).spec
            group = dict(draft.labels).get("scheduling.x-k8s.io/pod-group")
            gang = f"{draft.namespace}/{group}" if group else ""
            templates[draft] = Template(specs[id(draft.spec)], draft.namespace, draft.labels, gang=gang)
        pod = Pod(record.name, templates[draft], record.node, record.phase, record.terminating)
        (finished if record.phase in ("Succeeded", "Failed") else pods).append(pod)
    manifests = list(inventory.manifests())
    return Snapshot(
        tuple(record.node for record in inventory.nodes.values()),
        tuple(pods),
        tuple(finished),
        gangs={m.key: Gang(m.key, m.document()["spec"]["minMember"]) for m in manifests if m.kind == "PodGroup"},
        namespaces={m.name: pairs(m.metadata.labels) for m in manifests if m.kind == "Namespace"},
    )
