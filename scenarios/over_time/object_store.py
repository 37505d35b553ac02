"""Objects that are applied and deleted over time, in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.assembly import Assembler
from podfit.scenarios.categories import category_of, manifests_of
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory, Manifest, Options
from podfit.scenarios.merging import replacing, with_added_fields
from podfit.scenarios.operators.over_time import OperatedCluster
from podfit.scenarios.over_time.applying import AppliedObjects, NewPod
from podfit.scenarios.over_time.batch_assembly import BatchAssembler
from podfit.scenarios.over_time.object_index import ObjectIndex
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads
from podfit.scenarios.traces.splitting import with_jobs_split
from podfit.scenarios.workloads.autoscalers import scaled_workload
from podfit.scenarios.workloads.ownership import is_workload


class ObjectStore(ObjectIndex):
    """The objects, other than pods and nodes, that exist now."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._operators = OperatedCluster()
        self._assembler = BatchAssembler(self, options)

    def take_over_templates(self, cluster: Cluster) -> None:
        """For the cluster that is the first batch, so that few of its pods need be built again."""
        self._assembler.take_over_templates(cluster)

    def rehearsal(self) -> ObjectStore:
        """A copy for trying batches out. This store reuses its work on a batch whose context turns out the same."""
        other = self.copy()
        other._operators = self._operators.copy()
        other._assembler = self._assembler.rehearsal(other)
        return other

    def apply(self, batch: Inventory, steady: SteadyWorkloads | None = None) -> AppliedObjects:
        """Stores a batch of objects over their namesakes. Nothing is stored if the batch is at fault.

        The `steady` workloads of a first batch are stored, but left out of the result. No later batch may change them.
        """
        if batch.has_whole_jobs and self._assembler.has_applied:
            batch = with_jobs_split(batch, self._assembler.nodes_with(batch))
        batch = self._operators.apply(batch)
        for manifest in list(batch.manifests()):
            batch.entries[manifest.identity] = self._over_namesake(manifest)
        for manifest in manifests_of(batch, "others"):
            if target := self._scaled_by(manifest):
                self._size_anew(batch, target)
        manifests = list(batch.manifests())
        changed = set(map(category_of, manifests))
        if not self._assembler.has_applied:
            changed.update(("selecting", "admission"))
        applied = self._assembler.assemble(batch, changed, steady)
        for manifest in (*manifests, *(workload.manifest for workload in applied.workloads)):
            self.put(manifest)
        for record in batch.pods():
            if record.draft.admitted and not record.finished:
                self.put_running_pod(record)
        self._assembler.remember(batch)
        return applied

    def _over_namesake(self, manifest: Manifest) -> Manifest:
        """An applied object keeps what the cluster has set on the stored one, such as a claim's volume or a size."""
        old = self.get(manifest)
        if old is None or manifest.live:
            return manifest
        if not is_workload(manifest):
            return replacing(manifest, old)
        manifest = with_added_fields(manifest, old)
        has_size = manifest.scale is not None or "replicas" in manifest.spec()
        return replace(manifest, replaced=replace(old, replaced=None), scale=manifest.scale if has_size else old.scale)

    def _scaled_by(self, manifest: Manifest) -> Manifest | None:
        """The stored workload that an autoscaler is for. None for any other object."""
        if (target := scaled_workload(manifest)) is None:
            return None
        kind, name = target
        scaled = next((each for each in self.named(f"{manifest.namespace}/{name}") if each.kind == kind), None)
        if scaled is None or is_workload(scaled):
            return scaled
        return next(filter(is_workload, self.made_from(scaled)), None)

    def _size_anew(self, batch: Inventory, stored: Manifest) -> None:
        """Has the batch apply a workload, at the size that it has now unless its new autoscaler sets another."""
        applied = batch.entries.get(stored.identity, stored)
        assert isinstance(applied, Manifest)
        batch.entries[stored.identity] = replace(applied, scale=None)

    def delete(self, manifest: Manifest) -> AppliedObjects:
        """Removes a stored object. Returns the rules that change without it."""
        category = category_of(manifest)
        self.remove(manifest)
        self._operators.delete(manifest.identity)
        if category not in ("selecting", "admission", "quotas"):
            return AppliedObjects()
        return self._assembler.assemble(Inventory(), {category})

    def quotas(self) -> Quotas:
        """The ResourceQuotas, with no pod charged to them but those that had ended in the dump."""
        return self._assembler.quotas()

    def gangs_of(self, manifest: Manifest) -> list[str]:
        """The gangs that an object declares."""
        if category_of(manifest) != "groups":
            return []
        return list(Assembler(Inventory(entries={manifest.identity: manifest}), self.options).run().snapshot.gangs)

    def caveats_of(self, pods: Sequence[NewPod], scheduled: Iterable[NewPod]) -> list[Caveat]:
        """The caveats of those of the `pods` that were `scheduled`, whichever batch brought what bears on them."""
        return self.caveat_finder(pods)(scheduled)

    def caveat_finder(self, pods: Sequence[NewPod]) -> Callable[[Iterable[NewPod]], list[Caveat]]:
        """`caveats_of` for those pods, with the work done that does not depend on which of them are scheduled."""
        return self._assembler.caveat_finder(pods)
