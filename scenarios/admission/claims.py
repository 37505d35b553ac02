"""PersistentVolumeClaims as LimitRanges and ResourceQuotas see them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podfit.scenarios.admission.limit_ranges import LimitRange, read_limit_range
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, volumes

_CLAIM = "PersistentVolumeClaim"
_OF_CLASS = ".storageclass.storage.k8s.io/"
_COUNT = "persistentvolumeclaims"
_SIZE = "requests.storage"


class ClaimRequest(NamedTuple):
    """A claim that the API server is asked to create, or has."""

    name: str
    storage_class: str
    size: int
    ephemeral: bool = False
    """It is deleted with its pod."""
    refusal: str = ""
    """What a LimitRange has against it."""

    @property
    def usage(self) -> dict[str, int]:
        """What it counts for, by the keys that `quota_key` gives."""
        prefixes = ("", self.storage_class + _OF_CLASS) if self.storage_class else ("",)
        return {prefix + key: amount for prefix in prefixes for key, amount in ((_COUNT, 1), (_SIZE, self.size))}


def quota_key(key: str) -> str:
    """The usual spelling of an entry of a quota that limits claims; empty for any other entry."""
    if key in (_COUNT, _SIZE) or _OF_CLASS in key:
        return key
    return _COUNT if key == f"count/{_COUNT}" else ""


class ClaimAdmission:
    """Reads the claims of one namespace at a time, when a pod or a quota asks for them."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._default_class = volumes.default_class(manifests) or ""
        self._ranges: defaultdict[str, list[LimitRange]] = defaultdict(list)
        self._given: defaultdict[str, dict[str, Manifest]] = defaultdict(dict)
        for manifest in manifests:
            if manifest.identity[:2] == ("", "LimitRange"):
                self._ranges[manifest.namespace].append(read_limit_range(manifest))
            elif manifest.identity[:2] == ("", _CLAIM):
                self._given[manifest.namespace][manifest.key] = manifest

    def existing(self, namespace: str) -> list[ClaimRequest]:
        """The live claims. One that a manifest is applied over stays as it was if the API server refuses the change."""
        stored = (each.replaced or each for each in self._given[namespace].values())
        return [self._of_manifest(each) for each in stored if each.live]

    def applied(self, namespace: str) -> list[ClaimRequest]:
        """The claims that manifests create or resize."""
        return [self._of_manifest(each) for each in self._given[namespace].values() if not each.live]

    def new_among(self, names: Iterable[str], namespace: str, templated: volumes.TemplatedClaims) -> list[ClaimRequest]:
        """Those of a pod's claims that do not exist yet, whether a manifest or one of its own templates makes them."""
        found = []
        for name in names:
            if manifest := self._given[namespace].get(name):
                if not (manifest.replaced or manifest).live:
                    found.append(self._of_manifest(manifest))
            elif made := templated.get(name):
                found.append(self._request(name, namespace, made.spec)._replace(ephemeral=made.ephemeral))
        return found

    def _of_manifest(self, manifest: Manifest) -> ClaimRequest:
        spec = volumes.claim_spec(manifest.metadata, manifest.read(volumes.ClaimObject).spec)
        with located(manifest.place):
            return self._request(manifest.key, manifest.namespace, spec)

    def _request(self, name: str, namespace: str, spec: api.ClaimSpec) -> ClaimRequest:
        requests = amounts(spec.resources.requests, "spec.resources.requests")
        refusals = [message for each in self._ranges[namespace] for message in each.claim_violations(requests)]
        storage_class = self._default_class if spec.storage_class_name is None else spec.storage_class_name
        return ClaimRequest(name, storage_class, requests.get("storage", 0), refusal="; ".join(refusals))
