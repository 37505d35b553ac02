"""KubeSchedulerConfiguration, and the objects that stand for one on OpenShift and AKS."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.profile import DEFAULT_WEIGHTS, FILTERS, Profile, Strategy
from podfit.encoding.spec import DEFAULT_SCHEDULER
from podfit.scenarios.formats.decoding import Record, Unchecked, convert, located
from podfit.scenarios.inventory import ConfiguredProfile, Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds.config_maps import documents_in, held_documents
from podfit.scenarios.kinds.known import AKS_SCHEDULER, OPENSHIFT_SCHEDULER, SCHEDULER_CONFIGURATION

SCORERS = dict(DEFAULT_WEIGHTS)
_DEFAULT_PROFILE = ConfiguredProfile(Profile())
_PREEMPTION = "DefaultPreemption"
_KNOWN = {
    *FILTERS,
    *SCORERS,
    *("PrioritySort", "SchedulingGates", _PREEMPTION, "DefaultBinder", "DynamicResources", "Coscheduling"),
    *("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits", "GangScheduling"),
}
_FILTERS_AS_DEFAULT = re.compile(
    r"volcano|koord|kai-|runai|yunikorn|hami|scheduler-plugins|coschedul|^gke\.io/|^aks-system$"
)
"""The names of the schedulers that run kube-scheduler's filters, and whose own rules podfit reads."""
_PROFILES_OF_OPENSHIFT: dict[str, Any] = {
    "HighNodeUtilization": {
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
        "plugins": {
            "score": {
                "enabled": [{"name": "NodeResourcesFit", "weight": 5}],
                "disabled": [{"name": "NodeResourcesBalancedAllocation"}],
            }
        },
    },
    "NoScoring": {"plugins": {"score": {"disabled": [{"name": "*"}]}}},
}
"""Its third, LowNodeUtilization, is the default profile."""
_Percentage = Annotated[int, Meta(ge=0, le=100)]


class _HostedSpec(Unchecked):
    profile: Literal["", "LowNodeUtilization", "HighNodeUtilization", "NoScoring"] = ""
    raw_config: str = ""


class HostedScheduler(Unchecked):
    """OpenShift's has a `profile`, and that of AKS a `rawConfig`."""

    spec: _HostedSpec = field(default_factory=_HostedSpec)


class _Plugin(Record):
    name: str
    weight: api.Count = 0


class _PluginSet(Record):
    enabled: tuple[_Plugin, ...] = ()
    disabled: tuple[_Plugin, ...] = ()

    def applied_to(self, inherited: dict[str, int]) -> dict[str, int]:
        """The plugins that run, with their weights. One that is enabled with no weight has weight 1."""
        off = {each.name for each in self.disabled}
        kept = {} if "*" in off else {name: weight for name, weight in inherited.items() if name not in off}
        return kept | {each.name: each.weight or 1 for each in self.enabled}


class _Plugins(Unchecked):
    multi_point: _PluginSet = field(default_factory=_PluginSet)
    filter: _PluginSet = field(default_factory=_PluginSet)
    score: _PluginSet = field(default_factory=_PluginSet)
    pre_filter: _PluginSet = field(default_factory=_PluginSet)
    post_filter: _PluginSet = field(default_factory=_PluginSet)
    permit: _PluginSet = field(default_factory=_PluginSet)


class _PluginConfig(Record):
    name: str
    args: dict[str, Any] = {}


class _Profile(Record):
    scheduler_name: str = DEFAULT_SCHEDULER
    plugins: _Plugins = field(default_factory=_Plugins)
    plugin_config: tuple[_PluginConfig, ...] = ()
    percentage_of_nodes_to_score: _Percentage | None = None


class _Extender(Unchecked):
    filter_verb: str = ""
    managed_resources: tuple[dict[str, Any], ...] = ()


class Configuration(Record):
    profiles: tuple[_Profile, ...] = ()
    extenders: tuple[_Extender, ...] = ()
    percentage_of_nodes_to_score: _Percentage | None = None

    unread = ("parallelism",)


