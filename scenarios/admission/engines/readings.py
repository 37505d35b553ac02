"""What a rule may read of an object, going by the words in it. Objects that agree in all that get the same verdict."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from podfit.scenarios.admission.api_requests import POD, ApiRequest, fields_of_pods
from podfit.scenarios.admission.engines.wildcards import is_like
from podfit.scenarios.admission.stored_objects import MAY_DIFFER_IN_REPLACEMENT, SET_BY_SERVER
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import exact_quantity, field_at, items_at

LABELS_OF_CONTROLLERS = ("-hash", "job-name", "controller-uid", "pod-name", "-index", "-generation")
"""The ends of their keys."""
_NOT_KEPT = frozenset(
    """annotations ownerReferences finalizers imagePullPolicy command args workingDir env envFrom resizePolicy
    volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath
    terminationMessagePolicy stdin stdinOnce tty configMap secret projected downwardAPI csi path sizeLimit server
    supplementalGroups fsGroupChangePolicy localhostProfile level windowsOptions readOnly nodeName""".split()  # noqa: SIM905
).union(api.UNREAD_POD_FIELDS) - {"ephemeralContainers"}
"""The fields of a pod that podfit's record of it, and so a snapshot, may lack."""
_READ_BY_FIELD = ("spec", "metadata", "containers", "initContainers", "securityContext")
"""No rule takes one of these as a whole."""
_LOOK_UPS = ("apiCall", "globalReference", "globalContext", "inventory", "List", "Get")
_COUNTS_ITEMS = re.compile(r"(ontainers|volumes)\W{0,9}(length|size)|(length|count|size)\([\w.]*(ontainers|volumes)")
_ON_TAGS = ("semver", "semver_compare", "regex_match")
"""Functions with which a rule may tell one tag from another without naming either."""


class Reading:
    """`text` is the code of a rule with its parameters, less its messages."""

    def __init__(self, text: str, *, verifies_images: bool = False) -> None:
        self.text = text
        self.words = frozenset(re.findall(r"[A-Za-z]\w*", text)) - SET_BY_SERVER
        self._verifies_images = verifies_images
        self._counts_items = _COUNTS_ITEMS.search(text) is not None
        self._literals = frozenset(re.findall(r"[\w*][\w./*?-]*", text))

    @classmethod
    def of_everything(cls, text: str) -> Reading:
        """For a rule whose code is not in the input."""
        return cls(" ".join((text, *sorted(fields_of_pods()))))

    @cached_property
    def pod_fields(self) -> frozenset[str]:
        fields = self.words & (fields_of_pods() | _NOT_KEPT)
        # The record of a pod lacks most kinds of volume, and so their names.
        return fields | {"configMap"} if {"volumes", "name"} <= fields else fields

    @property
    def needs_whole_pods(self) -> bool:
        return not self.pod_fields.isdisjoint(_NOT_KEPT) or {"ports", "name"} <= self.pod_fields

    @cached_property
    def is_same_for_replacement(self) -> bool:
        """Whether it reads only what a pod has from its template."""
        return self.words.isdisjoint(MAY_DIFFER_IN_REPLACEMENT | {"namespaceObject"})

    @cached_property
    def can_be_recorded(self) -> bool:
        """Whether a snapshot can tell from one whole pod that all the running pods of its template meet it."""
        return self.words.isdisjoint((MAY_DIFFER_IN_REPLACEMENT - {"annotations"}) | {"namespaceObject"})

    def is_shown_by(self, request: ApiRequest) -> bool:
        return request.shown.shows(self.pod_fields if request.identity[:2] == POD else self.words)

    @property
    def looks_up_other_objects(self) -> bool:
        """Its verdict on one workload then says nothing of another."""
        return not self.words.isdisjoint(_LOOK_UPS)

    def fingerprint(self, document: Document, ignored: Collection[str] = ()) -> str:
        """A digest of what it reads of an object, in the fields that are not `ignored`."""
        words = self.words.difference(ignored)
        # A rule may reach a template through a variable, and so name none of the fields on the way.
        words |= {"spec", "template", "jobTemplate"}
        metadata = document.get("metadata") or {}
        parts = {key: self._cut(metadata.get(key) or {}, key, words) for key in words & {"labels", "annotations"}}
        if "ownerReferences" in words:
            parts["owners"] = [field_at(each, "kind") for each in items_at(metadata, "ownerReferences")]
        return digest(self.text, document.get("apiVersion"), parts, self._cut(document.get("spec"), "spec", words))

    def _named(self, value: Document, words: frozenset[str]) -> Document:
        parts = {key: self._cut(item, key, words) for key, item in value.items() if key in words}
        return {key: item for key, item in parts.items() if key != "name" or item is not None}

    def _cut(self, value: Any, key: str, words: frozenset[str]) -> Any:
        """The value of the field `key`, with only the fields that the rule names, or whole if it names none."""
        if isinstance(value, list):
            items = [digest(self._cut(item, key, words)) for item in value]
            return sorted(items if self._counts_items else set(items))
        if not isinstance(value, dict):
            if key == "name":
                return value if self._mentions(str(value)) else None
            return self._image(str(value)) if key == "image" else value
        if key in ("requests", "limits"):
            return {name: exact_quantity(amount) for name, amount in value.items()}
        if key in ("labels", "annotations"):
            named = {name: text for name, text in value.items() if self._mentions(name)}
            return named or sorted(name for name in value if not name.endswith(LABELS_OF_CONTROLLERS))
        if key == "nodeSelector":
            return value
        named = self._named(value, words)
        if named or key in _READ_BY_FIELD:
            return named
        return sorted(value) if key == "volumes" else value

    def _mentions(self, text: str) -> list[str]:
        """The rule's literals that are the text, or a wildcard or a path that covers it."""
        return sorted(
            each
            for each in self._literals
            if each == text or (each.strip("*?") and (is_like(text, each) or _is_start_of(text, each)))
        )

    def _image(self, image: str) -> Any:
        """A new tag makes no difference, unless the rule names it or checks the image itself."""
        if self._verifies_images:
            return image
        name, _, pinned = image.partition("@")
        tag = name.rpartition("/")[2].partition(":")[2]
        repository = name.removesuffix(f":{tag}")
        is_special = tag in ("", "latest") or tag in self._literals or any(each in self.words for each in _ON_TAGS)
        return [self._mentions(repository) or repository, tag if is_special else "*", bool(pinned)]


def _is_start_of(text: str, literal: str) -> bool:
    return ("/" in literal or "." in literal) and text.startswith(literal)
