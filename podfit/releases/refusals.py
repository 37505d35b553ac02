"""The objects of a release that the API server refuses, or may refuse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from podfit.scenarios.admission.object_counts import ObjectCounts
from podfit.scenarios.admission.observations import Observations
from podfit.scenarios.admission.server_settings import server_settings
from podfit.scenarios.admission.validating.validators import Validators
from podfit.scenarios.admission.validation import Objection, UpdateValidation, objections_to_object
from podfit.scenarios.inventory import Identity, Inventory, Manifest
from podfit.scenarios.over_time.object_store import ObjectStore
from podfit.scenarios.versions import version_of
from podfit.scenarios.workloads.forcing import is_forced
from podfit.scenarios.workloads.hooks import hooks_of
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.template_digests import field_at, is_same_template


class ReleaseValidation:
    """`cluster` is the input, `before` has its objects, and `after` the same once the release is applied."""

    def __init__(self, before: ObjectStore, after: ObjectStore, cluster: Inventory) -> None:
        self._cluster = cluster
        self.version = version_of(cluster, before.options)
        self._before = before
        # The policies are those that are in force already, and a Namespace is applied before what is in it.
        namespaces = [each for each in after.manifests() if each.kind == "Namespace"]
        self._server = server_settings(cluster)
        self._validators = Validators([*before.manifests(), *namespaces], Observations(server=self._server))
        self._objects = {each.identity: each for each in after.manifests()}
        self._updates = UpdateValidation(self._objects, from_snapshot=cluster.is_whole)

    def is_recreated(self, workload: Manifest) -> bool:
        """Whether Flux or Argo CD deletes it and creates it again, because it cannot be updated."""
        return is_forced(workload) and any(self._objections_to_update(workload))

    def objections(
        self, release: Inventory, created: Sequence[Manifest], rolling: Sequence[Manifest]
    ) -> dict[Identity, Objection]:
        """The first certain objection to each object, or else the first that is not certain.

        Of the release's objects, `created` are those that the cluster lacks, and `rolling` the Deployments that get a
        new template.
        """
        given = list(release.manifests())
        of_manifests = [(each, objection) for each in given for objection in objections_to_object(each)]
        for each in given:
            if not is_forced(each) and not hooks_of(each.metadata.annotations):
                of_manifests += [(each, objection) for objection in self._objections_to_update(each)]
        of_manifests += self._objections_to_namespaces(created)
        of_manifests += self._objections_of_policies(release)
        found = list(self._objections_to_versions(release))
        if quotas := [each for each in self._objects.values() if each.identity[:2] == ("", "ResourceQuota")]:
            counts = ObjectCounts(list(self._before.manifests()), quotas, self._cluster.only_named)
            of_manifests += counts.objections_to_creating(created)
            of_manifests += counts.objections_to_rolling(rolling)
            found += counts.objections_to_applying(release.only_named)
        found += [(manifest.identity, objection) for manifest, objection in of_manifests]
        first: dict[Identity, Objection] = {}
        for identity, objection in sorted(found, key=lambda pair: not pair[1].is_certain):
            first.setdefault(identity, objection)
        return first

    def _objections_of_policies(self, release: Inventory) -> Iterator[tuple[Manifest, Objection]]:
        """An objection is not certain if the object may be stored just as it is: `kubectl apply` then sends nothing."""
        for each, old in self._sent(release):
            if objection := self._validators.objection_to_object(each, old):
                is_sent = is_workload(each) or (old is None and each.identity in release.entries)
                yield each, objection if is_sent else objection._replace(is_certain=False)

    def unread_validators(self, release: Inventory) -> tuple[str, ...]:
        """The webhooks and rules that are asked about the release, and of which the input does not show the answer."""
        names = (name for new, old in self._sent(release) for name in self._validators.unread_for_object(new, old))
        return tuple(dict.fromkeys(names))

    def _sent(self, release: Inventory) -> Iterator[tuple[Manifest, Manifest | None]]:
        """The objects that may differ from their stored namesakes, each with that namesake if it has one."""
        if not (self._validators or self._server.lacks_webhooks):
            return
        for each in release.manifests():
            old = self._before.get(each)
            if not (old and is_workload(each) and _leaves_as_it_is(each, old)):
                yield each, old
        yield from ((each, None) for each in release.only_validated)

    def _objections_to_versions(self, release: Inventory) -> Iterator[tuple[Identity, Objection]]:
        for each in release.unserved:
            if each.removed_in <= self.version.newest:
                reason = f"{each.version} has not been served since Kubernetes 1.{each.removed_in}"
                yield each.identity, Objection(reason, is_certain=each.removed_in <= self.version.oldest)

    def _objections_to_namespaces(self, created: Sequence[Manifest]) -> Iterator[tuple[Manifest, Objection]]:
        """One for each namespace that is missing. It is not certain, as Helm and Argo CD can be told to create it."""
        listed = {each.name: each for each in self._objects.values() if each.identity[:2] == ("", "Namespace")}
        if "kube-system" not in listed or not listed["kube-system"].live:
            return
        known = {"", "default", *listed}
        for each in filter(is_workload, created):
            if each.namespace not in known:
                known.add(each.namespace)
                reason = f"neither the cluster nor the release has the Namespace {each.namespace}"
                yield each, Objection(reason, is_certain=False)

    def _objections_to_update(self, manifest: Manifest) -> Iterator[Objection]:
        if old := self._before.get(manifest):
            yield from self._updates.objections(manifest, old)


def _leaves_as_it_is(new: Manifest, old: Manifest) -> bool:
    """Whether a workload has the template, the size and the labels of its stored namesake."""
    size, old_size = (field_at(each.document(), "spec", "replicas") for each in (new, old))
    has_labels = new.metadata.labels.items() <= old.metadata.labels.items()
    return size in (None, old_size) and has_labels and is_same_template(new, old)
