"""Which fields of an object a rule may read, going by the words in its code.

podfit cannot run every rule. But two objects that agree in every field which a rule reads get the same verdict, so a
running pod that the rule has passed speaks for a new one. Where the code may read more than it names, more of the two
objects must agree.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

from podfit.scenarios.admission.api_requests import POD, ApiRequest, fields_of_pods
from podfit.scenarios.admission.engines.redaction import REDACTED, has_service_call
from podfit.scenarios.admission.engines.wildcards import is_like
from podfit.scenarios.admission.stored_objects import MAY_DIFFER_IN_REPLACEMENT, SET_BY_SERVER
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.images import ImageReference
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import exact_quantity, field_at, items_at

LABELS_OF_CONTROLLERS = ("-hash", "job-name", "controller-uid", "pod-name", "-index", "-generation")
"""The ends of the keys of the labels that controllers add to their pods."""
_NOT_KEPT = frozenset(
    """annotations ownerReferences finalizers imagePullPolicy command args workingDir env envFrom resizePolicy
    volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath
    terminationMessagePolicy stdin stdinOnce tty configMap secret projected downwardAPI csi path sizeLimit server
    supplementalGroups fsGroupChangePolicy localhostProfile level windowsOptions readOnly nodeName""".split()  # noqa: SIM905
).union(api.UNREAD_POD_FIELDS) - {"ephemeralContainers"}
"""The fields of a pod that podfit's record of it, and so a snapshot, may lack."""
_READ_BY_FIELD = ("spec", "metadata", "containers", "initContainers", "securityContext")
"""A rule that names none of the fields inside one of these reads nothing of it, unless it `_REACHES_UNNAMED_FIELDS`."""
_LOOK_UPS = ("apiCall", "globalReference", "globalContext", "inventory", "List", "Get")
_OWN_NAME = re.compile(r"(object\.metadata|request|review)\.(name|generateName)\b")
_COUNTS_ITEMS = re.compile(r"(ontainers|volumes)\W{0,9}(length|size)|(length|count|size)\([\w.]*(ontainers|volumes)")
_PARSES_TEXT = re.compile(
    r"\b(regex[._]\w+|re_match|matches|find(All)?|glob\.\w+|pattern_match|(is)?[sS]emver[\w.]*|to_number)\s*\("
)
"""Functions with which a rule may tell one tag or name from another without naming either."""
_TESTS_WHOLE_TAG = re.compile(r"\b(count|length|size|substring)\(\s*\w*tag\b|\btag\s*([<>]|\.(size|substring)\()")
_SHORT_STRING = re.compile(r"""["'`]\*?([\w.+/-]+)\*?\\?["'`](?!\s*:)""")
"""A quoted word, with any wildcard at its ends taken off. The key of an object is none."""
_STRUCTURE = r"(?:\b(?:object|spec|metadata|template|securityContext|container|element)|[cC]ontainers\[[^\]]*\])"
_REACHES_UNNAMED_FIELDS = re.compile(
    "|".join(
        (
            r"\bwalk\s*\(|\.marshal\w*\s*\(",
            rf"{_STRUCTURE}\s*(\.\*|\[_\]|\|\s*(to_string|keys|values|items)\()",  # spec.*, spec[_], spec | keys(@)
            rf"\b(to_string|string|keys|values|items)\(\s*[\w.]*?{_STRUCTURE}\s*[,)]",  # to_string(request.object)
            rf"\bsprintf\([^\n]*[\[ ,][\w.]*?{_STRUCTURE}\s*[,\]]",  # sprintf("%v", [container])
            rf"\bin\s+[\w.]*?{_STRUCTURE}\s*($|[;{{}}])",  # some key, value in container
            rf"{_STRUCTURE}\.(all|exists|exists_one|map|filter)\(",  # CEL's loops, over the names of fields
        )
    ),
    re.MULTILINE,
)


