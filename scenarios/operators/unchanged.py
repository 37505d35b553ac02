"""Whether a release repeats a custom resource that runs already, where podfit does not know its operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.admission.requests import stated
from podfit.scenarios.formats.decoding import Closed, convert, plain
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.operators.running import template_of
from podfit.scenarios.workloads.field_ownership import LAST_APPLIED
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.reconciling import stated_size
from podfit.scenarios.workloads.template_digests import exact_quantity, field_at, items_at

_NEVER_DEFAULTED = frozenset(
    (
        *("nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName", "runtimeClassName"),
        *("nodeAffinity", "podAffinity", "containers", "initContainers", "sidecars", "env", "envFrom"),
        *("valuesFrom", "valueFiles", "parameters", "patches", "images", "components", "postRenderers"),
    )
)
_CHART_VALUES = ("values", "valuesObject", "valuesContent", "set")
"""Free-form fields, in which the server fills nothing in."""


class _PlainSpec(Closed):
    """A resource that says nothing but what the template of its one workload shows."""

    replicas: api.Count
    resources: api.Resources | None = None
    image: str = ""
    node_selector: dict[str, str] = {}
    tolerations: tuple[api.Toleration, ...] = ()


def is_repeated(resource: Manifest, owned: Sequence[Manifest]) -> bool:
    """`owned` are the objects that name it as their owner.

    Without the live resource to compare with, any field that cannot be checked against its workload may be a change.
    """
    if resource.replaced is not None and resource.replaced.live:
        written = _applied_fields(resource.replaced) or _last_applied_spec(resource.replaced)
        return _repeats(resource.spec(), resource.replaced.spec(), written)
    workloads = [each for each in owned if each.live and is_workload(each)]
    if len(workloads) != 1 or workloads[0].identity.group != "apps":
        return False
    try:
        return _is_shown_by(resource.spec(), workloads[0])
    except InputError:
        return False


def may_drop_fields(resource: Manifest) -> bool:
    """Whether its live namesake has fields that it lacks, and no record tells those from the server's defaults."""
    live = resource.replaced
    if live is None or not live.live or _applied_fields(live) or _last_applied_spec(live):
        return False
    return not _repeats(resource.spec(), live.spec(), applied=live.spec())


def _applied_fields(resource: Manifest) -> Any:
    """The fields of its spec that were applied server-side, as a tree of their names. No default is among them."""
    managers = items_at(resource.document().get("metadata"), "managedFields")
    trees = [field_at(each, "fieldsV1", "f:spec") for each in managers if field_at(each, "operation") == "Apply"]
    return _named_fields(trees)


def _named_fields(trees: Sequence[Any]) -> dict[str, Any]:
    """The union of sets of fields in the form of `managedFields`, without the items of lists."""
    sets = [each for each in trees if isinstance(each, dict)]
    keys = {key for each in sets for key in each if key.startswith("f:")}
    return {key.removeprefix("f:"): _named_fields([each.get(key) for each in sets]) for key in keys}


def _last_applied_spec(resource: Manifest) -> Any:
    """What the user last gave `kubectl apply`, if that is how the resource was made."""
    try:
        document = plain(field_at(resource.document(), "metadata", "annotations", LAST_APPLIED) or "null")
    except (msgspec.DecodeError, RecursionError):
        return None
    return document.get("spec") if isinstance(document, dict) else None


def _repeats(given: Any, live: Any, applied: Any, key: str = "") -> bool:
    """Whether the live value is the given one with defaults filled in. What the user `applied` before is no default."""
    if isinstance(given, dict) and isinstance(live, dict):
        before = applied if isinstance(applied, dict) else {}
        before = before | {name: live[name] for name in _CHART_VALUES if name in live}
        stated_keys = {name for name, value in given.items() if value is not None}
        dropped = (name for name in live.keys() - stated_keys if live[name] not in (None, "", [], {}))
        if any(name in before or name in _NEVER_DEFAULTED for name in dropped):
            return False
        if key in ("requests", "limits"):
            return all(exact_quantity(given[name]) == exact_quantity(live.get(name)) for name in stated_keys)
        return all(_repeats(given[name], live.get(name), before.get(name), name) for name in stated_keys)
    if isinstance(given, list) and isinstance(live, list):
        earlier = applied if isinstance(applied, list) and len(applied) == len(given) else [None] * len(given)
        return len(given) == len(live) and all(map(_repeats, given, live, earlier))
    # An empty value is not stored.
    return str(given) == str(live) or (live is None and given in ("", [], {}))


def _is_shown_by(given: Any, workload: Manifest) -> bool:
    spec = convert(given, _PlainSpec)
    template = template_of(workload)
    if template is None or spec.replicas != stated_size(workload):
        return False
    main = template.spec.containers[0]
    asked, limits = stated(spec.resources or api.Resources(), "spec.resources")
    requests, running_limits = stated(main.resources, "resources")
    return (
        (limits | asked).items() <= (running_limits | requests).items()
        and spec.image in ("", main.image)
        and spec.node_selector == template.spec.node_selector
        and spec.tolerations == template.spec.tolerations
    )
