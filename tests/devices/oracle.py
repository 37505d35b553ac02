"""A plain allocator on raw objects, which imports nothing from podfit and knows only the selectors of `clusters`."""

import re
import uuid
from functools import cache
from itertools import combinations
from typing import NamedTuple

from tests.oracle.objects import Node, dig, quantity


class Pick(NamedTuple):
    request: str
    device: tuple
    """The driver, the pool and the name."""
    is_admin: bool
    speed: int
    """What it consumes of a shared device."""

    def as_result(self, salt):
        result = dict(zip(("driver", "pool", "device"), self.device, strict=True), request=self.request)
        if self.speed:
            result |= {
                "consumedCapacity": {"speed": str(self.speed)},
                "shareID": str(uuid.uuid5(uuid.NAMESPACE_DNS, salt)),
            }
        return result | ({"adminAccess": True} if self.is_admin else {})


class Placed(NamedTuple):
    pods: frozenset
    """(pod, node)."""
    claims: frozenset
    """(claim, node, picks)."""


def passes(expression, driver, device):
    if found := re.fullmatch(r"device\.driver == '(.*)'", expression):
        return driver == found[1]
    if found := re.fullmatch(r"device\.attributes\[.*\]\.model == '(.*)'", expression):
        return device["attributes"]["model"]["string"] == found[1]
    if found := re.search(r"compareTo\(quantity\('(.*)'\)\) >= 0", expression):
        return quantity(device["capacity"]["memory"]["value"]) >= quantity(found[1])
    assert expression.endswith("level.isLessThan(semver('9.0.0'))")
    return int(device["attributes"]["level"]["version"].partition(".")[0]) < 9


def speed_taken(request, device):
    """None if the device's policy refuses the request."""
    if not device.get("allowMultipleAllocations"):
        return 0
    size = device["capacity"]["speed"]
    policy = size.get("requestPolicy", {})
    asked = dig(request, "capacity", "requests", "speed")
    if asked is None:
        return int(policy.get("default", size["value"]))
    allowed = range(2, 100, 2) if "validRange" in policy else map(int, policy.get("validValues", [asked]))
    return next((each for each in allowed if each >= int(asked)), None)


def _effect(chosen):
    """Equal for choices that differ only in which request has which device."""
    return tuple(tuple(sorted(pick[1:] for pick in picks)) for picks in chosen.values())


