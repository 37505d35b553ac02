"""The pods that are about to lose their nodes, and the pods that take their places."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from podfit.encoding import node_states
from podfit.encoding.model import Node, Pod, Template
from podfit.encoding.node_loss import Fate, NodeLoss, fate
from podfit.encoding.storage import Claim
from podfit.scenarios.inventory import PodRecord
from podfit.scenarios.notes import Notes

AWAITS_DELETION = "These pods come back only once they, or their dead Nodes, are deleted by force: {}."
NEVER_ENDS = "Their Jobs replace these pods only once the dead Nodes are deleted, and no room is kept for that: {}."


class EvictionsUnderWay:
    """Which pods lose their nodes, since those are `leaving` or have NoExecute taints, and what stands for them."""

    def __init__(self, nodes: Mapping[str, Node], leaving: Iterable[str], warnings: Notes) -> None:
        self._nodes = nodes
        self._leaving = set(leaving)
        self._warnings = warnings
        self.nodes = self._leaving | {name for name, node in nodes.items() if node_states.evicting_taints(node)}
        """Those that may lose pods."""
        self._awaiting_deletion: set[str] = set()
        """The names of the pods on dead nodes that are replaced only once they are deleted by force."""

    def afterwards(self, record: PodRecord, template: Template, claims: Mapping[str, Claim]) -> list[PodRecord]:
        """What there is in place of a pod that is on one of the `nodes`, or is a DaemonSet's pod for one."""
        if (record.node or record.target) in self._leaving:
            return self._replaced(record, template)
        if template.awaits_end and self.stays_terminating(record):
            self._warnings.add(NEVER_ENDS, record.name)
        if not self._is_evicted(record, template):
            return [record]
        found = self._replaced(record, template)
        if not node_states.keeps_evicted_pods(self._nodes[record.node]):
            return found
        its_fate = fate(template, loss=NodeLoss.OUTAGE, claims=claims)
        if its_fate is Fate.NEVER_ENDS:
            self._warnings.add(NEVER_ENDS, record.name)
            return [replace(record, terminating=True)]
        if its_fate is Fate.REPLACED_ONCE_DELETED:
            self._note_stuck(record)
            return found
        # It stays on the dead node, where other pods' affinity and anti-affinity still count it.
        return [*found, replace(record, name=f"{record.name}-evicted" if found else record.name, terminating=True)]

    def stays_terminating(self, record: PodRecord) -> bool:
        """Whether it is terminating on a dead node, which never confirms its end."""
        node = self._nodes.get(record.node)
        return record.terminating and not record.finished and node is not None and node_states.keeps_evicted_pods(node)

    def warn_if_stuck(self, record: PodRecord) -> None:
        """For a terminating pod whose replacement waits for it to go."""
        if self.stays_terminating(record):
            self._note_stuck(record)

    def mark_stuck(self, pods: list[Pod]) -> None:
        """Sets `awaits_deletion` on the replacements of the pods that were found stuck on dead nodes."""
        if not self._awaiting_deletion:
            return
        for number, pod in enumerate(pods):
            if not pod.node and pod.name in self._awaiting_deletion:
                pods[number] = replace(pod, awaits_deletion=True)

    def _note_stuck(self, record: PodRecord) -> None:
        self._awaiting_deletion.add(record.name)
        self._warnings.add(AWAITS_DELETION, record.name)

    def _is_evicted(self, record: PodRecord, template: Template) -> bool:
        """A pod that is bound by hand to a node in good health is taken as it is."""
        if not record.node or record.finished or record.terminating:
            return False
        node = self._nodes[record.node]
        if not (record.draft.admitted or node_states.is_down(node)):
            return False
        return node_states.seconds_until_evicted(template, node_states.evicting_taints(node)) is not None

    def _replaced(self, record: PodRecord, template: Template) -> list[PodRecord]:
        if record.finished:
            return [record]
        its_fate = fate(template, record.terminating)
        if its_fate is Fate.LOST:
            self._warnings.add("These pods are losing their nodes, and nothing will replace them: {}.", record.name)
        return [record.as_pending()] if its_fate is Fate.REPLACED else []
