"""Claims for which no volume is made."""

import pytest

from podfit import load, place
from tests.builders import attach_limit, claim, free_volume, live, node, pod, storage_class, with_metadata, with_spec

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}


def fits(*objects):
    return place(load(node("n"), pod("a", claims=["data"]), *objects), deterministic=True).conclusion


def test_a_class_that_the_cluster_lacks_is_never_a_yes():
    listed = live(storage_class("fast"))
    assert fits(listed, claim("data", "fast"))
    assert fits(listed, claim("data", "slow")) is None
    assert fits(listed, storage_class("slow"), claim("data", "slow"))
    assert fits(live(attach_limit("n", 3)), claim("data", "slow")) is None
    assert fits(claim("data", "slow"))


def test_a_claim_with_no_class_needs_a_default():
    unnamed = with_spec(claim("data"), storageClassName=None)
    assert fits(live(storage_class("fast")), unnamed) is None
    assert fits(live(with_metadata(storage_class("fast"), annotations=DEFAULT)), unnamed)
    assert fits(unnamed)


@pytest.mark.parametrize(
    ("driver", "mode", "expected"),
    [
        ("ebs.csi.aws.com", "Filesystem", False),
        ("rook-ceph.rbd.csi.ceph.com", "Filesystem", False),
        ("ebs.csi.aws.com", "Block", True),
        ("efs.csi.aws.com", "Filesystem", True),
        ("rancher.io/local-path", "Filesystem", None),
    ],
)
def test_block_disks_give_no_shared_file_system(driver, mode, expected):
    shared = with_spec(claim("data", "disk", access="ReadWriteMany"), volumeMode=mode)
    assert fits(storage_class("disk", driver), shared) is expected


def test_a_free_volume_serves_what_the_driver_would_not():
    volume = with_spec(free_volume("pv", "disk"), accessModes=["ReadWriteMany"])
    assert fits(storage_class("disk", "ebs.csi.aws.com"), volume, claim("data", "disk", access="ReadWriteMany"))
