"""Which workload each figure of an export is about."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.scenarios.targets import Target
from podfit.scenarios.usage.samples import Subject

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
"""The letters of the hashes and suffixes that Kubernetes makes up."""
_POD_NAMES = (
    (re.compile(rf"(.+)-{_RANDOM}{{5,10}}-{_RANDOM}{{5}}"), ("Deployment", "Rollout")),
    (re.compile(rf"(.+)-[0-9]+-{_RANDOM}{{5}}"), ("CronJob", "Job")),
    (re.compile(rf"(.+)-{_RANDOM}{{5}}"), ("DaemonSet", "Job", "ReplicaSet", "ReplicationController")),
    (re.compile(r"(.+)-[0-9]+"), ("StatefulSet",)),
)
"""How the kinds name their pods after themselves."""


class SubjectMatcher:
    """`owners` has the workload of each pod, by `namespace/name`. An ownerless pod is its own."""

    def __init__(self, owners: Mapping[str, Target]) -> None:
        self._by_pod: defaultdict[str, list[Target]] = defaultdict(list)
        self._by_name: defaultdict[str, dict[str, Target]] = defaultdict(dict)
        for pod, target in owners.items():
            self._by_pod[pod.partition("/")[2]].append(target)
            self._by_name[target.key.partition("/")[2]][str(target)] = target

    def match(self, subjects: Iterable[Subject], default_namespace: str) -> dict[Subject, Target]:
        """Without those that match nothing.

        `kubectl top` without `-A` lists one namespace and does not name it. So a name that is in several namespaces is
        taken to be in that of the other such rows or, if there are none, in the default one.
        """
        candidates = {subject: self._candidates(subject) for subject in subjects}
        evident = {
            found[0].namespace for subject, found in candidates.items() if len(found) == 1 and not subject.namespace
        }
        namespaces = evident or {default_namespace}
        return {subject: _only(subject, found, namespaces) for subject, found in candidates.items() if found}

    def _candidates(self, subject: Subject) -> list[Target]:
        def here(targets: Iterable[Target]) -> list[Target]:
            return [each for each in targets if subject.namespace in ("", each.namespace)]

        def named(name: str) -> list[Target]:
            return here(self._by_name.get(name, {}).values())

        if found := here(self._by_pod.get(subject.pod, ())):
            return found
        found = named(subject.workload or subject.pod)
        if found := [each for each in found if subject.kind.lower() in ("", each.kind.lower())]:
            return found
        # The pod has been replaced since it was measured, or the input is manifests.
        for pattern, kinds in _POD_NAMES:
            name = pattern.fullmatch(subject.pod)
            if name and (found := [each for each in named(name[1]) if each.kind in kinds]):
                return found
        return []


def _only(subject: Subject, found: list[Target], namespaces: Collection[str]) -> Target:
    likely = [each for each in found if len(found) == 1 or (len(namespaces) == 1 and each.namespace in namespaces)]
    if len(likely) != 1:
        raise InputError(
            f"{subject} could be any of {listing(list(map(str, found)))}; export its namespace and kind too"
        )
    return likely[0]
