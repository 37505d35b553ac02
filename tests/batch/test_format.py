"""Scenario files, read and answered in this process."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import jsonschema
import numpy as np
import numpy.typing as npt
import pytest
import yaml

import podfit
from podfit.batch.questions import QUESTION_KEYS, schema_text
from podfit.cli import commands
from podfit.questions.scenario_keys import file_type
from podfit.scenarios.bundled import EXAMPLES
from podfit.scenarios.files.expectations import read_expectations, unmet
from podfit.scenarios.files.references import FileReference
from podfit.scenarios.files.scenario import OWN_KEYS, read_scenario
from podfit.scenarios.files.values import read_value
from podfit.scenarios.files.what_ifs import WHAT_IFS
from tests import builders as b
from tests.batch.helpers import answers, inline, saved

SHIPPED = EXAMPLES.parent / "scenario.schema.json"
VALIDATOR = jsonschema.Draft7Validator(json.loads(SHIPPED.read_text()))
SPARE = {"name": "spare", "count": 1, "cpu": 4, "memory": "8Gi"}


def every_input(keys):
    scenario = read_scenario(keys, QUESTION_KEYS)
    return [scenario.inputs(values) for values in scenario.combinations()]


def test_the_shipped_schema_is_that_of_the_reader():
    jsonschema.Draft7Validator.check_schema(VALIDATOR.schema)
    assert SHIPPED.read_text() == schema_text(), "run: python -m tools.generate"


def test_every_command_that_asks_something_can_be_a_scenario_and_has_an_example():
    names = set(commands.commands)
    examples = [
        yaml.safe_load(path.read_text()) for path in [*EXAMPLES.glob("scenarios/*"), EXAMPLES / "snapshot.yaml"]
    ]
    assert names - {"run", "schema", "examples"} == set(QUESTION_KEYS) == {each["question"] for each in examples}
    for each in examples:
        VALIDATOR.validate(each)


def test_no_option_takes_a_name_that_stored_scenarios_use_for_something_else():
    """No scenario of `rollout` was ever stored in which `apply` is a what-if."""
    shared = {
        (name, key) for name, keys in QUESTION_KEYS.items() for key in keys().fields if key in (*WHAT_IFS, *OWN_KEYS)
    }
    assert shared == {("rollout", "apply")}


@pytest.mark.parametrize("name", QUESTION_KEYS)
def test_reader_and_schema_take_the_same_keys(name):
    needed = {"size": {"catalog": "c.csv"}, "headroom": {"add": "p.yaml"}, "explain": {"pod": "p"}}
    needed["rollout"] = {"apply": "r.yaml"}
    base = {"question": name, **needed.get(name, {})} | ({} if name == "snapshot" else {"files": "a.yaml"})
    keys = {key for question in QUESTION_KEYS.values() for key in question().fields} | set(WHAT_IFS)
    for key in keys | {key.removesuffix("_").replace("_", "-") for key in keys}:
        for scenario in ({key: None, **base}, {**base, "sweep": {key: [None]}}):
            unknown = [each for each in VALIDATOR.iter_errors(scenario) if each.instance is not None]
            try:
                read_scenario({k: "x" if v is None else v for k, v in scenario.items()}, QUESTION_KEYS)
            except podfit.InputError:
                assert unknown, scenario
            else:
                assert not unknown, scenario


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time-limt": 3}, "unknown key 'time-limt'; did you mean 'time-limit'"),
        ({"swep": {}}, "unknown key 'swep'; did you mean 'sweep'"),
        ({"catalog": "c.csv"}, "unknown key 'catalog' for place; it is an option of size"),
        ({"demand": 2}, "it belongs under what-if"),
        ({"question": "plcae"}, "question: 'plcae' is not one of .* did you mean 'place'"),
        ({"question": "run"}, "question: 'run' is not one of"),
        ({"version": 2, "new": 1}, "version: 2 is newer than this podfit reads"),
        ({"version": 0}, "version: .*>= 1"),
        ({"policy": "best"}, "policy: 'best' is not one of"),
        ({"seed": 1.5}, r"seed: .*int.* \(1.5\)"),
        ({"seed": True}, r"seed: .*int.* \(True\)"),
        ({"fixes": "perhaps"}, "fixes: .*bool.*'perhaps'"),
        ({"time-limit": [1, 2]}, "time-limit: .*float.*array"),
        ({"time-limit": "soon"}, "time-limit: 'soon' is not a number"),
        ({"zones": [["a"]]}, "zones: .*str"),
        ({"name": ["a"]}, "name: .*str"),
        ({"what-if": {"scale": {"my_web": 1.5}}}, "what-if: scale: my_web: .*int"),
        ({"sweep": {"seed": {"from": 1}}}, "sweep: seed: to: missing"),
        ({"files": 3}, "files: 3 is not a path"),
        ({"what-if": {"add-node": SPARE}}, "what-if: unknown key 'add-node'; did you mean 'add-nodes'"),
        ({"what-if": {"scale": 3}}, "what-if: scale: 3 is not a mapping"),
        ({"what-if": {"scale": {"web": "many"}}}, "what-if: scale: web: 'many' is not a number"),
        ({"what-if": [{"demand": 2}]}, "what-if: a list is not a mapping"),
        ({"sweep": {"polcy": ["kube"]}}, "sweep: unknown key 'polcy'; did you mean 'policy'"),
        ({"sweep": {"policy": "kube"}}, "sweep: policy: 'kube' is not a list"),
        ({"sweep": {"seed": []}}, "sweep: seed: the list is empty"),
        ({"sweep": {"seed": {"from": 1, "too": 3}}}, "unknown key 'too'; did you mean 'to'"),
        ({"sweep": {"seed.x": [1]}}, "seed has no parts"),
        ({"expect": {"placed": {"min": "lots"}}}, "expect: placed: min: 'lots' is not a number"),
        ({"expect": ["fits"]}, "expect: a list is not a mapping"),
        ({"question": "snapshot", "files": None, "deterministic": None, "out": "../x.json"}, "not a plain name"),
        ({"question": "snapshot", "files": None, "deterministic": None, "out": "run.json"}, "not a plain name"),
    ],
)
def test_what_the_reader_refuses_is_named_and_fails_the_schema(keys, message):
    scenario = {key: value for key, value in inline(**keys).items() if value is not None}
    with pytest.raises(podfit.InputError, match=message):
        every_input(scenario)
    assert not VALIDATOR.is_valid(scenario)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"question": None, "qestion": "place"}, "unknown key 'qestion'; did you mean 'question'"),
        ({"question": None}, "question: missing"),
        ({"files": None}, "files: missing"),
        ({"time-limit": 1, "time_limit": 2}, "'time-limit' appears twice"),
        ({"hpa": "min", "what-if": {"hpa": "max"}}, "hpa is also given outside"),
        ({"sweep": {"seed": {"from": 0, "to": 1e18}}}, "limit of 100,000 runs"),
        ({"sweep": dict.fromkeys(("seed", "demand"), range(1000))}, "1,000,000 combinations"),
        ({"sweep": {"seed": {"from": 0, "to": 5, "step": 0}}}, "do not lead from 0 to 5"),
        ({"sweep": {"scale": [{}], "scale.web": [1]}}, "set the same thing"),
        ({"sweep": {"add-nodes.count": [1]}}, "needs exactly one row"),
        ({"what-if": {"scale": {"wbe": 1}}}, "what-if: scale: there is no workload or pod 'wbe'; did you mean 'web'"),
        ({"what-if": {"demand": -1}}, "what-if: demand: -1 is not a factor"),
        ({"what-if": {"demand": 1e9}}, "more than the limit"),
    ],
)
def test_other_mistakes_are_named(keys, message):
    with pytest.raises(podfit.InputError, match=message):
        answers(inline(**keys))


def test_keys_and_values_are_read_as_people_write_them():
    plain = every_input(inline(time_limit=2, fixes=False, policy="kube", what_if={"remove_nodes": ["n-0"]}))
    typed = {"Time-Limit": "2.0", "fixes": "No", "policy": "Kube", "whatIf": {"remove-nodes": "n-0"}, "version": "1"}
    assert every_input(inline(**typed)) == plain


@pytest.mark.parametrize(
    ("annotation", "written", "read"),
    [
        (float | timedelta | np.floating, "2.5", 2.5),
        (float | timedelta, timedelta(minutes=1), 60),
        (float | timedelta, np.timedelta64(500, "ms"), 0.5),
        (int | np.integer, np.int32(3), 3),
        (Literal["kube", "optimal"] | None, "Kube", "kube"),
        (Iterable[str], "a", ["a"]),
        (str | Iterable[str] | None, ("a", 1), ["a", "1"]),
        (Sequence[float] | npt.NDArray[np.float64], np.array([1, 0.5]), [1, 0.5]),
        (Mapping[str, bool], {"a": "yes", "b": None}, {"a": True}),
        (podfit.Cluster | str | os.PathLike[str], "prod.json", FileReference("prod.json")),
    ],
)
def test_a_parameters_annotation_decides_how_its_key_is_read(annotation, written, read):
    value = read_value(written, file_type(annotation))
    assert (value, type(value)) == (read, type(read))


def test_a_scenario_may_assume_a_caveat():
    scenario = inline(files=b.nodes("n", 2), sweep={"assume": [[], "no-workloads", ["no-workloads"]]})
    VALIDATOR.validate(scenario | {"assume": ["no-workloads"]})
    assert [plan.proved_yes for plan in answers(scenario)] == [False, True, True]


def test_a_parameter_that_only_python_can_give_is_no_key():
    assert file_type(Callable[[str], None] | None) is None


@pytest.mark.parametrize(
    ("what_if", "placed", "wanted"),
    [
        ({}, 3, 3),
        ({"scale": {"web": 10}}, 8, 10),
        ({"demand": 1.5}, 5, 5),
        ({"demand": {"web": 3}}, 8, 9),
        ({"scale": {"web": 1}, "demand": 3}, 1, 1),
        ({"requests": {"web": {"cpu": 3}}}, 2, 3),
        ({"scale": {"web": 20}, "add-nodes": SPARE}, 12, 20),
        ({"scale": {"web": 20}, "remove-nodes": "n-0"}, 4, 20),
        ({"scale": {"web": 20}, "cordon": ["n-0", "n-1"]}, 0, 20),
        ({"surge": True}, 4, 4),
        ({"apply": b.pod("extra", 1), "remove": "web"}, 1, 1),
        ({"scale": {"api": 2}, "apply": b.deployment("api", cpu=1)}, 5, 5),
    ],
)
def test_what_ifs(what_if, placed, wanted):
    VALIDATOR.validate(scenario := inline(what_if=what_if, fixes=False))
    (plan,) = answers(scenario)
    assert (plan.placed, plan.wanted) == (placed, wanted)


def test_autoscalers_at_their_maximum_and_another_scheduler():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    autoscaler = b.resource(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, "maxReplicas": 4}
    )
    packing = b.scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})
    packing["profiles"][0]["plugins"] = {
        "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}
    }
    keys = inline(policy="kube", what_if={"apply": autoscaler, "hpa": "max"}, sweep={"scheduler": [None, packing]})
    assert [(plan.placed, plan.placements["node"].n_unique()) for plan in answers(keys)] == [(4, 2), (4, 1)]


@pytest.mark.parametrize(
    ("sweep", "placed"),
    [
        ({"scale.web": [1, 2], "policy": ["kube", "optimal"]}, [1, 1, 2, 2]),
        ({"scale": {"web": {"from": 6, "to": 2, "step": -2}}}, [6, 4, 2]),
        ({"what-if": {"scale.web": [5]}}, [5]),
        ({"what-if.scale.web": [None, 0]}, [3, 0]),
        ({"requests.web.cpu": ["500m", 2]}, [20, 6]),
        ({"requests.web.nvidia.com/gpu": [1]}, [0]),
        ({"add-nodes.count": [0, 2]}, [8, 16]),
        ({"add-nodes.spare.cpu": [1, 2]}, [9, 10]),
        ({"add-nodes.nvidia.com/gpu": [1]}, [12]),
        ({"remove-nodes": [[], "n-0", ["n-0", "n-1"]]}, [12, 8, 4]),
    ],
)
def test_sweeps(sweep, placed):
    VALIDATOR.validate(scenario := inline(what_if={"scale": {"web": 20}, "add-nodes": SPARE}, sweep=sweep, fixes=False))
    assert [plan.placed for plan in answers(scenario)] == placed


def test_a_range_of_decimals_reaches_its_end():
    inputs = every_input(inline(sweep={"demand": {"from": 1, "to": 1.3, "step": 0.1}}))
    assert [each.what_ifs["demand"] for each in inputs] == [1, 1.1, 1.2, 1.3]


FIGURES = {"proved_yes": False, "fits": None, "cost": 0.1 + 0.2, "status": "optimal", "kube_scheduler.placed": 3}


@pytest.mark.parametrize(
    ("expect", "phrases"),
    [
        ({}, ["the answer is not a proved yes"]),
        ({"cost": 0.3, "status": "optimal", "proved-yes": "no", "fits": None}, []),
        ({"cost": {"min": 0.3, "max": 0.3}, "kube-scheduler": {"placed": "> 2"}}, []),
        ({"cost": "< 0.3"}, ["cost is 0.3, expected < 0.3"]),
        ({"kube_scheduler.placed": {"min": 4}}, ["kube_scheduler.placed is 3, expected >= 4"]),
        ({"fits": True}, ["fits is unknown, expected true"]),
        ({"fits": False}, ["fits is unknown, expected false"]),
    ],
)
def test_expectations(expect, phrases):
    VALIDATOR.validate(inline(expect=expect))
    assert unmet(read_expectations(expect, "place"), FIGURES) == phrases


def test_a_fleet_that_leaves_pods_out_does_not_pass_for_being_cheap():
    assert unmet(read_expectations({"cost": {"max": 1}}, "size"), FIGURES) == ["fits is unknown, expected true"]


@pytest.mark.parametrize(
    ("expect", "message"),
    [({"csot": 1}, "did you mean 'cost'"), ({"cost": {"mx": 1}}, "min and max"), ({"status": "> 1"}, "not a number")],
)
def test_an_expectation_that_cannot_be_judged_is_an_error(expect, message):
    with pytest.raises(podfit.InputError, match=message):
        unmet(read_expectations(expect, "place"), FIGURES)


def test_simulate_reads_what_ifs_and_expectations_and_leaves_the_sweep(folder):
    keys = {"question": "simulate", "what-if": {"scale": {"web": 9}}, "sweep": {"seed": [1, 2]}, "time-limit": 1}
    result = podfit.simulate(saved(folder, "s", **keys, expect={"waiting": 1}), cycle_limit=2)
    assert (result.waiting, result.settings.cycle_limit, result.exit_status(check=True)) == (1, 2, 0)
    assert any("sweep was left out" in each for each in result.warnings)
    assert podfit.simulate(saved(folder, "s", **keys, expect={"waiting": 0})).exit_status(check=True) == 1
