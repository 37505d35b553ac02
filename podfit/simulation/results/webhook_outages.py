"""Webhooks with `failurePolicy: Fail` that lost all their pods in a run. The run goes on creating pods regardless."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import NeededWebhook
from podfit.encoding.webhook_servers import is_called_for, servers_of
from podfit.events.pods import PodRun
from podfit.scenarios.admission.installed_webhooks import installed_webhooks
from podfit.scenarios.admission.webhook_services import WebhookServices
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import selections
from podfit.simulation.cluster import SimulatedCluster

_POD_STOPS = ("Terminating", "Deleted", "Preempted", "Succeeded", "Failed")
"""Events of the cluster's log."""


def caveats_of_webhooks(cluster: SimulatedCluster, manifests: Sequence[Manifest]) -> Iterator[Caveat]:
    """The caveats of the pods that were created while a webhook that must admit them had no ready pod.

    A controller tries again, so its pod is only late if the webhook comes back. It may not, if its own pods are
    among them. Nothing creates a bare pod again.
    """
    webhooks = installed_webhooks(manifests)
    if not any(each.needed_service and each.takes_new_pods for each in webhooks):
        return
    pods = [run.source.pod for run in cluster.runs]
    namespaces = selections.namespaces(manifests, {pod.template.namespace for pod in pods})
    outages = [
        _WebhookDowntime(cluster, webhook, {cluster.runs[index] for index in servers_of(webhook, pods)})
        for webhook in WebhookServices(webhooks, manifests, pods, namespaces).needed
    ]
    needed_pods = {pod for each in outages for pod in each.servers_made_while_down}
    for each in outages:
        if each.still_refused or any(pod in needed_pods or pod.template.workload is None for pod in each.refused):
            yield caveat("webhook-down", each.webhook.name)
        elif each.has_delayed:
            yield caveat("webhook-waits", each.webhook.name)


class _WebhookDowntime:
    """One webhook's times without a ready pod, read from the log, which also has the order within an instant.

    It is down only once it has been up: one with no ready pod in the input has a caveat already.
    """

    def __init__(self, cluster: SimulatedCluster, webhook: NeededWebhook, servers: set[PodRun]) -> None:
        self.webhook = webhook
        self.refused: list[PodRun] = []
        """The pods that it would have had to admit while it was down."""
        self.still_refused: list[PodRun] = []
        """Those of them since when it has not been back."""
        self.has_delayed = False
        """Whether it came back later than one of them was created."""
        self.servers_made_while_down: list[PodRun] = []
        created = iter(cluster.runs)
        by_name: dict[str, PodRun] = {}
        running: set[PodRun] = set()
        unreachable: set[str] = set()
        has_been_up = False
        for time, event, name, node, _ in cluster.history.log:
            if event == "Created":
                by_name[name] = next(created)
            elif event == "Started" and by_name[name] in servers:
                running.add(by_name[name])
            elif event in _POD_STOPS and name in by_name:
                running.discard(by_name[name])
            elif event == "NodeUnreachable":
                unreachable.add(node)
            elif event in ("NodeRecovered", "NodeRemoved"):
                unreachable.discard(node)
            if any(pod.node not in unreachable for pod in running):
                has_been_up = True
                self.has_delayed |= any(pod.created_at < time for pod in self.still_refused)
                self.still_refused = []
            elif has_been_up and event == "Created":
                self._note_created(by_name[name], is_server=by_name[name] in servers)

    def _note_created(self, pod: PodRun, *, is_server: bool) -> None:
        if is_server:
            self.servers_made_while_down.append(pod)
        if is_called_for(self.webhook, pod.source.pod, certainly=False):
            self.refused.append(pod)
            self.still_refused.append(pod)
