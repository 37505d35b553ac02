"""What static pods and nodes show of the API server's and the scheduler's flags, as short words that hold no secret."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from msgspec import Raw

ADMISSION_SIGNS = "podfit/admission-signs"
"""The annotation in which a snapshot keeps those words, separated by spaces."""
FLAGS_SHOWN = "flags"
"""The API server's flags are in the input, so a plugin that they do not name has its default."""
OWN_CONFIGURATION = "configuration"
TALOS_CONFIGURATION = "talos-configuration"
RKE2_CONFIGURATION = "rke2-configuration"
"""The file that RKE2 writes. It sets a default level only under a CIS profile."""
RKE2_WITHOUT_PROFILE = "rke2-without-profile"
OWN_SCHEDULER_FILE = "scheduler-file"
INSTALLED_SCHEDULER_FILE = "installed-scheduler-file"
"""A configuration that the installer always writes. It has the default profile unless the user has added one."""
_FILES_OF_INSTALLERS = (
    "/system/config/kubernetes/kube-scheduler/scheduler-config.yaml",
    "/var/lib/kube-scheduler/config.yaml",
    "/etc/kubernetes/kubescheduler-config.yaml",
)
"""Those of Talos, kOps and Kubespray."""
_SCHEDULER_FILE = re.compile(r'--config(?:=|",\s*"| )([^"\s]+)')
_SCHEDULER_FILE_OF_NODE = re.compile(r'kube-scheduler-arg(?:=|",\s*")(?:--)?config=')
_PLUGINS = re.compile(r'(en|dis)able-admission-plugins(?:=|",\s*")([\w,]*)')
_CONFIGURATION = re.compile(r'admission-(?:control-)?config-file(?:=|",\s*")([^"\s]*)')


def signs_of_pod(
    namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str], spec: bytes | Raw
) -> frozenset[str]:
    """What the static pods of the API server and the scheduler show. `spec` is the pod's whole spec, in JSON."""
    components = {labels.get("component"), labels.get("k8s-app")}
    if namespace != "kube-system" or components.isdisjoint(("kube-apiserver", "kube-scheduler")):
        return frozenset()
    text = bytes(spec).decode(errors="replace")
    if "kube-scheduler" in components:
        return _of_scheduler(text) or _saved(annotations)
    # Every API server has this flag, so a spec without it was saved without its command.
    return frozenset(_of_flags(text)) if "--etcd-servers" in text else _saved(annotations)


def signs_of_node(annotations: Mapping[str, str]) -> frozenset[str]:
    """K3s and RKE2 record on each Node the options that it was started with."""
    arguments = annotations.get("k3s.io/node-args") or annotations.get("rke2.io/node-args") or ""
    if '"server"' not in arguments:
        return _saved(annotations)
    signs = set(_of_flags(arguments))
    if _SCHEDULER_FILE_OF_NODE.search(arguments):
        signs.add(OWN_SCHEDULER_FILE)
    has_profile = "--profile" in arguments or "CIS_PROFILE" in annotations.get("rke2.io/node-env", "")
    if "rke2.io/node-args" in annotations and not has_profile:
        signs.add(RKE2_WITHOUT_PROFILE)
    return frozenset(signs)


def as_annotation(signs: frozenset[str]) -> dict[str, str]:
    return {ADMISSION_SIGNS: " ".join(sorted(signs))} if signs else {}


def _saved(annotations: Mapping[str, str]) -> frozenset[str]:
    return frozenset(annotations.get(ADMISSION_SIGNS, "").split())


def _of_scheduler(spec: str) -> frozenset[str]:
    """A static pod can mount no ConfigMap, so a pod that does is a second scheduler."""
    paths = [] if '"configMap"' in spec else _SCHEDULER_FILE.findall(spec)
    return frozenset(INSTALLED_SCHEDULER_FILE if each in _FILES_OF_INSTALLERS else OWN_SCHEDULER_FILE for each in paths)


def _of_flags(text: str) -> Iterator[str]:
    """A plugin that is switched on gives `+NAME`, and one that is switched off `-NAME`."""
    yield FLAGS_SHOWN
    for switch, names in _PLUGINS.findall(text):
        yield from (f"{'+' if switch == 'en' else '-'}{name}" for name in names.split(",") if name.startswith("Pod"))
    for path in _CONFIGURATION.findall(text):
        if path.startswith("/system/config/"):
            yield TALOS_CONFIGURATION
        else:
            yield RKE2_CONFIGURATION if path.endswith("/rke2-pss.yaml") else OWN_CONFIGURATION
