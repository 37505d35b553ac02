"""The device claims of pods: from ResourceClaims, their templates, and extended resources that a DeviceClass serves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.dra.layouts import requests_of
from podfit.encoding.dra.selectors import verdict
from podfit.encoding.errors import InputError
from podfit.encoding.spec import AttributeConstraint, DeviceClaim, DeviceRequest, PodSpec, Taint
from podfit.scenarios.formats.decoding import Unchecked, convert, decode, located
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds import resource_api as dra
from podfit.scenarios.kinds.pod_groups import PodGroups
from podfit.scenarios.kinds.resource_slices import TaintRule, node_terms, published_devices, thousandths

CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""With a class's name, the extended resource that every class serves."""
_ADMIN_LABEL = "resource.kubernetes.io/admin-access"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
"""The class in the template that NVIDIA's controller makes for a ComputeDomain."""


class _Version(Unchecked):
    api_version: str = ""


class PodClaim(NamedTuple):
    """What one entry of a pod's `resourceClaims` amounts to."""

    claim: DeviceClaim | None
    """None if it is not understood. The pod is then placed as if it lacked the entry."""
    doubt: str = ""
    """What stands against a yes."""
    outlives_pods: bool = False
    """It is yet to be allocated, and will then be reserved for a PodGroup, and so be kept when the pods have gone."""


def group_claim_key(group: str, entry: str) -> str:
    """A name that stands for the claim that a PodGroup is yet to make. No real claim has a colon in its name."""
    return f"{group}:{entry}"


