"""What the name of an instance type of AWS, Google Cloud or Azure tells of the machine."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from podfit.encoding.model import Node
from podfit.encoding.node_labels import INSTANCE_TYPE, Cloud, well_known
from podfit.encoding.spec import CPU, GPU, MEMORY, PODS

AWS_PREFIXES = ("karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-")
"""Of the labels by which Karpenter and EKS Auto Mode describe a machine."""
AZURE_PREFIX = "karpenter.azure.com/sku-"

_AWS = re.compile(
    r"(?P<family>(?P<category>[a-z]{1,3})(?P<generation>\d{1,2})(?P<options>[a-z]*)(?:-[a-z0-9]+)?)"
    r"\.(?P<size>nano|micro|small|medium|large|(?P<multiple>\d*)xlarge|metal(?:-(?P<metal>\d+)xl)?)"
)
_GCP = re.compile(
    r"(?P<family>[a-z]\d[a-z]?)-(?:micro|small|medium|(?:standard|custom|(?:high|mega|ultra)(?:cpu|mem|gpu))-\d[\w-]*)"
)
_AZURE = re.compile(
    r"standard_(?P<family>[a-z])[a-z]*\d+(?:-\d+)?(?P<features>[a-z]*)(?:_\w+?)??(?:_v(?P<version>\d+))?", re.IGNORECASE
)
_BURSTABLE = re.compile(r"t\d[a-z]?\.\w+|e2-(micro|small|medium)|f1-micro|g1-small|standard_b\d\w*", re.IGNORECASE)
_GCP_ARM_FAMILIES = ("t2a", "c4a", "n4a", "a4x")
_AWS_GPUS = {
    "g4dn": "t4",
    "g5": "a10g",
    "g5g": "t4g",
    "g6": "l4",
    "gr6": "l4",
    "g6e": "l40s",
    "p3": "v100",
    "p3dn": "v100",
    "p4d": "a100",
    "p4de": "a100",
    "p5": "h100",
    "p5e": "h200",
    "p5en": "h200",
}
_GCP_GPUS = {
    "a2-highgpu": "nvidia-tesla-a100",
    "a2-megagpu": "nvidia-tesla-a100",
    "a2-ultragpu": "nvidia-a100-80gb",
    "a3-highgpu": "nvidia-h100-80gb",
    "a3-megagpu": "nvidia-h100-mega-80gb",
    "a3-ultragpu": "nvidia-h200-141gb",
    "g2-standard": "nvidia-l4",
}
_AWS_MIB_PER_CORE = {"c": 2048, "m": 4096, "r": 8192}
"""From the fifth generation on, but for c5n."""


class InstanceType(NamedTuple):
    cloud: Cloud
    arch: str


@lru_cache(maxsize=4096)
def instance_type(name: str) -> InstanceType | None:
    """What the name tells of the machine; None for a name that follows no cloud's scheme."""
    if found := _AWS.fullmatch(name):
        if found["category"] == "mac":
            return None
        is_arm = found["options"].startswith("g") or found["family"] == "a1"
        return InstanceType("aws", "arm64" if is_arm else "amd64")
    if found := _GCP.fullmatch(name):
        return InstanceType("gcp", "arm64" if found["family"] in _GCP_ARM_FAMILIES else "amd64")
    if found := _AZURE.fullmatch(name):
        is_arm = "p" in found["features"].lower() or "_gb" in name.lower()
        return InstanceType("azure", "arm64" if is_arm else "amd64")
    return None


def is_burstable(name: str) -> bool:
    """Whether a cloud's type gives its cores in full only for a while, and then throttles them or charges more."""
    return _BURSTABLE.fullmatch(name) is not None


def gke_labels(name: str, node: Node) -> dict[str, str]:
    """What GKE says of a machine of that type."""
    found = _GCP.fullmatch(name)
    if not found:
        return {}
    labels = {"cloud.google.com/machine-family": found["family"]}
    if node.allocatable.get(GPU) and (model := _GCP_GPUS.get("-".join(name.split("-")[:2]))):
        labels["cloud.google.com/gke-accelerator"] = model
    return labels