class PlainCluster:
    """Every pod asks for one CPU."""

    def __init__(self, objects):
        def of_kind(kind):
            return {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == kind}

        self._known = {}
        self.nodes = of_kind("Node")
        self.pods = of_kind("Pod")
        self.classes = of_kind("DeviceClass")
        self.claims = of_kind("ResourceClaim")
        self.templates = {name: obj["spec"]["spec"] for name, obj in of_kind("ResourceClaimTemplate").items()}
        self.devices = {
            (spec["driver"], spec["pool"]["name"], device["name"]): (spec, device)
            for spec in (obj["spec"] for obj in of_kind("ResourceSlice").values())
            for device in spec["devices"]
        }
        hosts = {name: pod["spec"]["nodeName"] for name, pod in self.pods.items() if "nodeName" in pod["spec"]}
        self.pending = [name for name in self.pods if name not in hosts]
        held = set()
        for name, claim in self.claims.items():
            if results := dig(claim, "status", "allocation", "devices", "results"):
                picks = tuple(
                    Pick(
                        each["request"],
                        (each["driver"], each["pool"], each["device"]),
                        each.get("adminAccess", False),
                        int(dig(each, "consumedCapacity", "speed", default=0)),
                    )
                    for each in results
                )
                held.add((name, hosts[claim["status"]["reservedFor"][0]["name"]], picks))
        self.start = Placed(frozenset(hosts.items()), frozenset(held))

    def reaches(self, node, device):
        spec, _ = self.devices[device]
        if "nodeSelector" in spec:
            return Node(self.nodes[node]).satisfies(spec["nodeSelector"])
        return spec.get("nodeName", node) == node

    def extended(self, pod):
        return dig(self.pods[pod]["spec"]["containers"][0], "resources", "limits", default={})

    def choices(self, placed, pod, node):
        """Every way to allocate the pod's claims, as claim -> picks. The scheduler's way comes first."""
        room = self.nodes[node]["status"]["allocatable"]
        here = [name for name, host in placed.pods if host == node]
        if len(here) >= int(room["cpu"]):
            return
        wanted = {}
        for entry in self.pods[pod]["spec"].get("resourceClaims", ()):
            if name := entry.get("resourceClaimName"):
                wanted[name] = self.claims[name]["spec"]
            else:
                wanted[f"{pod}-{entry['name']}"] = self.templates[entry["resourceClaimTemplateName"]]
        for resource, count in self.extended(pod).items():
            if resource not in room:
                (served,) = (name for name, obj in self.classes.items() if obj["spec"].get("extendedResourceName"))
                exactly = {"deviceClassName": served, "count": int(count)}
                wanted[f"{pod}-extended"] = {"devices": {"requests": [{"name": "r0", "exactly": exactly}]}}
            elif sum(int(self.extended(each).get(resource, 0)) for each in [*here, pod]) > int(room[resource]):
                return
        for name, _, picks in placed.claims:
            if wanted.pop(name, None) and not all(self.reaches(node, each.device) for each in picks):
                return
        steps = [(name, request) for name, spec in wanted.items() for request in spec["devices"]["requests"]]
        held = [each for _, _, picks in placed.claims for each in picks if not each.is_admin]
        for chosen in self._serve(steps, node, held, dict.fromkeys(wanted, ())):
            if all(self._meets_constraints(wanted[name], picks) for name, picks in chosen.items()):
                yield chosen

    def _serve(self, steps, node, held, chosen):
        if not steps:
            yield chosen
            return
        (claim, step), *rest = steps
        for request in step.get("firstAvailable") or [step["exactly"]]:
            suitable = self._suitable(step, request, node)
            count = len(suitable) if request.get("allocationMode") == "All" else request["count"]
            for picks in combinations(suitable, count) if count else ():
                is_tolerated = "tolerations" in request or not any(
                    "taints" in self.devices[each.device][1] for each in picks
                )
                if is_tolerated and self._are_free(picks, held):
                    yield from self._serve(rest, node, [*held, *picks], chosen | {claim: chosen[claim] + picks})

    def _suitable(self, step, request, node):
        key = (step["name"], repr(request), node)
        if key not in self._known:
            name = f"{step['name']}/{request['name']}" if "name" in request else step["name"]
            expressions = [
                each["cel"]["expression"]
                for each in self.classes[request["deviceClassName"]]["spec"]["selectors"] + request.get("selectors", [])
            ]
            suitable = [
                Pick(name, key, request.get("adminAccess", False), speed_taken(request, device))
                for key, (_, device) in self.devices.items()
                if self.reaches(node, key) and all(passes(each, key[0], device) for each in expressions)
            ]
            self._known[key] = suitable
        return self._known[key]

    def _are_free(self, picks, held):
        for pick in picks:
            others = [each for each in held if each.device == pick.device]
            if pick.speed is None or (pick.speed + sum(each.speed for each in others) > 10):
                return False
            if others and not pick.speed and not pick.is_admin:
                return False
        used = {}
        for pick in (*held, *picks):
            for use in self.devices[pick.device][1].get("consumesCounters", ()):
                for name, amount in use["counters"].items():
                    key = (pick.device[1], use["counterSet"], name)
                    used[key] = used.get(key, 0) + int(amount["value"])
        return max(used.values(), default=0) <= 2

    def _meets_constraints(self, spec, picks):
        groups = {str(self.devices[each.device][1].get("attributes", {}).get("group")) for each in picks}
        return not spec["devices"].get("constraints") or len(groups) == 1

    def after(self, placed, pod, node, chosen):
        claims = {(name, node, picks) for name, picks in chosen.items()}
        return Placed(placed.pods | {(pod, node)}, placed.claims | claims)

    def refused(self, placements):
        """The first pod of a plan for which there are no devices, if each takes the first that suit; else None."""
        placed = self.start
        for row in placements:
            pod = row["pod"].partition("/")[2]
            if (chosen := next(self.choices(placed, pod, row["node"]), None)) is None:
                return pod
            placed = self.after(placed, pod, row["node"], chosen)
        return None

    def most_pods(self):
        """How many pending pods could be placed at best, with any choice of devices."""

        @cache
        def best(placed, left):
            most = 0
            pod, *rest = left
            for node in self.nodes:
                for chosen in {_effect(each): each for each in self.choices(placed, pod, node)}.values():
                    most = max(most, 1 + (best(self.after(placed, pod, node, chosen), tuple(rest)) if rest else 0))
                    if most == len(left):
                        return most
            return max(most, best(placed, tuple(rest))) if rest and most < len(rest) else most

        return best(self.start, tuple(self.pending))
