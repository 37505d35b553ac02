import pytest
import yaml

from podfit import InputError, load
from podfit.encoding.model import DisruptionBudget
from podfit.encoding.profile import DEFAULT_WEIGHTS, Profile
from podfit.encoding.spec import Requirement
from tests.builders import (
    ZONE,
    disruption_budget,
    namespace,
    node_affinity,
    pod,
    resource,
    scheduler_configuration,
    service,
)
from tests.scenarios.helpers import caveats, has_caveat, warned

PACKING = scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})


def named(configuration, name):
    return {**configuration, "profiles": [{**configuration["profiles"][0], "schedulerName": name}]}


def test_an_empty_configuration_is_the_default():
    assert load(scheduler_configuration() | {"parallelism": 16}).snapshot.profiles == (Profile(),)


def test_a_configuration_inside_a_config_map():
    holder = resource("v1", "ConfigMap", "scheduler", data={"config.yaml": yaml.dump(PACKING), "other": "{"})
    assert load(holder).snapshot.profiles == (Profile(strategy="MostAllocated"),)


def test_plugins_are_turned_off_and_weighted():
    plugins = {
        "multiPoint": {"disabled": [{"name": "TaintToleration"}], "enabled": [{"name": "ImageLocality", "weight": 4}]},
        "filter": {"disabled": [{"name": "NodePorts"}]},
        "score": {"disabled": [{"name": "InterPodAffinity"}], "enabled": [{"name": "NodeAffinity"}]},
    }
    (profile,) = load(scheduler_configuration(plugins)).snapshot.profiles
    kept = {name: weight for name, weight in DEFAULT_WEIGHTS if name not in ("TaintToleration", "InterPodAffinity")}
    assert dict(profile.weights) == kept | {"ImageLocality": 4, "NodeAffinity": 1}
    assert profile.disabled_filters == {"TaintToleration", "NodePorts"}
    only = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit", "weight": 5}]}}
    assert load(scheduler_configuration(only)).snapshot.profiles[0].weights == (("NodeResourcesFit", 5),)


def test_plugin_arguments():
    shape = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]}
    strategy = {"type": "RequestedToCapacityRatio", "resources": [{"name": "a/b"}], "requestedToCapacityRatio": shape}
    constraint = {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    given = scheduler_configuration(
        NodeResourcesFit={"scoringStrategy": strategy, "ignoredResourceGroups": ["c"]},
        NodeResourcesBalancedAllocation={"resources": [{"name": "cpu", "weight": 1}]},
        InterPodAffinity={"hardPodAffinityWeight": 0},
        PodTopologySpread={"defaultingType": "List", "defaultConstraints": [constraint]},
        NodeAffinity={"addedAffinity": node_affinity("pool", "In", "a")["nodeAffinity"]},
    )
    (made,) = load(given).snapshot.profiles
    assert (made.ratio_shape, made.scored_resources) == (((0, 0), (100, 10)), (("a/b", 1),))
    assert (made.ignored_resource_groups, made.balanced_resources, made.hard_pod_affinity_weight) == (
        ("c",),
        ("cpu",),
        0,
    )
    assert [(each.max_skew, each.hard) for each in made.default_spread] == [(2, True)]
    assert made.added_required_nodes[0].expressions == (Requirement("pool", "In", ("a",)),)
    with pytest.raises(InputError, match=r"scoringStrategy\.type"):
        load(scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": "Tightest"}}))


def test_a_profile_serves_only_its_own_pods_unless_it_is_chosen():
    cluster = load(named(PACKING, "packer"), pod("a"))
    assert cluster.snapshot.profile("default-scheduler") == Profile()
    assert warned(cluster, "nothing follows the profile packer")
    assert (
        cluster.with_scheduler(named(PACKING, "packer")).snapshot.profile("default-scheduler").strategy
        == "MostAllocated"
    )


def test_unknown_filters_are_unmodelled_and_unknown_scores_count_where_nodes_are_picked():
    assert has_caveat(load(PACKING | {"extenders": [{"filterVerb": "filter"}]}, pod("a")), "an extender")
    assert has_caveat(load(scheduler_configuration({"multiPoint": {"enabled": [{"name": "Numa"}]}}), pod("a")), "Numa")
    scoring = load(scheduler_configuration({"score": {"enabled": [{"name": "Load"}]}}), pod("a"))
    assert (warned(scoring, "Load"), caveats(scoring)) == (True, {})
    assert list(caveats(scoring, scores=True)) == ["scheduler-scores"]


def test_namespaces_services_and_budgets():
    objects = [namespace("shop", tier="gold"), service("web"), disruption_budget("web", minAvailable="50%"), pod("a")]
    snapshot = load(objects).snapshot
    assert snapshot.namespaces == {
        "default": (("kubernetes.io/metadata.name", "default"),),
        "shop": (("kubernetes.io/metadata.name", "shop"), ("tier", "gold")),
    }
    assert snapshot.services == (("default", (("app", "web"),)),)
    assert snapshot.budgets == (DisruptionBudget("default/web", (Requirement("app", "In", ("web",)),), "50%"),)
