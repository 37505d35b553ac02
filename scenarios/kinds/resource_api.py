"""The parts of the resource.k8s.io API that podfit reads, in v1 and the beta versions."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import field

from podfit.scenarios.formats.decoding import Closed, Unchecked
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.kinds import api

GROUP = "resource.k8s.io"
SLICE = (GROUP, "ResourceSlice")
CLASS = (GROUP, "DeviceClass")
TAINT_RULE = (GROUP, "DeviceTaintRule")
CLAIM = (GROUP, "ResourceClaim")
TEMPLATE = (GROUP, "ResourceClaimTemplate")
COMPUTE_DOMAIN = ("resource.nvidia.com", "ComputeDomain")
DEVICE_KINDS = (SLICE, CLASS, TAINT_RULE, CLAIM, TEMPLATE, COMPUTE_DOMAIN)
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
FOR_EXTENDED_RESOURCES = "resource.kubernetes.io/extended-resource-claim"


class AttributeValue(Unchecked):
    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class ValidRange(Unchecked):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Unchecked):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Amount(Unchecked):
    value: Quantity
    request_policy: RequestPolicy | None = None


class CounterSet(Unchecked):
    name: str
    counters: dict[str, Amount] = {}


class CounterUse(Unchecked):
    counter_set: str
    counters: dict[str, Amount] = {}


class DeviceTaint(Unchecked):
    key: str = ""
    value: str = ""
    effect: str = ""


class DeviceDetails(Unchecked):
    attributes: dict[str, AttributeValue] = {}
    capacity: dict[str, Amount] = {}
    consumes_counters: tuple[CounterUse, ...] = ()
    node_name: str = ""
    node_selector: api.NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resources: Unchecked | None = None
    node_allocatable_resource_mappings: Unchecked | None = None


class DeviceEntry(DeviceDetails):
    name: str = ""
    basic: DeviceDetails | None = None
    """Where v1beta1 has the details."""


class Pool(Unchecked):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Unchecked):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: api.NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[DeviceEntry, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Unchecked):
    spec: SliceSpec


class CelSelector(Closed):
    expression: str


class DeviceSelector(Closed):
    cel: CelSelector


class ClassSpec(Unchecked):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class Created(Unchecked):
    creation_timestamp: str | None = None


class DeviceClass(Unchecked):
    metadata: Created = field(default_factory=Created)
    spec: ClassSpec = field(default_factory=ClassSpec)


class TaintedDevices(Unchecked):
    device_class_name: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Unchecked):
    device_selector: TaintedDevices | None = None
    taint: DeviceTaint = field(default_factory=DeviceTaint)


class DeviceTaintRule(Unchecked):
    spec: TaintRuleSpec = field(default_factory=TaintRuleSpec)


class CapacityRequests(Closed):
    requests: dict[str, Quantity] = {}


class ExactRequest(Closed):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = ""
    count: api.Count = 0
    admin_access: bool = False
    tolerations: tuple[api.Toleration, ...] = ()
    capacity: CapacityRequests | None = None


class Request(ExactRequest):
    """v1beta1 has the fields of `exactly` in the request itself."""

    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class Constraint(Closed):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class ClaimedDevices(Unchecked):
    """Requests and constraints are decoded later, so that a field of a newer release spoils only its own claim."""

    requests: tuple[dict[str, Any], ...] = ()
    constraints: tuple[dict[str, Any], ...] = ()


class ClaimSpec(Unchecked):
    devices: ClaimedDevices = field(default_factory=ClaimedDevices)
    resource_class_name: str = ""
    controller: str = ""
    """These two are of the alpha versions, in which a driver's controller allocated."""


class AllocatedDevice(Unchecked):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] = {}


class AllocatedDevices(Unchecked):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Unchecked):
    devices: AllocatedDevices = field(default_factory=AllocatedDevices)
    node_selector: api.NodeSelector | None = None


class Consumer(Unchecked):
    resource: str = ""
    name: str = ""


class ClaimStatus(Unchecked):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimState(Unchecked):
    status: ClaimStatus = field(default_factory=ClaimStatus)


class ResourceClaim(ClaimState):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class TemplateSpec(Unchecked):
    spec: ClaimSpec


class ResourceClaimTemplate(Unchecked):
    spec: TemplateSpec


class DomainChannel(Unchecked):
    resource_claim_template: api.Named = field(default_factory=api.Named)


class DomainSpec(Unchecked):
    channel: DomainChannel = field(default_factory=DomainChannel)


class ComputeDomain(Unchecked):
    spec: DomainSpec = field(default_factory=DomainSpec)
