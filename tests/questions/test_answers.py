"""What all answers share: their keys, their caveats, what `--check` asks for, and their arguments."""

import json
import pickle
import pydoc
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import podfit
from podfit.claims import Claims, Scope
from podfit.cli import commands
from podfit.encoding.caveats import caveat
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.moves.helpers import running
from tests.questions.asking import CATALOG, QUESTIONS, SEARCHES, WORKER

COMMON_KEYS = {
    "verdict",
    "conclusion",
    "value",
    "bound",
    "status",
    "kube_scheduler",
    "caveats",
    "defaults",
    "seconds",
    "warnings",
}
DEVICE_CLAIM = {"resourceClaims": [{"name": "gpu"}]}
NODES = build.nodes("n", 3, gpu=1)
SMALL_THEN_LARGE = [build.deployment("small", 2, cpu=1), build.deployment("large", 1, cpu=4)]
"""On two nodes of 4 CPUs kube-scheduler spreads the small pods, and so strands the large one."""

every_question = pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
every_search = pytest.mark.parametrize("ask", SEARCHES.values(), ids=SEARCHES)


def roomy(**fields):
    """A cluster of which every question is a yes. `fields` are those of the pending pods of `web`."""
    return podfit.load(NODES, running("db", ["n-0"], 1), build.deployment("web", 1, cpu=1, **fields))


@every_question
def test_every_key_is_an_attribute_that_help_describes(ask):
    answer = ask(roomy())
    keys = answer.to_dict()
    assert answer.proved_yes
    assert keys.keys() >= COMMON_KEYS
    manual = pydoc.render_doc(answer, renderer=pydoc.plaintext)
    for key, value in keys.items():
        attribute = getattr(answer, key)
        if isinstance(attribute, pl.DataFrame):
            assert len(attribute) == len(value)
            assert all(f"`{column}`" in getattr(type(answer), key).__doc__ for column in attribute.columns), key
        else:
            assert attribute == value
        assert f"|  {key}\n |      " in manual, key


@every_question
def test_an_answer_can_be_pickled(ask):
    answer = ask(roomy(spread=build.spread("web", HOST)))
    assert pickle.loads(pickle.dumps(answer)).to_dict() == answer.to_dict()


@every_search
def test_a_deterministic_answer_has_the_same_bytes_with_its_seconds(ask):
    first, second = (json.dumps(ask(roomy(), deterministic=True).to_dict()) for _ in range(2))
    assert first == second


def test_a_numpy_scalar_becomes_a_plain_figure():
    answer = podfit.place(roomy())
    answer.seconds = np.float64(0.5)
    assert type(answer.to_dict()["seconds"]) is float


@every_question
def test_a_caveat_on_a_pending_pod_forbids_every_yes_until_it_is_assumed(ask):
    cluster = roomy(**DEVICE_CLAIM)
    doubtful = ask(cluster)
    assert doubtful.caveats.select("id", "hides", "assumed").rows() == [("resource-claims", "rule", False)]
    assert [doubtful.to_dict().get(key) for key in ("conclusion", "fits", "survives", "room")] == [None] * 4
    assert doubtful.status != "optimal"
    assert doubtful.verdict.startswith("Unknown: ")
    assert "--assume resource-claims" in doubtful.verdict
    assert not any("Resource claims" in each for each in doubtful.warnings)
    for shown in (doubtful.describe(warnings=False), doubtful._repr_html_()):
        assert "Caveat (resource-claims, may hide a rule)" in shown

    accepted = ask(cluster, assume="resource-claims")
    assert accepted.proved_yes
    assert accepted.caveats["assumed"].to_list() == [True]
    assert accepted.verdict.endswith("Assumed not to matter: resource-claims.")


def test_a_hidden_rule_leaves_a_no_and_its_bound():
    plan = podfit.place([build.node("n"), build.deployment("web", 2, cpu=3, **DEVICE_CLAIM)])
    assert (plan.conclusion, plan.fits, plan.value, plan.bound) == (False, False, 1, 1)


