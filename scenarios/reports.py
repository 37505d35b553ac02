"""Warnings that depend on the cluster as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import TypeAlias

from podfit.encoding.model import Pod, Refusal, Template
from podfit.encoding.profile import Profile
from podfit.encoding.spec import DEFAULT_SCHEDULER, GPU, HOSTNAME, MEMORY, WHOLE_DEVICE
from podfit.scenarios.inventory import Draft, Manifest, NodeRecord
from podfit.scenarios.kinds.profiles import Configured, read_profiles
from podfit.scenarios.notes import Notes, listing
from podfit.scenarios.workloads.templates import Built

Pending: TypeAlias = Sequence[tuple[Built, str]]
"""Each kind of pending pod, with the name of one."""


def _subject(template: Template, pod: str) -> str:
    return template.workload.name if template.workload else pod


def pending_pods(pending: Pending, confined_gangs: Container[str], warnings: Notes, unmodelled: Notes) -> None:
    for built, pod in pending:
        for sentence in built.warnings:
            warnings.add(sentence, _subject(built.template, pod))
        for sentence in built.unmodelled:
            unmodelled.add(sentence, _subject(built.template, pod))
        if built.template.gang in confined_gangs:
            unmodelled.add(
                "The topology or subgroup rules of the PodGroup are not modelled, for {}.", built.template.gang
            )
        for name, value in built.template.spec.requests:
            if name == MEMORY and value < 2**20 and not built.draft.admitted:
                sentence = "Less than 1Mi of memory is asked for (a bare number is bytes, and m is a thousandth) by {}."
                warnings.add(sentence, _subject(built.template, pod))


def bound_pods(pods: Sequence[Pod], nodes: Mapping[str, NodeRecord], drafts: Iterable[Draft], warnings: Notes) -> None:
    hosts = dict.fromkeys([pod.node for pod in pods])
    for node in hosts:
        if node and node not in nodes:
            warnings.add("Pods are bound to nodes that are not in the input: {}.", node)
    if not any(hosts) and any(record.live for record in nodes.values()) and not any(each.admitted for each in drafts):
        warnings.add("The nodes come from a live cluster but none of its pods do, so the nodes count as empty.")


def hostnames(pending: Pending, nodes: Mapping[str, NodeRecord], warnings: Notes) -> None:
    """A kubelet gives its node this label, but a node that was written by hand may lack it."""
    specs = (built.template.spec for built, _ in pending)
    terms = (term for spec in specs for terms in (spec.affinity, spec.anti_affinity, spec.spread) for term in terms)
    if any(term.topology_key == HOSTNAME for term in terms):
        for name, record in nodes.items():
            if HOSTNAME not in record.node.labels:
                warnings.add(f"Pods have rules on {HOSTNAME}, a label that these nodes lack: {{}}.", name)


def refusals(refused: Iterable[Refusal], warnings: Notes) -> None:
    counts = Counter((each.message, _subject(each.pod.template, each.pod.name)) for each in refused)
    for (message, subject), count in counts.items():
        sentence = f"The API server would refuse pods ({message}), and more nodes would not help: {{}}."
        warnings.add(sentence, f"{count} of {subject}" if count > 1 else subject)


def gpu_shares(pending: Pending, nodes: Collection[NodeRecord], unmodelled: Notes) -> None:
    shares = [(built, pod, share) for built, pod in pending if (share := built.template.spec.gpu_share)]
    devices = {(each.node.gpu_memory, each.gpu_split) for each in nodes if shares and each.node.allocatable.get(GPU)}
    for built, pod, share in shares:
        for memory, split in devices:
            if share.memory_bytes and not memory:
                sentence = "Some nodes do not state their GPUs' memory, so they cannot be given the shares of {}."
                unmodelled.add(sentence, _subject(built.template, pod))
            part = max(share.compute, share.memory, WHOLE_DEVICE * share.memory_bytes / (memory or 1))
            if split and part * (split + 1) <= WHOLE_DEVICE:
                sentence = f"HAMi's limit of {split} pods on a GPU is not modelled, and could hold back {{}}."
                unmodelled.add(sentence, _subject(built.template, pod))


def profiles(
    chosen: Sequence[Configured], manifests: Iterable[Manifest], pending: Pending, warnings: Notes, unmodelled: Notes
) -> tuple[Profile, ...]:
    """The profiles that were `chosen` outright, or else the default one and those of the input."""
    given = {each.profile.name: each for each in chosen} or read_profiles(manifests)
    known = given if chosen else {DEFAULT_SCHEDULER: Configured(Profile())} | given
    fallback = next(iter(known))
    named = dict.fromkeys(built.template.spec.scheduler_name for built, _ in pending)
    for name in named:
        if name not in known and name != DEFAULT_SCHEDULER:
            warnings.add(f"Pods are planned by the rules of {fallback}, though they name the scheduler {{}}.", name)
    used = {name if name in known else fallback for name in named}
    for name, (_, filters, scorers) in given.items():
        if name not in used:
            if named:
                warnings.add("No pending pod has it as its schedulerName, so nothing follows the profile {}.", name)
            continue
        if filters:
            unmodelled.add(f"The scheduler profile {name} has filters that are not modelled: {listing(filters)}.")
        if scorers:
            warnings.add(f"The scheduler profile {name} has scores that are not modelled: {listing(scorers)}.")
    return tuple(each.profile for each in known.values())