class FieldsRead:
    """What a rule may read. `text` is its code with its parameters, less its messages.

    `verifies_images` says that it checks each image itself, and `is_partial` that some of its code is not in the text.
    """

    def __init__(self, text: str, *, verifies_images: bool = False, is_partial: bool = False) -> None:
        self.text = text
        is_partial = is_partial or REDACTED in text or has_service_call(text)
        self._reads_all = is_partial or _REACHES_UNNAMED_FIELDS.search(text) is not None
        self.words = frozenset(re.findall(r"[A-Za-z]\w*", text)) - SET_BY_SERVER
        if self._reads_all:
            self.words |= fields_of_pods() | _NOT_KEPT
        self._parses_text = self._reads_all or _PARSES_TEXT.search(text) is not None
        self._compares_whole_images = verifies_images or self._parses_text or bool(_TESTS_WHOLE_TAG.search(text))
        self._counts_items = self._reads_all or _COUNTS_ITEMS.search(text) is not None
        self._literals = frozenset(re.findall(r"[\w*][\w./*?-]*", text))
        self._fragments = frozenset(re.findall(r"[\w.+-]{2,}", text))
        """What a test such as `endswith` or `*-dev` may look for in a tag."""
        self._strings = frozenset(_SHORT_STRING.findall(text))
        """What such a test may look for in a repository's name, where the words of the code would match by chance."""

    @cached_property
    def pod_fields(self) -> frozenset[str]:
        """Those of its words that name a field of a pod."""
        fields = self.words & (fields_of_pods() | _NOT_KEPT)
        # The record of a pod lacks most kinds of volume, and so their names.
        return fields | {"configMap"} if {"volumes", "name"} <= fields else fields

    @property
    def needs_whole_pods(self) -> bool:
        """Whether it may read a field that a snapshot leaves out."""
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
        """Whether the input has every field of the request's object that it may read."""
        return request.shown.shows(self.pod_fields if request.identity[:2] == POD else self.words)

    @cached_property
    def differs_by_workload(self) -> bool:
        """Whether its verdict on one workload says nothing of another, as it looks up objects or reads the name."""
        return self._reads_all or not self.words.isdisjoint(_LOOK_UPS) or _OWN_NAME.search(self.text) is not None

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

    def _cut(self, value: Any, key: str, words: frozenset[str]) -> Any:
        """The value of the field `key`, with only the fields that the rule names, or whole if it names none."""
        if isinstance(value, list):
            items = [digest(self._cut(item, key, words)) for item in value]
            return sorted(items if self._counts_items else set(items))
        if not isinstance(value, dict):
            if key == "name":
                return value if self._parses_text or self._mentions(str(value)) else None
            return self._image(str(value)) if key == "image" else value
        if key in ("requests", "limits"):
            return {name: exact_quantity(amount) for name, amount in value.items()}
        if key in ("labels", "annotations"):
            return self._labels(value)
        if key == "nodeSelector":
            return value
        parts = {name: self._cut(item, name, words) for name, item in value.items() if name in words}
        named = {name: item for name, item in parts.items() if name != "name" or item is not None}
        if named or key in _READ_BY_FIELD:
            return named
        return sorted(value) if key == "volumes" else value

    def _labels(self, labels: Document) -> Document:
        """Those that the rule names. If it names none it may loop over all, and then all but a controller's count."""
        named = {name: text for name, text in labels.items() if self._mentions(name)}
        if named and not self._reads_all:
            return named
        return {name: text for name, text in labels.items() if not name.endswith(LABELS_OF_CONTROLLERS)}

    def _mentions(self, text: str) -> list[str]:
        """The rule's literals that are the text, or a wildcard or a path that covers it."""
        return sorted(
            each
            for each in self._literals
            if each == text or (each.strip("*?") and (is_like(text, each) or _is_start_of(text, each)))
        )

    def _image(self, image: str) -> Any:
        """What the rule can tell of an image: the parts that it names, or all of it if it parses or verifies images."""
        if self._compares_whole_images:
            return image
        repository, tag, pinned = ImageReference.parse(image)
        is_named = tag in ("", "latest") or tag in self._literals
        of_tag = tag if is_named else [self._mentions(tag), _places_in(tag, self._fragments | self._strings)]
        covering = self._mentions(repository)
        of_repository = [covering, _places_in(repository, self._strings)] if covering else repository
        return [of_repository, of_tag, bool(pinned)]


def _places_in(text: str, parts: Collection[str]) -> list[tuple[str, bool, bool]]:
    """The parts that a text contains, each with whether it starts and ends with that part."""
    return sorted((each, text.startswith(each), text.endswith(each)) for each in parts if each in text)


def _is_start_of(text: str, literal: str) -> bool:
    return ("/" in literal or "." in literal) and text.startswith(literal)