@pytest.mark.parametrize("name", ["place", "size", "headroom", "make-room", "explain"])
def test_hidden_capacity_forbids_a_no_and_every_bound(name):
    share = build.deployment("web", 1, cpu=1, annotations={"gpu-memory": "4000"})
    cluster = podfit.load(build.node("n", cpu="500m", gpu=1), share)
    doubtful = QUESTIONS[name](cluster)
    assert doubtful.caveats.select("id", "hides").rows() == [("gpu-memory-unknown", "capacity")]
    assert (doubtful.conclusion, doubtful.bound, doubtful.to_dict().get("fits")) == (None, None, None)
    assert doubtful.status != "optimal"
    assert doubtful.verdict.startswith("Unknown: ")
    assert not any(words in doubtful.describe() for words in ("does better", "nothing cheaper", "Does not fit"))
    assert QUESTIONS[name](cluster, assume=["gpu-memory-unknown"]).conclusion is False


def test_hidden_capacity_reaches_the_tiers_and_the_fixes():
    nodes = [build.node("n", gpu=1), build.node("m", cpu=1, gpu=1)]
    nodes[0]["metadata"]["labels"]["nvidia.com/gpu.memory"] = "16000"
    cluster = podfit.load(nodes, build.deployment("web", 2, cpu=3, annotations={"gpu-memory": "4000"}))
    doubtful = podfit.place(cluster, deterministic=True)
    accepted = podfit.place(cluster, deterministic=True, assume="gpu-memory-unknown")
    assert (doubtful.tiers["bound"].to_list(), accepted.tiers["bound"].to_list()) == ([None], [1])
    assert (doubtful.fixes["least"].any(), accepted.fixes["least"].any()) == (False, True)


@pytest.mark.parametrize(
    ("caveat_id", "yes", "no", "bound"),
    [("operator-pods", None, False, 7), ("claim-missing", None, False, 7), ("gpu-memory-unknown", True, None, None)],
)
def test_what_each_kind_of_caveat_forbids(caveat_id, yes, no, bound):
    scopes = [Scope(replace(roomy().snapshot, caveats=(caveat(caveat_id, "x"),)))]
    claims = Claims(scopes, ())
    assert (claims.proved(True), claims.proved(False), claims.proved(None), claims.bound(7)) == (yes, no, None, bound)
    assumed = Claims(scopes, [caveat_id])
    assert (assumed.proved(True), assumed.proved(False), assumed.bound(7)) == (True, False, 7)


def test_a_caveat_on_a_running_pod_counts_only_where_that_pod_needs_a_node():
    cluster = podfit.load(NODES, running("train", ["n-0"], 1, **DEVICE_CLAIM), build.deployment("web", 1, cpu=1))
    for name in ("place", "size", "headroom", "inspect", "explain", "make-room by evicting"):
        answer = QUESTIONS[name](cluster)
        assert (answer.proved_yes, len(answer.caveats)) == (True, 0), name
    cases = podfit.drain(cluster, each=HOST).cases.select("case", "survives", "room").sort("case")
    assert cases.rows() == [("n-0", None, None), ("n-1", True, True), ("n-2", True, True)]
    assert podfit.explain(cluster, "train-0").conclusion is None
    assert podfit.size(cluster, CATALOG, survive="node", deterministic=True).survives is None


def test_a_pod_whose_rules_are_unknown_stays_and_forbids_the_bound_but_not_the_saving():
    cluster = podfit.load(NODES, running("train", ["n-0", "n-1"], 1, **DEVICE_CLAIM), running("web", ["n-2"], 1))
    careful = podfit.consolidate(cluster, deterministic=True)
    assert (careful.removable, careful.proved_yes) == (["n-2"], True)
    assert (careful.bound, careful.moves_bound, careful.status) == (None, None, "feasible")
    assert careful.caveats.select("id", "hides").rows() == [("resource-claims", "capacity")]
    assert "No plan saves" not in careful.describe()
    bold = podfit.consolidate(cluster, deterministic=True, assume="resource-claims")
    assert (bold.saving, bold.bound, bold.status, bold.proved_yes) == (2, 2, "optimal", True)