class ResourceClaims:
    """The objects of dynamic resource allocation in an input."""

    def __init__(self, manifests: Sequence[Manifest], groups: PodGroups) -> None:
        self._groups = groups
        self.objects: defaultdict[tuple[str, str], dict[str, Manifest]] = defaultdict(dict)
        """By group and kind, and then by key."""
        for manifest in manifests:
            if manifest.identity[:2] in (*dra.DEVICE_KINDS, ("", "Namespace")):
                self.objects[manifest.identity[:2]][manifest.key] = manifest
        classes = {name: each.read(dra.DeviceClass) for name, each in self.objects[dra.CLASS].items()}
        self._selectors = {name: _expressions(each.spec.selectors) for name, each in classes.items()}
        self.class_of = {f"{CLASS_RESOURCE}{name}": name for name in classes}
        """For each extended resource that a class serves. Of several it is the newest, then the first by name."""
        by_age = sorted(sorted(classes, reverse=True), key=lambda name: classes[name].metadata.creation_timestamp or "")
        self.class_of |= {classes[name].spec.extended_resource_name: name for name in by_age}
        self.published = published_devices(list(self.objects[dra.SLICE].values()), self._taint_rules())
        self._domain_templates = {
            f"{each.namespace}/{each.read(dra.ComputeDomain).spec.channel.resource_claim_template.name}"
            for each in self.objects[dra.COMPUTE_DOMAIN].values()
        }
        self.kept: Mapping[str, dra.AllocationResult] = {}
        """The claims that stay allocated whatever the cluster's pods do. It must be set before any pod is read."""
        self._entries: dict[tuple[str, str, str], PodClaim] = {}
        self._made_for_groups = {
            (f"{each.namespace}/{owner.name}", each.metadata.annotations.get(dra.POD_CLAIM_NAME)): key
            for key, each in self.objects[dra.CLAIM].items()
            for owner in each.metadata.owner_references
            if owner.kind == "PodGroup"
        }
        """The key of the claim that exists for a PodGroup and an entry of its `resourceClaims`."""
        self._of_groups: dict[tuple[str, str], tuple[str, PodClaim]] = {}

    def _taint_rules(self) -> Iterator[TaintRule]:
        for manifest in self.objects[dra.TAINT_RULE].values():
            spec = manifest.read(dra.DeviceTaintRule).spec
            if (chosen := spec.device_selector) is not None:
                selectors = (
                    self._selectors.get(chosen.device_class_name, ("false",)) if chosen.device_class_name else ()
                )
                yield TaintRule(
                    (chosen.driver, chosen.pool, chosen.device),
                    selectors + _expressions(chosen.selectors),
                    Taint(spec.taint.key, spec.taint.value, spec.taint.effect),
                )

    def added_to(self, spec: PodSpec, draft: Draft, subject: str) -> tuple[PodSpec, list[Caveat]]:
        """An admitted spec with its device claims, and the caveats of those that are not understood."""
        if not draft.spec.resource_claims and not self._selectors:
            return spec, []
        entries = self.entries_of(draft).values()
        claims = [each.claim for each in entries if each.claim is not None]
        doubts = [each.doubt for each in entries if each.doubt]
        if spec.node_name and any(claim.requests for claim in claims):
            doubts.append("with a nodeName, no scheduler allocates its claims")
        for resource, count in spec.requests:
            if name := self.class_of.get(resource):
                request = DeviceRequest(name, self._selectors[name], count)
                claims.append(DeviceClaim(((request,),), extended_resource=resource))
        caveats = [caveat("resource-claims", f"{subject} ({doubt})") for doubt in doubts]
        if any(each.outlives_pods for each in entries):
            caveats.append(caveat("group-claim-kept", subject))
        return replace(spec, device_claims=tuple(claims)) if claims else spec, caveats

    def refusal(self, draft: Draft) -> str:
        """Why the API server would refuse a new pod: a container uses a claim that the pod lacks, or the pod names its
        claims under `source` as before Kubernetes 1.31. ResourceSlices show that the cluster is past that release.
        """
        for container in () if draft.admitted else draft.spec.init_containers + draft.spec.containers:
            for used in container.resources.claims:
                name = used.get("name") if isinstance(used, dict) else used
                if all(each.name != name for each in draft.spec.resource_claims):
                    return f"its container {container.name} uses the claim {name}, which is not in resourceClaims"
        for each in () if draft.admitted or self.published.is_empty else draft.spec.resource_claims:
            if bool(each.resource_claim_name) == bool(each.resource_claim_template_name):
                return f"its claim {each.name} must have one of resourceClaimName and resourceClaimTemplateName"
        return ""

    def entries_of(self, draft: Draft) -> dict[str, PodClaim]:
        """By the entry's name or, where it names a claim, by that claim's key: two such entries are one claim."""
        entries = {}
        member_of = draft.spec.scheduling_group
        group = f"{draft.namespace}/{member_of.pod_group_name}" if member_of else ""
        declared = self._groups.get(group)
        for each in draft.spec.resource_claims:
            if declared and each in declared.resource_claims:
                if (group, each.name) not in self._of_groups:
                    self._of_groups[group, each.name] = self._of_group(group, draft.namespace, each)
                name, shared = self._of_groups[group, each.name]
                entries[name] = shared
                continue
            key = (draft.namespace, each.resource_claim_name, each.resource_claim_template_name)
            if key not in self._entries:
                self._entries[key] = self._entry(draft.namespace, each)
            name = f"{draft.namespace}/{each.resource_claim_name}" if each.resource_claim_name else each.name
            entries[name] = self._entries[key]
        return entries

    def _of_group(self, group: str, namespace: str, entry: api.PodResourceClaim) -> tuple[str, PodClaim]:
        """The one claim that a PodGroup names, or makes of a template, for all its pods; and its key."""
        if entry.resource_claim_name:
            key = f"{namespace}/{entry.resource_claim_name}"
            found = self._named(key)
        elif key := self._made_for_groups.get((group, entry.name), ""):
            found = self._named(key)
        else:
            key = group_claim_key(group, entry.name)
            found = self._shared(key, self._entry(namespace, entry))
        return key, found._replace(outlives_pods=bool(found.claim and found.claim.requests))

    def _entry(self, namespace: str, entry: api.PodResourceClaim) -> PodClaim:
        if entry.resource_claim_name:
            return self._named(f"{namespace}/{entry.resource_claim_name}")
        if not entry.resource_claim_template_name:
            return PodClaim(None, f"{entry.name} names neither a claim nor a template")
        key = f"{namespace}/{entry.resource_claim_template_name}"
        if manifest := self.objects[dra.TEMPLATE].get(key):
            return self._read(manifest, manifest.read(dra.ResourceClaimTemplate).spec.spec, "spec.spec.devices")
        if key in self._domain_templates:
            return self._claim([dra.Request("channel", _CHANNEL_CLASS)], [])
        return PodClaim(None, f"no ResourceClaimTemplate {key}")

    def _named(self, key: str) -> PodClaim:
        if (manifest := self.objects[dra.CLAIM].get(key)) is None:
            return PodClaim(None, f"no ResourceClaim {key}")
        if key in self.kept:
            found = PodClaim(DeviceClaim(name=key, allocated_on=node_terms(self.kept[key].node_selector)))
        else:
            found = self._read(manifest, manifest.read(dra.ResourceClaim).spec, "spec.devices")
        found = self._shared(key, found)
        return found._replace(doubt=f"{key} is being deleted") if manifest.metadata.deletion_timestamp else found

    def _shared(self, key: str, found: PodClaim) -> PodClaim:
        """As the one claim of all the pods that have that key."""
        if found.claim is not None and found.claim.requests:
            requests = requests_of([found.claim])
            remote = self.published.network.devices
            is_local = not any(verdict(each.selectors, device).passes for each in requests for device in remote)
            found = found._replace(claim=replace(found.claim, name=key, is_node_local=is_local))
        return found

    def _read(self, manifest: Manifest, spec: dra.ClaimSpec, field: str) -> PodClaim:
        if spec.resource_class_name or spec.controller:
            return PodClaim(None, f"{manifest.key} is of an alpha API that Kubernetes has dropped")
        try:
            with located(manifest.place):
                requests = [
                    convert(each, dra.Request, f"{field}.requests[{at}]")
                    for at, each in enumerate(spec.devices.requests)
                ]
                constraints = [
                    convert(each, dra.Constraint, f"{field}.constraints[{at}]")
                    for at, each in enumerate(spec.devices.constraints)
                ]
                _check(requests, constraints, decode(manifest.json, _Version, trusted=True).api_version, field)
                found = self._claim(requests, constraints)
        except InputError:
            if manifest.live:
                return PodClaim(None, f"{manifest.key} has a field that podfit does not know")
            raise
        namespace = self.objects["", "Namespace"].get(manifest.namespace)
        allows_admin = manifest.live or (namespace and namespace.metadata.labels.get(_ADMIN_LABEL) == "true")
        if found.claim and not allows_admin and any(each.admin_access for each in requests_of([found.claim])):
            return found._replace(doubt=f"admin access needs the label {_ADMIN_LABEL} on its namespace")
        return found

    def _claim(self, requests: Sequence[dra.Request], constraints: Sequence[dra.Constraint]) -> PodClaim:
        result = []
        for request in requests:
            alternatives = []
            for each in request.first_available or (request.exactly or request,):
                if each.device_class_name not in self._selectors:
                    return PodClaim(None, f"no DeviceClass {each.device_class_name}")
                names = {request.name, f"{request.name}/{each.name}"}
                covering = [at for at, one in enumerate(constraints) if not one.requests or names & set(one.requests)]
                alternatives.append(self._request(each, tuple(covering)))
            result.append(tuple(alternatives))
        rules = tuple(
            AttributeConstraint(each.match_attribute or each.distinct_attribute, distinct=not each.match_attribute)
            for each in constraints
        )
        claim = DeviceClaim(tuple(result), rules)
        for built in requests_of([claim]):
            if any(rules[at].distinct for at in built.constraints) and built.count != 1:
                # The scheduler remembers one value for each request, so what it lets through depends on the order.
                return PodClaim(None, "distinctAttribute within one request")
            if built.constraints and not built.count:
                return PodClaim(claim, "a constraint on all devices stops the scheduler if any node breaks it")
        return PodClaim(claim)

    def _request(self, given: dra.ExactRequest, constraints: tuple[int, ...]) -> DeviceRequest:
        capacity = given.capacity.requests if given.capacity else {}
        return DeviceRequest(
            given.device_class_name,
            self._selectors[given.device_class_name] + _expressions(given.selectors),
            0 if given.allocation_mode == "All" else given.count or 1,
            given.admin_access,
            podspec.tolerations(given.tolerations),
            tuple(sorted((name, thousandths(amount)) for name, amount in capacity.items())),
            constraints,
        )