class _Point(Record):
    utilization: _Percentage = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class _Shape(Record):
    shape: tuple[_Point, ...] = ()


class _Strategy(Record):
    type: Strategy = "LeastAllocated"
    resources: tuple[_Plugin, ...] = ()
    requested_to_capacity_ratio: _Shape = field(default_factory=_Shape)


class _FitArgs(Record):
    scoring_strategy: _Strategy = field(default_factory=_Strategy)
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()


class _BalanceArgs(Record):
    resources: tuple[_Plugin, ...] = ()


class _PodAffinityArgs(Record):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _SpreadArgs(Record):
    default_constraints: tuple[api.SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"


class _NodeAffinityArgs(Record):
    added_affinity: api.NodeAffinity | None = None


class Profiles:
    """A cluster's profiles: those that were `chosen` outright, or else the default one and those of the input."""

    def __init__(self, chosen: Sequence[ConfiguredProfile], manifests: Iterable[Manifest]) -> None:
        self._chosen = bool(chosen)
        self.given = {each.profile.name: each for each in chosen} or read_profiles(manifests)
        self._all = self.given if chosen else {DEFAULT_SCHEDULER: _DEFAULT_PROFILE} | self.given
        self.states_default = self._chosen or DEFAULT_SCHEDULER in self.given
        """Whether the default scheduler's profile is one that was given."""

    def of(self, scheduler_name: str) -> ConfiguredProfile:
        """The first profile serves the schedulers that have none."""
        return self._all.get(scheduler_name) or next(iter(self._all.values()))

    def knows(self, scheduler_name: str) -> bool:
        """Whether there is reason to think that the profile which serves a scheduler has its filters."""
        return self._chosen or scheduler_name in self._all or _FILTERS_AS_DEFAULT.search(scheduler_name) is not None

    def lacks_scores_of(self, scheduler_name: str) -> bool:
        """Whether it is a scheduler with scores of its own, for which those of another profile stand in."""
        is_default = scheduler_name == "gke.io/default-scheduler"
        return self.knows(scheduler_name) and not (self._chosen or scheduler_name in self._all or is_default)

    def all(self) -> tuple[Profile, ...]:
        return tuple(each.profile for each in self._all.values())


def _may_be_configuration(key: str, text: str) -> bool:
    return SCHEDULER_CONFIGURATION in text and "kubescheduler.config.k8s.io" in text and not key.endswith(".sh")


def configurations(manifest: Manifest) -> Iterator[Any]:
    """The scheduler configurations that an object is or holds, as plain documents."""
    if manifest.kind == SCHEDULER_CONFIGURATION:
        yield manifest.document()
    elif manifest.identity[:2] == OPENSHIFT_SCHEDULER:
        yield {"profiles": [_PROFILES_OF_OPENSHIFT.get(manifest.read(HostedScheduler).spec.profile, {})]}
    elif manifest.identity[:2] == AKS_SCHEDULER:
        yield from documents_in(manifest.read(HostedScheduler).spec.raw_config, f"{manifest.place}: spec.rawConfig")
    for _, document in held_documents(manifest, _may_be_configuration):
        if isinstance(document, dict) and document.get("kind") == SCHEDULER_CONFIGURATION:
            yield document


def read_profiles(manifests: Iterable[Manifest]) -> dict[str, ConfiguredProfile]:
    """By scheduler name. A later profile replaces an earlier one of its name, but no live one replaces a manifest's."""
    found = {}
    for manifest in sorted(manifests, key=lambda each: not each.live):
        for document in configurations(manifest):
            with located(manifest.place):
                configuration = convert(document, Configuration)
                for index, given in enumerate(configuration.profiles or (_Profile(),)):
                    found[given.scheduler_name] = _configured(given, configuration, f"profiles[{index}]")
    return found


def _configured(given: _Profile, whole: Configuration, path: str) -> ConfiguredProfile:
    extenders = whole.extenders
    plugins = given.plugins
    everywhere = plugins.multi_point.applied_to(dict.fromkeys(FILTERS, 1) | SCORERS)
    filters = plugins.filter.applied_to(everywhere)
    scorers = plugins.score.applied_to(everywhere)
    profile = Profile(
        given.scheduler_name,
        weights=tuple((name, scorers[name]) for name in SCORERS if name in scorers),
        disabled_filters=frozenset(FILTERS).difference(filters),
        preempts=_PREEMPTION in plugins.post_filter.applied_to(plugins.multi_point.applied_to({_PREEMPTION: 1})),
    )
    for index, config in enumerate(given.plugin_config):
        profile = _with_arguments(profile, config, f"{path}.pluginConfig[{index}].args")
    managed = [each for extender in extenders for each in extender.managed_resources]
    if ignored := tuple(str(each.get("name")) for each in managed if each.get("ignoredByScheduler")):
        profile = replace(profile, ignored_resources=ignored)
    gates = [*filters, *(each.name for each in plugins.pre_filter.enabled + plugins.permit.enabled)]
    unknown_filters = [name for name in dict.fromkeys(gates) if name not in _KNOWN]
    unknown_scorers = [name for name in scorers if name not in _KNOWN and name not in unknown_filters]
    if any(each.filter_verb for each in extenders):
        unknown_filters.append("an extender")
    if any(not each.filter_verb for each in extenders):
        unknown_scorers.append("an extender")
    percentages = (given.percentage_of_nodes_to_score, whole.percentage_of_nodes_to_score, 0)
    percentage = next(each for each in percentages if each is not None)
    if percentage == 100:
        percentage = 0  # Trials score both the default's sample and all the nodes, so neither needs a caveat.
    return ConfiguredProfile(profile, tuple(unknown_filters), tuple(unknown_scorers), percentage)


def _with_arguments(profile: Profile, config: _PluginConfig, path: str) -> Profile:
    match config.name:
        case "NodeResourcesFit":
            fit = convert(config.args, _FitArgs, path)
            strategy = fit.scoring_strategy
            shape = tuple((each.utilization, each.score) for each in strategy.requested_to_capacity_ratio.shape)
            if strategy.type == "RequestedToCapacityRatio" and (
                not shape or sorted(dict(shape).items()) != list(shape)
            ):
                raise InputError(f"{path}.scoringStrategy.requestedToCapacityRatio.shape: needs rising utilizations")
            scored = tuple((each.name, each.weight or 1) for each in strategy.resources)
            return replace(
                profile,
                strategy=strategy.type,
                scored_resources=scored or profile.scored_resources,
                ratio_shape=shape,
                ignored_resources=fit.ignored_resources,
                ignored_resource_groups=fit.ignored_resource_groups,
            )
        case "NodeResourcesBalancedAllocation":
            names = tuple(each.name for each in convert(config.args, _BalanceArgs, path).resources)
            return replace(profile, balanced_resources=names or profile.balanced_resources)
        case "InterPodAffinity":
            affinity = convert(config.args, _PodAffinityArgs, path)
            return replace(
                profile,
                hard_pod_affinity_weight=affinity.hard_pod_affinity_weight,
                ignore_preferred_terms_of_existing_pods=affinity.ignore_preferred_terms_of_existing_pods,
            )
        case "PodTopologySpread":
            spread = convert(config.args, _SpreadArgs, path)
            if spread.defaulting_type == "System" and spread.default_constraints:
                raise InputError(f"{path}.defaultingType: must be List when there are defaultConstraints")
            listed = podspec.spread(spread.default_constraints) if spread.defaulting_type == "List" else None
            return replace(profile, default_spread=listed)
        case "NodeAffinity":
            added = convert(config.args, _NodeAffinityArgs, path).added_affinity
            return replace(
                profile,
                added_required_nodes=podspec.required_nodes(added),
                added_preferred_nodes=podspec.preferred_nodes(added),
            )
    return profile