def test_a_pod_that_stays_for_its_caveat_forbids_does_not_fit():
    cluster = podfit.load(NODES[:2], running("train", ["n-0", "n-1"], 1, **DEVICE_CLAIM), build.pod("large", cpu=4))
    careful = podfit.make_room(cluster, deterministic=True)
    assert (careful.fits, careful.bound, len(careful.moves)) == (None, None, 0)
    assert "--assume resource-claims" in careful.verdict
    assert podfit.make_room(cluster, deterministic=True, assume="resource-claims").fits is True


def test_input_with_no_workload_is_no_yes():
    plan = podfit.place(NODES)
    assert (plan.conclusion, plan.caveats["id"].to_list()) == (None, ["no-workloads"])
    assert podfit.headroom(NODES, WORKER).proved_yes


def test_denied_budgets_forbid_only_a_plan_that_evicts():
    def dump(hosts):
        return build.as_list([*NODES[:2], *running("web", hosts, 1)]) | {
            "podfit/unread": ["poddisruptionbudgets.policy"]
        }

    moving = podfit.consolidate(dump(["n-0", "n-1"]), deterministic=True)
    assert (moving.saving, moving.conclusion, moving.caveats["id"].to_list()) == (1, None, ["budgets-unlisted"])
    assert podfit.consolidate(dump(["n-0", "n-0"]), deterministic=True).proved_yes


def test_a_pod_whose_disk_is_not_in_the_dump_is_not_moved():
    nodes = [build.node("a", zone="x"), build.node("b", zone="y")]
    result = podfit.consolidate(
        [*nodes, *running("db", "a", 1, claims=["one"]), *running("log", "b", 1, claims=["two"])]
    )
    assert (result.removable, result.conclusion) == ([], None)
    assert podfit.drain(result.cluster, each=ZONE).survives is None


def test_place_says_first_that_the_scheduler_would_strand_a_pod():
    cluster = podfit.load(NODES[:2], SMALL_THEN_LARGE)
    plan = podfit.place(cluster)
    assert (plan.fits, plan.conclusion, plan.kube_scheduler) == (True, False, {"placed": 2})
    assert plan.verdict.startswith("Does not fit under kube-scheduler: it places 2 of 3")
    assert podfit.place(cluster, policy="optimal").proved_yes


def test_size_is_no_yes_for_a_fleet_that_the_scheduler_cannot_fill():
    sized = podfit.size(SMALL_THEN_LARGE, CATALOG, kube=False, deterministic=True)
    assert (sized.cost, sized.fits, sized.conclusion, sized.policy) == (2, True, None, "optimal")
    assert "kube-scheduler would place only 2 of those 3 pods" in str(sized)
    assert podfit.size(SMALL_THEN_LARGE, CATALOG, kube=False, policy="optimal", deterministic=True).proved_yes


def test_headroom_goes_by_the_schedulers_count():
    result = podfit.headroom(NODES[:2], SMALL_THEN_LARGE)
    assert (result.copies, result.kube_scheduler, result.conclusion) == (1, {"copies": 0}, False)
    assert result.verdict.startswith("No room for a copy of 3 pods under kube-scheduler. The best plan found holds 1")


@pytest.mark.parametrize("others", [[], [build.daemon_set("agent", cpu=1)], [build.deployment("web", 1, cpu=1)]])
def test_manifests_that_cannot_run_before_a_loss_are_not_tested(others):
    result = podfit.drain([*NODES, *others, build.deployment("huge", 3, cpu=64)], each=HOST)
    assert (result.survives, result.room, set(result.cases["survives"])) == (None, None, {None})
    assert "no node for 3 pending pods" in result.verdict


