"""Annotations that hold a group of pods to one rack, block or other domain."""

from __future__ import annotations

from podfit.encoding.model import Colocation
from podfit.scenarios.inventory import Draft
from podfit.scenarios.kinds.gangs import KUEUE_GROUP
from podfit.scenarios.workloads.expansion import Part, annotated_count, digest
from podfit.scenarios.workloads.training import JOBSET_EXCLUSIVE, LWS

_PODSET = "kueue.x-k8s.io/podset-"
SLICE_TOPOLOGY = _PODSET + "slice-required-topology"
_EXCLUSIVE = ((JOBSET_EXCLUSIVE, "jobset.sigs.k8s.io/job-key"), (LWS + "exclusive-topology", LWS + "group-key"))
"""The annotation on an operator's pods, and the label that tells their units apart."""


def colocations(
    draft: Draft, workload: str, gang: str, part: Part | None, index: int | None
) -> tuple[tuple[Colocation, ...], bool]:
    """A pod's rules, and whether they are all that it has. `workload` is its kind and name, or empty."""
    annotations = dict(draft.annotations)
    labels = dict(draft.labels)
    found = []
    if part is not None and part.exclusive:
        found.append(Colocation(f"{workload}/{part.unit}", part.exclusive, exclusive=True))
    elif part is None:
        for annotation, label in _EXCLUSIVE:
            if annotation in annotations and label in labels:
                found.append(Colocation(f"{draft.namespace}/{labels[label]}", annotations[annotation], exclusive=True))

    if shared := annotations.get(_PODSET + "group-name"):
        podset = f"{gang or workload or draft.namespace}/{shared}"
    elif part is not None:
        podset = f"{workload}/{part.podset}".rstrip("/")
    elif KUEUE_GROUP in labels:
        # Kueue makes a pod set of each shape in a group of plain pods.
        shape = [each.resources for each in draft.spec.containers], draft.spec.node_selector
        podset = f"{gang}/{annotations.get('kueue.x-k8s.io/role-hash') or digest(shape)}"
    else:
        podset = "/".join(filter(None, (gang or workload, labels.get("kueue.x-k8s.io/podset"))))
    for strength in ("required", "preferred"):
        if podset and (key := annotations.get(f"{_PODSET}{strength}-topology")):
            found.append(Colocation(podset, key, required=strength == "required"))

    complete = SLICE_TOPOLOGY + "-constraints" not in annotations
    if key := annotations.get(SLICE_TOPOLOGY):
        size = annotated_count(annotations, _PODSET + "slice-size") or (part.count if part and part.unit else 0)
        if part is None or index is None or not size:
            complete = False
        else:
            found.append(Colocation(f"{podset}/slice-{(part.rank + index) // size}", key))
    return tuple(found), complete
