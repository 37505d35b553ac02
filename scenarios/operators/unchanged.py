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
from podfit.scenarios.workloads.template_digests import exact_quantity, field_at

_NEVER_DEFAULTED = frozenset(
    ("nodeSelector", "tolerations", "topologySpreadConstraints", "priorityClassName", "nodeAffinity", "podAffinity")
)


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
        return _repeats(resource.spec(), resource.replaced.spec(), _last_applied_spec(resource.replaced))
    workloads = [each for each in owned if each.live and is_workload(each)]
    if len(workloads) != 1 or workloads[0].identity.group != "apps":
        return False
    try:
        return _is_shown_by(resource.spec(), workloads[0])
    except InputError:
        return False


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
        stated_keys = {name for name, value in given.items() if value is not None}
        if any(live[name] and (name in before or name in _NEVER_DEFAULTED) for name in live.keys() - stated_keys):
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
