"""The workloads that no fleet saves from a loss, since a disk or a fixed rule holds them to the nodes that are lost."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.constraints import Skew
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.node_loss import Fate, NodeLoss, fate
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.solver.losses.domains import failure_domains
from podfit.solver.prepared import Prepared


def tied_workloads(sample: Encoding, label: str) -> dict[Owner, str]:
    """Each with the reason. `sample` has the cluster's nodes and two of each offering; `label` names the domains."""
    snapshot = sample.snapshot
    domains = failure_domains(sample.nodes, label)
    names = list(domains)
    domain_of = np.full(len(sample.nodes), -1)
    for number, nodes in enumerate(domains.values()):
        domain_of[nodes] = number
    place = "node" if label == HOSTNAME else "zone"
    tied: dict[Owner, str] = {}
    for number in np.unique(sample.signatures.first_replica).tolist():
        pod = snapshot.pods[number]
        template = pod.template
        if fate(template, pod.terminating) is Fate.GOES_WITH_NODE or template.spec.priority < 0 or template.replacement:
            continue
        if _gets_disk_in_one_domain(pod, snapshot, label):
            tied[owner_of(pod)] = f"its disk stays in the {place} where it is first made"
            continue
        usable = domain_of[sample.rules(int(sample.signatures.of_pod[number])).allowed]
        if len(usable) and usable.min() == usable.max() >= 0:
            what = "its disk or its rules hold" if template.claims else "its rules hold"
            tied[owner_of(pod)] = f"{what} it to the {place} {names[usable[0]]}"
    return tied


def spread_beyond_return(sample: Prepared, label: str | None) -> Ints:
    """The pods of the workloads that a hard spread over zones keeps from coming back after the loss of one.

    The lost zone still counts, and has no pod, so no other takes a pod beyond `maxSkew`. With three zones or fewer, the
    fullest zone's pods then lack room if there are more than `maxSkew` for each of the others. Only workloads that run
    are looked at.
    """
    if label != ZONE:
        return NO_INTS
    encoding = sample.encoding
    zones = encoding.nodes.domains(ZONE)
    pods = np.bincount(sample.signature_of)
    stranded = []
    for signature in np.unique(sample.bound.signature).tolist():
        template = encoding.templates[signature]
        if template.replacement or template.spec.priority < 0 or not any(each.hard for each in template.spec.spread):
            continue
        terminating = encoding.signatures.traits[encoding.traits_of[signature]].terminating
        if terminating or fate(template, terminating) is Fate.GOES_WITH_NODE:
            continue
        for rule in encoding.rules(signature).of_kind(Skew):
            topology = rule.counter.topology
            if rule.own and topology.domain is zones and topology.keeps_nodes_with(NodeLoss.OUTAGE.taints):
                live = len(sample.problem.start.live_domains(topology))
                if pods[signature] > rule.max_skew * (live - 1) * (1 if live <= 3 else live):
                    stranded.append(signature)
    return np.flatnonzero(np.isin(sample.signature_of, stranded))


def _gets_disk_in_one_domain(pod: Pod, snapshot: Snapshot, label: str) -> bool:
    claims = snapshot.claims_of(pod.template)
    return not pod.node and any(claim.awaits_pod and {label, HOSTNAME} & set(claim.topology_keys) for claim in claims)
