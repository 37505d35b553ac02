"""A snapshot as arrays and rule sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from podfit.encoding.arrays import Bools, Ints, distinct_objects
from podfit.encoding.constraints import Capacity, Exclusion, Filter, Mask
from podfit.encoding.context import Context, Rule
from podfit.encoding.devices import tabulate_devices
from podfit.encoding.dra.allocations import running_allocations
from podfit.encoding.dra.encoded import EncodedClaims
from podfit.encoding.dra.table import claim_table
from podfit.encoding.model import Snapshot
from podfit.encoding.nodes import NodeTable
from podfit.encoding.profile import Profile
from podfit.encoding.resources import RuleColumn, tabulate
from podfit.encoding.rules import RULES
from podfit.encoding.rules.colocation import ColocatedGroup, GangTopology
from podfit.encoding.rules.device_claims import DynamicResources
from podfit.encoding.rules.devices import SharedDevices
from podfit.encoding.rules.node_resources import LoadScores, NodeResourcesFit, ResourceRule
from podfit.encoding.rules.plugins import UserPlugins
from podfit.encoding.rules.storage_limits import storage_columns
from podfit.encoding.scorers import Scorer
from podfit.encoding.signatures import sign

F = TypeVar("F", bound=Filter)
_ALWAYS_ON = {
    NodeResourcesFit.name: 0,
    SharedDevices.name: 0,
    DynamicResources.name: 0,
    GangTopology.name: 1,
    UserPlugins.name: 1,
}
"""Rules that no profile disables, each with the weight of its scorers."""


@dataclass(frozen=True, eq=False)
class RuleSet:
    """Everything that applies to the pods with one set of traits."""

    filters: tuple[Filter, ...]
    """In the scheduler's order."""
    allowed: Bools
    """(nodes,): all the masks together. Rule sets with the same masks share the array."""
    changing: tuple[Filter, ...]
    """The filters that are not masks."""
    opaque: tuple[Filter, ...]
    """Those of them that the optimizer's models do not express."""
    load: LoadScores
    groups: tuple[ColocatedGroup, ...]
    make_scorers: Callable[[], tuple[Scorer, ...]]

    @cached_property
    def scorers(self) -> tuple[Scorer, ...]:
        """Made when first asked for, since most pods of a large cluster are never scored."""
        return self.make_scorers()

    @cached_property
    def others_can_help(self) -> bool:
        """Whether binding another pod could make a node pass that does not pass now."""
        return not all(isinstance(each, Capacity | Exclusion) for each in self.changing)

    def of_kind(self, kind: type[F]) -> list[F]:
        return [each for each in self.filters if isinstance(each, kind)]


