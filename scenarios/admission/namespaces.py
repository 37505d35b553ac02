"""A namespace's node selector and tolerations: PodNodeSelector, OpenShift's projects and PodTolerationRestriction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from podfit.encoding.errors import InputError
from podfit.encoding.imposed import is_allowed
from podfit.encoding.spec import Toleration
from podfit.scenarios.admission.ages import changed_at
from podfit.scenarios.admission.mutating.injectors import check_proxy_sizes
from podfit.scenarios.admission.security.standards import SecurityStandard, enforced_standard
from podfit.scenarios.formats.decoding import convert, located
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec

NODE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
_NODE_SELECTORS = (NODE_SELECTOR, "openshift.io/node-selector")
_DEFAULT_TOLERATIONS = "scheduler.alpha.kubernetes.io/defaultTolerations"
_ALLOWED_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
NAMESPACE_ANNOTATIONS = (*_NODE_SELECTORS, _DEFAULT_TOLERATIONS, _ALLOWED_TOLERATIONS)
MEMORY_PRESSURE = Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule")


class NamespacePolicy(NamedTuple):
    """What a namespace's annotations and labels add to its new pods, and ask of them."""

    metadata: api.Metadata
    node_selector: dict[str, str] | None = None
    """None where it has no such annotation, so that the cluster's default applies, if there is one."""
    default_tolerations: tuple[api.Toleration, ...] = ()
    allowed_tolerations: tuple[Toleration, ...] = ()
    """Empty if any are allowed."""
    security: SecurityStandard | None = None
    doubts_selector: bool = False
    """The plugin that adds the node selector may be off."""
    possible_tolerations: tuple[api.Toleration, ...] | None = None
    """The default ones, if the plugin that adds and checks tolerations may be off."""
    changed_at: float = math.inf
    """When its annotations may last have changed, in seconds since 1970."""

    def may_not_hold(self, spec: api.PodSpec) -> bool:
        """Whether a pod may have more room than it is left with, as it is not known which plugins are on."""
        if self.doubts_selector and not (self.node_selector or {}).items() <= spec.node_selector.items():
            return True
        return any(each not in spec.tolerations for each in self.possible_tolerations or ())

    def conflicts_with(self, node_selector: dict[str, str]) -> Iterator[str]:
        """Why it refuses a pod that has that selector after admission, if it does."""
        if any(node_selector.get(key, value) != value for key, value in (self.node_selector or {}).items()):
            yield f"its nodeSelector conflicts with that of the namespace {self.metadata.name}"

    def forbidden_among(self, tolerations: Iterable[Toleration], *, best_effort: bool) -> Iterator[str]:
        """A reason for each toleration of an admitted pod that it does not allow."""
        # The plugin adds this toleration itself, and then holds it against the list like any other.
        for toleration in tolerations if best_effort else (*tolerations, MEMORY_PRESSURE):
            if not is_allowed(toleration, self.allowed_tolerations):
                taint = toleration.key or "every taint"
                yield f"the namespace {self.metadata.name} does not allow its toleration of {taint}"


def read_namespace(manifest: Manifest) -> NamespacePolicy:
    metadata = manifest.metadata
    if old := manifest.replaced:
        # `kubectl apply` keeps the labels and annotations that others have put on a namespace.
        labels = old.metadata.labels | metadata.labels
        metadata = api.Metadata(
            manifest.name, labels=labels, annotations=old.metadata.annotations | metadata.annotations
        )
    annotations = metadata.annotations
    with located(f"{manifest.place}: metadata.annotations"):
        check_proxy_sizes(annotations)
        selectors = [_node_selector(annotations[key], key) for key in _NODE_SELECTORS if key in annotations]
        return NamespacePolicy(
            metadata,
            {key: value for each in selectors for key, value in each.items()} if selectors else None,
            _tolerations(annotations, _DEFAULT_TOLERATIONS),
            podspec.tolerations(_tolerations(annotations, _ALLOWED_TOLERATIONS)),
            enforced_standard(metadata.labels),
            changed_at=changed_at(manifest) if annotations.keys() & set(NAMESPACE_ANNOTATIONS) else math.inf,
        )


def _node_selector(text: str, field: str) -> dict[str, str]:
    selector = {}
    for pair in filter(str.strip, text.split(",")):
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()) or key.endswith("!"):
            raise InputError(f"{field}: {pair[:60]!r} is not of the form key=value")
        selector[key.strip()] = value.removeprefix("=").strip()
    return selector


def _tolerations(annotations: dict[str, str], key: str) -> tuple[api.Toleration, ...]:
    try:
        given = msgspec.json.decode(annotations.get(key) or "[]", type=list[dict[str, str | int | None]] | None) or []
    except msgspec.DecodeError:
        raise InputError(f"{key}: expected a JSON list of tolerations") from None
    # The API server matches these fields whatever their case, and skips any other.
    fields = {name.lower(): name for name in api.Toleration.__struct_encode_fields__}
    tidied = [{fields[name.lower()]: value for name, value in each.items() if name.lower() in fields} for each in given]
    return tuple(convert(each, api.Toleration, key) for each in tidied)