def _expressions(selectors: Sequence[dra.DeviceSelector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors)


def _check(requests: Sequence[dra.Request], constraints: Sequence[dra.Constraint], version: str, field: str) -> None:
    """Raises for what the API server would refuse, and what would otherwise be read as something else."""
    names = set()
    for index, request in enumerate(requests):
        place = f"{field}.requests[{index}]"
        is_flat = replace(request, name="", exactly=None, first_available=()) != dra.Request()
        if is_flat and version.endswith(("/v1", "/v1beta2")):
            raise InputError(f"{place}: in {version} the class, selectors and count go under `exactly`")
        if is_flat + (request.exactly is not None) + bool(request.first_available) != 1:
            raise InputError(f"{place}: a request needs either one device class or a `firstAvailable` list")
        for each in request.first_available or (request.exactly or request,):
            if not each.device_class_name:
                raise InputError(f"{place}: deviceClassName: missing")
            if each.allocation_mode == "All" and each.count:
                raise InputError(f"{place}: count: it cannot go with allocationMode All")
        names |= {request.name, *(f"{request.name}/{each.name}" for each in request.first_available)}
    for index, constraint in enumerate(constraints):
        place = f"{field}.constraints[{index}]"
        attributes = [each for each in (constraint.match_attribute, constraint.distinct_attribute) if each]
        if len(attributes) != 1 or "/" not in attributes[0]:
            raise InputError(f"{place}: it needs one matchAttribute or distinctAttribute, written as domain/name")
        if unknown := set(constraint.requests) - names:
            raise InputError(f"{place}.requests: the claim has no request {min(unknown)!r}")
