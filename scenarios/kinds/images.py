"""The parts of a container image's reference."""

from __future__ import annotations

from typing import NamedTuple


class ImageReference(NamedTuple):
    """As in `repository:tag@digest`. A part that is left out is empty."""

    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, image: str) -> ImageReference:
        name, _, digest = image.partition("@")
        tag = name.rpartition("/")[2].partition(":")[2]
        return cls(name.removesuffix(f":{tag}"), tag, digest)

    @property
    def registry(self) -> str:
        host, slash, _ = self.repository.partition("/")
        return host if slash and ("." in host or ":" in host or host == "localhost") else "docker.io"
