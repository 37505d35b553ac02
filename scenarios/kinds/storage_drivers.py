"""What is known of storage drivers: where their volumes can be reached, and whether they attach to one node."""

from __future__ import annotations

import re
from collections.abc import Iterable

from podfit.encoding.spec import HOSTNAME, ZONE

NO_PROVISIONER = "kubernetes.io/no-provisioner"
MIGRATED = {
    "aws_elastic_block_store": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "gce_persistent_disk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "azure_disk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "portworx_volume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
"""For each in-tree source, its provisioner and the CSI driver that has taken it over."""

_ZONAL = (
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com"),
    *("diskplugin.csi.alibabacloud.com", "blockvolume.csi.oraclecloud.com", "vpc.block.csi.ibm.io"),
    *("csi.scaleway.com", "com.tencent.cloud.csi.cbs"),
)
_NODE_LOCAL = (
    *("rancher.io/local-path", "topolvm.io", "topolvm.cybozu.com", "openebs.io/local", "local.csi.openebs.io"),
    *("zfs.csi.openebs.io", "rawfile.csi.openebs.io", "directpv-min-io", "hostpath.csi.k8s.io"),
    *("microk8s.io/hostpath", "kubevirt.io.hostpath-provisioner", "localdisk.csi.acstor.io"),
)
_NEVER_SHARED = (
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs", "pd.csi.storage.gke.io"),
    *("disk.csi.azure.com", "dobs.csi.digitalocean.com", "csi.hetzner.cloud", "topolvm.io", "topolvm.cybozu.com"),
)
_FILE_SYSTEM = re.compile(
    r"(?<![a-z])(efs|nfs|smb|fsx|s3|blob|cephfs|azure-?file|file|filestore|gcsfuse|juicefs)(?![a-z])"
)
_NETWORK_DISK = re.compile(r"(?<![a-z])(ceph|rbd|longhorn|portworx|pxd|zrs|regional)(?![a-z])")
_LOCAL_CLASS = re.compile(r"(?<![a-z])(local|localpv|hostpath|topolvm|lvm|lvmpv|zfspv|directpv)(?![a-z])")


def known_topology(driver: str) -> tuple[str, ...] | None:
    """The `Claim.topology_keys` of a well-known driver's volumes; None for any other driver."""
    if driver in _ZONAL:
        return (ZONE,)
    if driver in _NODE_LOCAL or "local-path" in driver:
        return (HOSTNAME,)
    return () if is_file_system(driver) else None


def guessed_topology(name: str, single_node: bool) -> tuple[str, ...]:
    """Going by the name of a class or a driver alone. A disk is zonal, as those of every large cloud are by default."""
    if is_file_system(name) or is_network_disk(name):
        return ()
    if _LOCAL_CLASS.search(name):
        return (HOSTNAME,)
    return (ZONE,) if single_node else ()


def shares_file_systems(provisioner: str) -> bool | None:
    """Whether it makes a volume for a ReadWriteMany claim in `Filesystem` mode; None if only some set-ups do."""
    if provisioner in _NEVER_SHARED or provisioner.endswith("rbd.csi.ceph.com"):
        return False
    is_doubtful = (
        provisioner in (*_ZONAL, "kubernetes.io/azure-disk", "openebs.io/local") or "local-path" in provisioner
    )
    return None if is_doubtful else True


def is_file_system(name: str) -> bool:
    """Whether a driver or a class is named for a network file system, which any number of nodes can mount."""
    return _FILE_SYSTEM.search(name) is not None


def is_network_disk(name: str) -> bool:
    """Whether a driver or a class is named for block storage that is replicated, and reached from every zone."""
    return _NETWORK_DISK.search(name) is not None


def topology_keys(labels: Iterable[str]) -> tuple[str, ...]:
    """A driver's topology labels, with the standard one for each that names a zone or a node.

    The nodes of a catalog have only the standard ones.
    """
    keys = set()
    for label in labels:
        name = label.rpartition("/")[2].lower()
        if name in ("hostname", "node", "nodename", "nodeid", "metadata.name"):
            return (HOSTNAME,)
        keys.add(ZONE if name == "zone" else label)
    return tuple(sorted(keys))
