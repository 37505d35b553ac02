"""The settings of Kueue's controller that bear on admission, from its Configuration or the ConfigMap that holds it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from math import ceil, inf
from typing import Literal

from msgspec import field

from podfit.encoding.labels import matches
from podfit.encoding.queues import FAIR_STRATEGIES, FairStrategy, ReadinessWait
from podfit.encoding.spec import CPU, NAMESPACE_NAME, Amounts
from podfit.scenarios.formats.dates import go_duration
from podfit.scenarios.formats.decoding import Unchecked, convert, located
from podfit.scenarios.formats.quantity import Quantity, parse_quantity
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds.config_maps import configuration_in_force, held_documents
from podfit.scenarios.kinds.known import KUEUE_CONFIGURATION

KUEUE_NAMESPACE = "kueue-system"
_V1BETA1_TIMEOUT = 5 * 60
_MODELLED_GATES = {
    **dict.fromkeys(("FairSharingPreemptWithinNominal", "FairSharingPrioritizeNonBorrowing"), True),
    **dict.fromkeys(("FlavorFungibility", "PartialAdmission", "PrioritySortingWithinCohort"), True),
    **dict.fromkeys(("TopologyAwareScheduling", "TASProfileMixed"), True),
    **dict.fromkeys(("ConcurrentAdmission", "PriorityBoost", "SchedulerLibraryIntegration"), False),
    **dict.fromkeys(("TASBalancedPlacement", "TASRespectNodeAffinityPreferred"), False),
}
"""The feature gates that bear on who is admitted, with their defaults."""


class _Switch(Unchecked):
    enable: bool = False
    """Only v1beta1 has it. In v1beta2 a section is on if it is there."""


class _FairSharing(_Switch):
    preemption_strategies: tuple[FairStrategy, ...] = ()


class _Requeuing(Unchecked):
    timestamp: str = "Eviction"
    backoff_limit_count: int | None = None


class _WaitForPodsReady(_Switch):
    timeout: str = ""
    block_admission: bool | None = None
    requeuing_strategy: _Requeuing = field(default_factory=_Requeuing)

    def __post_init__(self) -> None:
        if self.timeout and go_duration(self.timeout) is None:
            raise ValueError(f"timeout: {self.timeout[:60]!r} is not a duration such as 5m")


class _Transformation(Unchecked):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class _Resources(Unchecked):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[_Transformation, ...] = ()
    quota_check_strategy: str = ""


class _Integrations(Unchecked):
    frameworks: tuple[str, ...] = ()


class Configuration(Unchecked):
    api_version: str = ""
    kind: str = ""
    namespace: str = KUEUE_NAMESPACE
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: api.LabelSelector | None = None
    integrations: _Integrations = field(default_factory=_Integrations)
    fair_sharing: _FairSharing | None = None
    wait_for_pods_ready: _WaitForPodsReady | None = None
    feature_gates: dict[str, bool] = {}
    resources: _Resources = field(default_factory=_Resources)

    @property
    def fair_strategies(self) -> tuple[FairStrategy, ...]:
        """Empty without fair sharing."""
        if self.fair_sharing is None or not self._is_on(self.fair_sharing):
            return ()
        return self.fair_sharing.preemption_strategies or FAIR_STRATEGIES

    @property
    def readiness(self) -> ReadinessWait:
        given = self.wait_for_pods_ready
        if self.feature_gates.get("DisableWaitForPodsReady"):
            return ReadinessWait(timeout=inf)
        if given is None or not self._is_on(given):
            return ReadinessWait()
        return ReadinessWait(
            go_duration(given.timeout) or (_V1BETA1_TIMEOUT if self._is_v1beta1 else ReadinessWait().timeout),
            self._is_v1beta1 if given.block_admission is None else given.block_admission,
            given.requeuing_strategy.backoff_limit_count is not None,
        )

    @property
    def changed_gates(self) -> tuple[str, ...]:
        return tuple(name for name, is_on in self.feature_gates.items() if _MODELLED_GATES.get(name, is_on) != is_on)

    @property
    def requeues_at_back(self) -> bool:
        """Whether a workload whose pods were not ready in time is as old as its eviction."""
        given = self.wait_for_pods_ready
        return given is None or not self._is_on(given) or given.requeuing_strategy.timestamp == "Eviction"

    @property
    def _is_v1beta1(self) -> bool:
        return self.api_version.endswith("/v1beta1")

    def _is_on(self, section: _Switch) -> bool:
        return section.enable or not self._is_v1beta1

    def manages_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        if self.managed_jobs_namespace_selector is None:
            return name not in ("kube-system", self.namespace)
        selector = podspec.selector(self.managed_jobs_namespace_selector)
        return matches(selector, {NAMESPACE_NAME: name, **labels})

    def charged(self, requests: Amounts) -> Amounts:
        """What a pod with those requests counts for against quotas."""
        resources = self.resources
        kept = {name: amount for name, amount in requests if not name.startswith(resources.exclude_resource_prefixes)}
        charged = Counter(kept)
        for each in resources.transformations:
            if each.input in kept:
                units = Fraction(kept[each.input], _scale(each.input))
                if each.multiply_by in kept:
                    units *= Fraction(kept[each.multiply_by], _scale(each.multiply_by))
                if each.strategy == "Replace":
                    charged[each.input] -= kept[each.input]
                for name, factor in each.outputs.items():
                    charged[name] += ceil(units * parse_quantity(factor) * _scale(name))
        return tuple(sorted((+charged).items()))


def _scale(resource: str) -> int:
    """How many of the model's units make one of a quantity."""
    return 1000 if resource == CPU else 1


def _may_be_configuration(key: str, text: str) -> bool:
    return KUEUE_CONFIGURATION[0] in text and key.endswith((".yaml", ".yml", ".json"))


def configurations(manifest: Manifest) -> Iterator[Configuration]:
    """The Kueue configurations that an object is or holds."""
    documents = [document for _, document in held_documents(manifest, _may_be_configuration)]
    if manifest.identity[:2] == KUEUE_CONFIGURATION:
        documents.append(manifest.document())
    for document in documents:
        if isinstance(document, dict) and document.get("kind") == KUEUE_CONFIGURATION[1]:
            with located(manifest.place):
                yield convert(document, Configuration)


def read_configuration(manifests: Iterable[Manifest]) -> Configuration | None:
    return configuration_in_force((manifest, each) for manifest in manifests for each in configurations(manifest))
