"""ReadWriteOnce disks as the attach controller handles them: on one node at a time, whatever the scheduler did."""

from __future__ import annotations

from collections import defaultdict

from podfit.events.pods import PodRun


class Attachments:
    """Which bound pods have their disks, and which wait for one that is attached to another node."""

    def __init__(self) -> None:
        self.waiting: dict[PodRun, list[str]] = {}
        """Each pod that cannot start, with the claims of its disks."""
        self.had_other_nodes: set[PodRun] = set()
        """The pods with disks that the scheduler could have sent to another node than it did."""
        self.joined_by_luck: list[PodRun] = []
        """Those of them that it sent to the node where their disk was in use, which nothing makes it do again."""
        self._holders: defaultdict[str, dict[PodRun, None]] = defaultdict(dict)

    def attach(self, pod: PodRun, disks: list[str]) -> None:
        """The pod gets all its disks, or else waits."""
        if any(other.node != pod.node for name in disks for other in self._holders[name]):
            self.waiting[pod] = disks
            return
        self.waiting.pop(pod, None)
        if pod in self.had_other_nodes and any(self._holders[name] for name in disks):
            self.joined_by_luck.append(pod)
        for name in disks:
            self._holders[name][pod] = None

    def detach(self, pod: PodRun) -> list[PodRun]:
        """The pod has ended. Returns those that now have their disks."""
        self.waiting.pop(pod, None)
        held = [name for name in pod.template.claims if pod in self._holders.get(name, ())]
        for name in held:
            del self._holders[name][pod]
        hopeful = list(self.waiting.items()) if held else []
        for other, disks in hopeful:
            self.attach(other, disks)
        return [other for other, _ in hopeful if other not in self.waiting]
