"""The files that make a fleet real."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from podfit.encoding.errors import InputError
from podfit.encoding.model import ROW, Snapshot
from podfit.output import export
from podfit.output.bindings import bindings, left_out_of_bindings
from podfit.output.checksums import write_own_file
from podfit.output.folders import check_folder, names_folder, write_folder
from podfit.output.karpenter import NodePools
from podfit.output.kustomize import component
from podfit.output.node_groups import NodeGroup
from podfit.output.patches import Patch
from podfit.output.yaml_files import yaml_file
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.documents import files_read
from podfit.scenarios.formats.folders import MANIFEST_SUFFIXES

_STATIC_POOLS = (
    "These are static NodePools, which need Karpenter 1.8 or later with the feature gate StaticCapacity. "
    "Without `replicas`, Karpenter adds and removes nodes on demand, and podfit's answer no longer holds."
)
_GUESSED_NODE_CLASS = "The input has no NodePool, so set each nodeClassRef to a node class of your own."
_COMPONENT = "List this folder under `components` in the kustomization of the workloads, once all the nodes are ready."


@dataclass(frozen=True)
class FleetFiles:
    cluster: Cluster
    """As it was asked about."""
    grown: Snapshot
    """With the new nodes."""
    groups: Sequence[NodeGroup]
    patches: Sequence[Patch]
    binds_pods: bool
    """The fleet holds only if each pod is bound as planned."""

    def write(self, answer: export.Exportable, path: Path, table: str | None, overwrite: bool) -> None:
        """A folder gets every file. A .yaml or .json file gets NodePools, or Bindings if the fleet needs those."""
        is_manifest = path.suffix.lower() in MANIFEST_SUFFIXES
        if names_folder(path):
            self._export_folder(answer, path, table, overwrite)
        elif is_manifest and (table == "node_groups" or (table is None and not self.binds_pods)):
            self._export_node_pools(answer, path, overwrite)
        elif is_manifest and table == "patches":
            raise InputError(f"export: {path}: patches export as .csv or .parquet, or to a folder as a component")
        else:
            export.export(answer, path, table, overwrite)

    @cached_property
    def patched_rows(self) -> int:
        return sum(each.target.kind == ROW for each in self.patches)

    @cached_property
    def node_pools(self) -> NodePools:
        return NodePools(self.groups, self.cluster.inventory.manifests(), self.grown)

    def _export_folder(self, answer: export.Exportable, path: Path, table: str | None, overwrite: bool) -> None:
        if table:
            raise InputError(f"export: {path}: a folder gets every file; the table {table} exports as .csv or .parquet")
        check_folder(path, list(files_read))
        if not overwrite and os.path.isdir(path) and os.listdir(path):
            raise InputError(f"export: {path}: the folder exists; pass overwrite=True to replace it")
        comments = [*_about(answer), _COMPONENT]
        files = {"node-groups.csv": export.csv_file(answer.tables["node_groups"])}
        if self.patched_rows:
            comments.append("The patches of table rows are not here, but in patches.csv.")
        if self.patches:
            files["patches.csv"] = export.csv_file(answer.tables["patches"])
        files["kustomization.yaml"] = yaml_file([component(self.patches, self.cluster.inventory)], comments)
        if objection := self.node_pools.objection():
            files["nodepools.yaml"] = yaml_file([], [f"There are no NodePools for this fleet: {objection}."])
        else:
            files["nodepools.yaml"] = self._node_pools_yaml(answer)
        left_out = []
        if self.binds_pods:
            left_out = left_out_of_bindings(answer)
            files["bindings.yaml"] = export.yaml_list(bindings(answer), answer.caveat_sentences() + left_out)
        write_folder(path, files)
        export.warn_of_omissions(left_out)

    def _export_node_pools(self, answer: export.Exportable, path: Path, overwrite: bool) -> None:
        export.check_writable(path, overwrite)
        if objection := self.node_pools.objection():
            raise InputError(f"export: {path}: {objection}; export the table node_groups as .csv in its place")
        is_json = path.suffix.lower() == ".json"
        write_own_file(path, export.json_list(self.node_pools.objects()) if is_json else self._node_pools_yaml(answer))

    def _node_pools_yaml(self, answer: export.Exportable) -> bytes:
        comments = [*_about(answer), _STATIC_POOLS]
        if not self.node_pools.knows_node_class:
            comments.append(_GUESSED_NODE_CLASS)
        if self.patches:
            comments.append("The fleet holds only with the patches, which an export to a folder has.")
        return yaml_file(self.node_pools.objects(), comments)


def _about(answer: export.Exportable) -> list[str]:
    return [answer.verdict, *answer.caveat_sentences()]