def karpenter_labels(name: str, node: Node, prefix: str) -> dict[str, str]:
    """Karpenter's labels with that prefix for a machine of that type, as far as its name and its room tell."""
    facts = _azure_facts(name, node) if prefix == AZURE_PREFIX else _aws_facts(name, node)
    return {prefix + key: value for key, value in facts.items()}


def known_to_lack(node: Node, key: str) -> bool:
    """Whether the node surely has no value for one of Karpenter's labels, since it has no such hardware."""
    fact = next((key.removeprefix(prefix) for prefix in (*AWS_PREFIXES, AZURE_PREFIX) if key.startswith(prefix)), "")
    found = _AWS.fullmatch(well_known(node.labels, INSTANCE_TYPE))
    is_plain = found is not None and found["category"] in ("c", "m", "r", "t")
    if fact.startswith("gpu-"):
        return not node.allocatable.get(GPU) and (found is None or found["category"] not in ("g", "p"))
    if fact.startswith("accelerator-"):
        return found is not None and found["category"] not in ("inf", "trn", "dl", "vt", "f")
    return fact == "local-nvme" and found is not None and is_plain and "d" not in found["options"]


def machine_size(name: str, node: Node) -> dict[str, int]:
    """The capacity of a machine with that much allocatable: whole cores and, on AWS, the memory that EKS reserves."""
    size = dict(node.allocatable)
    facts = _aws_facts(name, node)
    size[CPU] = 1000 * int(facts.get("cpu") or _whole_cores(node))
    if facts:
        reserved = (255 + 11 * size.get(PODS, 0) + 100) * 2**20
        size[MEMORY] = size.get(MEMORY, 0) + reserved
        if "memory" in facts:
            size[MEMORY] = min(size[MEMORY], int(facts["memory"]) * 2**20)
    return size


def _whole_cores(node: Node) -> int:
    return -(-node.allocatable.get(CPU, 0) // 1000)


def _azure_facts(name: str, node: Node) -> dict[str, str]:
    found = _AZURE.fullmatch(name)
    if not found:
        return {}
    facts = {"name": name, "family": found["family"].upper(), "version": found["version"] or "1"}
    facts["cpu"] = str(_whole_cores(node))
    if gpus := node.allocatable.get(GPU):
        facts |= {"gpu-count": str(gpus), "gpu-manufacturer": "nvidia"}
    return facts


def _aws_facts(name: str, node: Node) -> dict[str, str]:
    found = _AWS.fullmatch(name)
    if not found:
        return {}
    facts = {key: found[key] for key in ("category", "family", "generation", "size")}
    cores = _whole_cores(node)
    if found["multiple"] is not None or found["metal"]:
        cores = max(cores, 4 * int(found["multiple"] or found["metal"] or 1))
    facts["cpu"] = str(cores)
    is_modern = int(found["generation"]) >= 5
    mib = cores * _AWS_MIB_PER_CORE.get(found["category"], 0)
    if is_modern and 0.6 * mib <= node.allocatable.get(MEMORY, 0) / 2**20 <= mib:
        facts["memory"] = str(mib)
    if is_modern or found["family"].startswith(("t3", "t4", "g4", "i4", "a1", "inf", "trn")):
        facts["hypervisor"] = "" if found["size"].startswith("metal") else "nitro"
    if found["category"] in ("c", "m", "r", "t"):
        facts["cpu-manufacturer"] = {"g": "aws", "a": "amd"}.get(found["options"][:1], "intel")
    if gpus := node.allocatable.get(GPU):
        facts["gpu-count"] = str(gpus)
        facts["gpu-manufacturer"] = "nvidia"
        if found["family"] in _AWS_GPUS:
            facts["gpu-name"] = _AWS_GPUS[found["family"]]
    return facts