@pytest.mark.parametrize("node", ["n-0", "n-1"])
def test_a_dump_with_a_stuck_pod_still_gets_a_definite_drain(node):
    result = podfit.drain([*NODES, *running("web", ["n-0"], 1), build.pod("stuck", cpu=64)], node)
    assert result.survives is True
    assert "no node for 1 pending pod" in result.verdict


@pytest.mark.parametrize(("members", "least", "starts"), [(3, 3, True), (4, 4, False), (4, 3, True)])
def test_explain_tries_the_whole_gang(members, least, starts):
    result = podfit.explain([*NODES, *build.gang("job", members, least, gpu=1)], "job-0")
    assert (result.feasible, result.conclusion) == (3, starts)
    assert ("its gang cannot start" in result.verdict) is not starts


def test_an_unknown_id_is_refused_with_a_suggestion():
    with pytest.raises(podfit.InputError, match="no caveat 'resource-claim'; did you mean 'resource-claims'"):
        podfit.place(roomy(), assume=["resource-claim"])


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 1), (["--assume", "no-workloads"], 1), (["--assume", "no-workloads", "--assume", "resource-claims"], 0)],
)
def test_the_command_line_assumes(options, status):
    text = json.dumps(build.as_list([*NODES, build.pod("train", **DEVICE_CLAIM)]))
    assert CliRunner().invoke(commands, ["place", "-", "--check", *options], input=text).exit_code == status


@every_question
def test_a_path_stands_for_a_cluster(ask, tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(build.as_list([*NODES, build.deployment("web", 1, cpu=1)])))
    assert ask(path).verdict == ask(str(path)).verdict == ask(podfit.load(path)).verdict


@every_search
@pytest.mark.parametrize("limit", [np.float32(2), timedelta(seconds=2), np.timedelta64(2000, "ms")])
def test_numpy_numbers_and_timedeltas_are_plain_arguments(ask, limit):
    plain = ask(roomy(), time_limit=2, seed=3, deterministic=True)
    assert ask(roomy(), time_limit=limit, seed=np.uint8(3), deterministic=np.True_).to_dict() == plain.to_dict()


def test_arrays_and_columns_are_lists():
    assert podfit.drain(roomy(), np.array(["n-0", "node/n-1"])).cases["removed"].to_list() == [["n-0", "n-1"]]
    assert podfit.drain(roomy(), pl.Series(["n-0"])).survives
    sized = podfit.size(SMALL_THEN_LARGE, CATALOG, zones=np.array(["a", "b"]), max_utilisation=np.float32(0.5))
    assert set(sized.nodes["zone"]) <= {"a", "b"}
    assert sized.cost == 3.5


@pytest.mark.parametrize(
    "options",
    [{"time_limit": each} for each in (0, timedelta(0), True, "soon", np.nan, np.timedelta64("NaT"))]
    + [{"seed": each} for each in (-1, 1.5, True)]
    + [{"assume": 3}, {"policy": "best"}],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    (name,) = options
    with pytest.raises(podfit.InputError, match=f"^{name.replace('_', ' ')}: "):
        podfit.place(roomy(), **options)


def test_a_no_names_the_caveats_that_stand_against_what_it_offers_instead():
    workloads = [build.deployment("small", 2, cpu=1, **DEVICE_CLAIM), build.deployment("huge", 1, cpu=400)]
    sized = podfit.size(podfit.load(build.nodes("n", 2), workloads), CATALOG)
    assert sized.conclusion is False
    assert sized.verdict.endswith("modelled or supplied: resource-claims.")


def test_headroom_gives_no_exact_count_while_capacity_may_be_hidden():
    worker = build.pod("w", cpu=4, tolerations=[{"key": "sla", "operator": "Gt", "value": "1"}])
    assert podfit.headroom(NODES, worker).verdict.startswith("Room for at least 3 more copies")
