"""Pod templates with their volume mounts, for the operators that give a pod only the volumes that it mounts."""

from __future__ import annotations

import msgspec
from msgspec import field

from podfit.scenarios.kinds import api


class _MountingContainer(api.Container):
    volume_mounts: tuple[api.Named, ...] = ()


class _MountingSpec(api.PodSpec):
    containers: tuple[_MountingContainer, ...] = ()
    init_containers: tuple[_MountingContainer, ...] = ()


class MountingTemplate(api.PodTemplate):
    spec: _MountingSpec = field(default_factory=_MountingSpec)

    @property
    def mounted(self) -> set[str]:
        """The names of the volumes that its containers mount."""
        return {mount.name for each in self.spec.containers + self.spec.init_containers for mount in each.volume_mounts}

    def plain(self) -> api.PodTemplate:
        return msgspec.json.decode(msgspec.json.encode(self), type=api.PodTemplate)
