"""The parts of a pod that only Pod Security admission reads. None of them can hold a secret."""

from __future__ import annotations

from podfit.scenarios.formats.decoding import Unchecked

APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"


class _Profile(Unchecked):
    type: str = ""


class _SeLinuxOptions(_Profile):
    user: str = ""
    role: str = ""
    level: str = ""


class _WindowsOptions(Unchecked):
    host_process: bool = False


class _Capabilities(Unchecked):
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class _Sysctl(Unchecked):
    name: str = ""


class SecurityContext(Unchecked):
    """A pod's or a container's."""

    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    seccomp_profile: _Profile | None = None
    app_armor_profile: _Profile | None = None
    se_linux_options: _SeLinuxOptions | None = None
    windows_options: _WindowsOptions | None = None
    sysctls: tuple[_Sysctl, ...] = ()
    privileged: bool | None = None
    allow_privilege_escalation: bool | None = None
    capabilities: _Capabilities | None = None
    proc_mount: str = ""
    # Admission policies often read these too.
    read_only_root_filesystem: bool | None = None
    run_as_group: int | None = None
    fs_group: int | None = None


class _Address(Unchecked):
    host: str = ""


class Handler(Unchecked):
    """A probe or a lifecycle hook."""

    http_get: _Address | None = None
    tcp_socket: _Address | None = None

    @property
    def names_host(self) -> bool:
        return any(each and each.host for each in (self.http_get, self.tcp_socket))


class Lifecycle(Unchecked):
    post_start: Handler | None = None
    pre_stop: Handler | None = None
