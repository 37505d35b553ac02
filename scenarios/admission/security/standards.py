"""The checks of the baseline and restricted Pod Security Standards, as in k8s.io/pod-security-admission."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.security import APP_ARMOR_ANNOTATION, Lifecycle, SecurityContext

PROBE_HOST = "a probe or hook with a host"
LATEST = 10_000
ENFORCE = "pod-security.kubernetes.io/enforce"
_UNSET = SecurityContext()
_CONFINED = ("RuntimeDefault", "Localhost")
_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
# Each of these two gives the minor version from which a value is allowed.
_SE_LINUX_TYPES = {"": 0, "container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
    "net.ipv4.tcp_notsent_lowat": 37,
    "net.ipv4.tcp_slow_start_after_idle": 37,
}


class SecurityStandard(NamedTuple):
    """What a namespace enforces."""

    level: str
    """`baseline` or `restricted`."""
    minor_version: int

    def forbidden(self, spec: api.PodSpec, annotations: Mapping[str, str]) -> list[str]:
        """What a pod sets, and may not."""
        found = [*self._forbidden_in_pod(spec, annotations), *self._forbidden_in(spec.security_context, spec)]
        for container in spec.init_containers + spec.containers:
            found += self._forbidden_in(container.security_context, spec)
            if any(port.host_port for port in container.ports):
                found.append("hostPort")
            if self.minor_version >= 34 and _probes_a_host(container):
                found.append(PROBE_HOST)
        return list(dict.fromkeys(found))

    def missing(self, spec: api.PodSpec) -> list[str]:
        """What a pod must set, and does not."""
        if self.level != "restricted":
            return []
        pod = spec.security_context or _UNSET
        containers = [each.security_context or _UNSET for each in spec.init_containers + spec.containers]
        found = []
        if not (self._may_be_root(spec) or pod.run_as_non_root or all(each.run_as_non_root for each in containers)):
            found.append("no runAsNonRoot: true")
        if self._is_windows(spec):
            return found
        if self.minor_version >= 8 and any(each.allow_privilege_escalation is not False for each in containers):
            found.append("no allowPrivilegeEscalation: false")
        if self.minor_version >= 19 and not (pod.seccomp_profile or all(each.seccomp_profile for each in containers)):
            found.append("no seccompProfile")
        drops_all = all(each.capabilities and "ALL" in each.capabilities.drop for each in containers)
        if self.minor_version >= 22 and not drops_all:
            found.append("no capabilities.drop: [ALL]")
        return found

    def _forbidden_in_pod(self, spec: api.PodSpec, annotations: Mapping[str, str]) -> Iterator[str]:
        shared = {"hostNetwork": spec.host_network, "hostPID": spec.host_pid, "hostIPC": spec.host_ipc}
        yield from (name for name, is_shared in shared.items() if is_shared)
        for key, profile in annotations.items():
            is_confined = profile in ("", "runtime/default") or profile.startswith("localhost/")
            if key.startswith(APP_ARMOR_ANNOTATION) and not is_confined:
                yield f"the AppArmor profile {profile}"
        for volume in spec.volumes:
            for field, name in zip(volume.__struct_fields__, volume.__struct_encode_fields__, strict=True):
                is_harmless = name in ("name", "emptyDir", "persistentVolumeClaim", "ephemeral", "image")
                is_allowed = is_harmless or getattr(volume, field) is None
                if not is_allowed and (name == "hostPath" or self.level == "restricted"):
                    yield f"a volume of type {name}"

    def _forbidden_in(self, context: SecurityContext | None, spec: api.PodSpec) -> Iterator[str]:
        if context is None:
            return
        version = self.minor_version
        is_restricted = self.level == "restricted"
        if context.privileged:
            yield "privileged"
        if context.windows_options and context.windows_options.host_process:
            yield "hostProcess"
        if context.app_armor_profile and context.app_armor_profile.type not in _CONFINED:
            yield f"the AppArmor profile {context.app_armor_profile.type}"
        if version >= 19 and context.seccomp_profile and context.seccomp_profile.type not in _CONFINED:
            yield f"the seccomp profile {context.seccomp_profile.type}"
        options = context.se_linux_options
        if options and (options.user or options.role or not self._allows(_SE_LINUX_TYPES, options.type)):
            yield "seLinuxOptions"
        yield from (f"the sysctl {each.name}" for each in context.sysctls if not self._allows(_SAFE_SYSCTLS, each.name))
        if context.proc_mount not in ("", "Default") and (is_restricted or not self._may_be_root(spec)):
            yield "procMount"
        if context.capabilities:
            is_narrow = is_restricted and version >= 22 and not self._is_windows(spec)
            allowed = {"NET_BIND_SERVICE"} if is_narrow else _DEFAULT_CAPABILITIES
            yield from (f"the capability {each}" for each in context.capabilities.add if each not in allowed)
        if is_restricted and not self._may_be_root(spec):
            if context.run_as_non_root is False:
                yield "runAsNonRoot: false"
            if version >= 23 and context.run_as_user == 0:
                yield "runAsUser: 0"

    def _allows(self, first_versions: Mapping[str, int], value: str) -> bool:
        return value in first_versions and first_versions[value] <= self.minor_version

    def _may_be_root(self, spec: api.PodSpec) -> bool:
        """In a user namespace, root is not the host's."""
        return self.minor_version >= 35 and spec.host_users is False

    def _is_windows(self, spec: api.PodSpec) -> bool:
        return self.minor_version >= 25 and spec.os is not None and spec.os.name == "windows"


def enforced_standard(labels: Mapping[str, str]) -> SecurityStandard | None:
    """That of a namespace with those labels. As for the API server, a value that is not known is the strictest."""
    return standard_named(labels.get(ENFORCE, "privileged"), labels.get(f"{ENFORCE}-version", ""))


def standard_named(level: str, version: str) -> SecurityStandard | None:
    """None for `privileged`, which forbids nothing."""
    if level == "privileged":
        return None
    minor = re.fullmatch(r"v1\.([0-9]{1,3})", version)
    return SecurityStandard(level if level == "baseline" else "restricted", int(minor[1]) if minor else LATEST)


def _probes_a_host(container: api.Container) -> bool:
    hooks = container.lifecycle or Lifecycle()
    probes = (container.liveness_probe, container.readiness_probe, container.startup_probe)
    return any(each and each.names_host for each in (*probes, hooks.post_start, hooks.pre_stop))