class Encoding:
    """All that stays the same while pods come and go. Rule sets are made when first asked for."""

    def __init__(self, snapshot: Snapshot, implied: Sequence[RuleColumn] = ()) -> None:
        self.snapshot = snapshot
        self.nodes = NodeTable(snapshot.nodes)
        table = claim_table(snapshot, self.nodes)
        held = running_allocations(table)[1] if table else {}
        self.signatures = sign(snapshot, held)
        self.claims = EncodedClaims(table, self.signatures, held) if table else None
        self.templates = self.signatures.templates
        self.traits_of: list[int] = self.signatures.traits_of.tolist()
        self.priority: Ints = np.array([template.spec.priority for template in self.templates], np.int64)
        self.devices = tabulate_devices(snapshot.nodes, self.templates)
        declared = [rule.column(snapshot.nodes, self.signatures) for rule in RULES if issubclass(rule, ResourceRule)]
        declared += storage_columns(snapshot, self.nodes, self.signatures)
        declared += self.claims.columns if self.claims else []
        self.resources = tabulate(
            snapshot, self.signatures, declared, implied, table.served_by_class if table else None
        )
        self.context = Context(snapshot, self.nodes, self.signatures.traits, self.resources, self.claims)
        self._rules = [rule(self.context) for rule in RULES]
        self._rules_by_profile: dict[str, _ProfileRules] = {}
        self._rule_sets: dict[int, RuleSet] = {}

    @cached_property
    def node_of_pod(self) -> Ints:
        """(pods,): the index of each pod's node; -1 while pending, and -2 on a node that is not in the snapshot."""
        index = {**self.nodes.index, "": -1}
        return np.array([index.get(pod.node, -2) for pod in self.snapshot.pods], np.int64)

    @cached_property
    def daemon_traits(self) -> frozenset[int]:
        """The traits of DaemonSet pods."""
        return frozenset(
            traits for traits, template in zip(self.traits_of, self.templates, strict=True) if template.daemon
        )

    @cached_property
    def daemon_targets(self) -> dict[int, Ints]:
        """For each signature of `Snapshot.queued_daemons`, the node that each of its pods is for."""
        if not self.snapshot.queued_daemons:
            return {}
        return {
            signature: np.array([self.nodes.index[name] for name in targets.nodes], np.int64)
            for signature, traits in enumerate(self.traits_of)
            if (targets := self.signatures.traits[traits].targets)
        }

    @cached_property
    def is_daemon(self) -> Bools:
        """(signatures,): those of the pods of DaemonSets."""
        return np.array([template.daemon for template in self.templates], bool)

    @cached_property
    def is_queued_daemon(self) -> Bools:
        """(signatures,): those of `daemon_targets`."""
        return np.isin(np.arange(len(self.signatures)), list(self.daemon_targets))

    @cached_property
    def queue_limits(self) -> dict[str, tuple[Ints, int]]:
        """By the name of each `QueueLimit`: (signatures,) what one pod uses of it, and the most that all may use."""
        limits: dict[str, tuple[Ints, int]] = {}
        for signature, template in enumerate(self.templates):
            is_counted = not (template.hold or self.signatures.traits[self.traits_of[signature]].terminating)
            for limit in template.limits if is_counted else ():
                if limit.name not in limits:
                    limits[limit.name] = np.zeros(len(self.templates), np.int64), limit.most
                limits[limit.name][0][signature] = limit.usage
        return limits

    def is_shown(self, column: str) -> bool:
        """Whether the amounts of a resource column mean something to a user."""
        return self.claims is None or column not in self.claims.auxiliary

    def rules(self, signature: int) -> RuleSet:
        pod = self.traits_of[signature]
        if pod not in self._rule_sets:
            self._rule_sets[pod] = self._rule_set(pod)
        return self._rule_sets[pod]

    def allowed_to_any(self, signatures: Iterable[int]) -> Bools:
        """(nodes,): those that the masks of some of the signatures allow."""
        masks = (self.rules(signature).allowed for signature in signatures)
        allowed = np.zeros(len(self.nodes), bool)
        for mask in distinct_objects(masks):
            allowed |= mask
        return allowed

    def opaque_filters(self, signatures: Ints) -> list[Filter]:
        """The opaque filters that any of the signatures has."""
        _, first = np.unique(self.signatures.traits_of[signatures], return_index=True)
        return list(dict.fromkeys(each for one in signatures[first].tolist() for each in self.rules(one).opaque))

    def _rule_set(self, pod: int) -> RuleSet:
        profile = self.snapshot.profile_of(self.signatures.traits[pod].spec)
        if profile.name not in self._rules_by_profile:
            self._rules_by_profile[profile.name] = _ProfileRules(self.context, self._rules, profile)
        return self._rules_by_profile[profile.name].rule_set(pod)


class _ProfileRules:
    """The rules that one profile runs. `pod` is an index of traits."""

    def __init__(self, context: Context, rules: Sequence[Rule], profile: Profile) -> None:
        self._context = context
        self._profile = profile
        running = [
            rule
            for rule in rules
            if rule.name not in profile.disabled_filters or rule.name in _ALWAYS_ON or isinstance(rule, ResourceRule)
        ]
        self._filterings = [rule.prefilters for rule in running if type(rule).prefilters is not Rule.prefilters]
        self._filterings += [rule.filters for rule in running]
        weights = dict(profile.weights) | _ALWAYS_ON
        self._weighted = [(rule, weights[rule.name]) for rule in rules if weights.get(rule.name)]
        self._load = LoadScores(context.resources, profile, context.snapshot.minor_version)
        self._gang_topology = next(rule for rule in rules if isinstance(rule, GangTopology))

    def rule_set(self, pod: int) -> RuleSet:
        profile = self._profile
        filters = tuple(dict.fromkeys([each for filtering in self._filterings for each in filtering(pod, profile)]))
        masks = tuple([each for each in filters if isinstance(each, Mask)])
        changing = tuple([each for each in filters if each not in masks])
        return RuleSet(
            filters,
            self._context.shared(_allowed_by_all, len(self._context.nodes), masks),
            changing,
            tuple([each for each in filters if not each.modelled]),
            self._load,
            self._gang_topology.groups(pod),
            partial(self._scorers, pod),
        )

    def _scorers(self, pod: int) -> tuple[Scorer, ...]:
        return tuple([each for rule, weight in self._weighted for each in rule.scorers(pod, self._profile, weight)])


def _allowed_by_all(nodes: int, masks: Sequence[Mask]) -> Bools:
    allowed = np.ones(nodes, bool)
    for mask in masks:
        allowed &= mask.allowed
    return allowed
