"""The pictures are read back from their axes."""

import re
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import podfit
from podfit.plots.packing import stranded
from podfit.questions import registry
from tests import builders as b
from tests.plots.results import MATH, QUESTIONS, SEARCH, answer, awkward, batch
from tests.simulation import test_federation as karmada

CHARTS = {name: question.plots for name, question in registry.QUESTIONS.items() if question.plots}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def drawn(result, name=None, **options):
    return result.plot(name, ax=Figure((8.5, 4), layout="constrained").add_subplot(), **options)


def legend(ax):
    box = ax.get_legend()
    return dict(zip((each.get_text() for each in box.get_texts()), box.legend_handles, strict=True))


def bars(ax):
    """{(row's name, legend entry): lengths from left to right}."""
    names, layers = [each.get_text() for each in ax.get_yticklabels()], legend(ax) if ax.get_legend() else {}
    label = {patch.get_facecolor(): name for name, patch in layers.items()}
    found = defaultdict(list)
    for patch in sorted(ax.patches, key=lambda each: each.get_x()):
        if patch.get_width() and (layer := label.get(patch.get_facecolor())) != "free":
            found[names[round(patch.get_center()[1])], layer].append(round(patch.get_width(), 6))
    return dict(found)


def test_waits_are_drawn_by_size_and_side_by_side(tmp_path):
    jobs = [{"job": f"j{n}", "gpu": 16 if n == 1 else 4, "arrival": n, "duration": 7200 + n} for n in range(6)]
    nodes = {"name": "n", "count": 2, "gpu": 8}
    runs = [podfit.simulate(podfit.load(jobs, nodes=nodes), queue=queue) for queue in ("backfill", "strict")]
    legend = runs[0].plot("waits").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["3-4 GPUs", "9-16 GPUs", "all jobs"]
    ax = runs[0].plot("policies", runs=runs)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["kube, backfill", "kube, strict"]
    hours = [wait / 3600 for run in runs for wait in (run.median_wait, run.p95_wait, run.max_wait)]
    assert (ax.get_xlabel(), [bar.get_width() for bar in ax.patches]) == ("wait, in hours", pytest.approx(hours))
    scenario = {"question": "simulate", "nodes": nodes, "pods": jobs, "sweep": {"queue": ["backfill", "strict"]}}
    batch = podfit.run(scenario, out=tmp_path, jobs=1)
    assert [bar.get_width() for bar in batch.plot("policies").patches] == pytest.approx(hours)
    assert len(batch.plot("waits").lines) == 2


def test_every_question_is_tried_here():
    assert set(QUESTIONS) == set(CHARTS)


@pytest.mark.parametrize(("question", "name"), [(question, name) for question in CHARTS for name in CHARTS[question]])
def test_awkward_names_stay_text_and_inside_the_figure(question, name):
    figure = drawn(answer(question), name).figure
    figure.draw_without_rendering()
    texts = [each.get_text() for each in figure.findobj(Text)]
    assert any(texts)
    assert not [text for text in texts if "\x1b" in text or "$" in text.replace(r"\$", "")]
    box = figure.get_tightbbox()
    assert box.x0 > -0.05
    assert box.x1 < figure.get_figwidth() + 0.05


def test_a_brief_pod_shows_beside_a_long_one():
    rows = [{"name": "long", "duration": 1e6}, {"name": "brief", "arrival": 5e5, "duration": 1}]
    ax = drawn(podfit.simulate(podfit.load(b.node("n"), pods=rows)), "pods")
    (canvas := FigureCanvasAgg(ax.figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1].astype(int)
    x, y = ax.transData.transform((5e5 / 86_400, 1)).astype(int)
    red, _, blue, _ = pixels[y, x - 2 : x + 3].T
    assert (blue - red).max() > 30


def doubtful():
    """A column that is not understood may be a count of nodes, so there may be more room than podfit sees."""
    return podfit.load(awkward(), nodes={"name": "spare", "cpu": 1, "Anzahl": 50})


def texts_of(ax):
    return " | ".join(each.get_text() for each in ax.figure.findobj(Text))


@pytest.mark.parametrize("question", ["place", "size", "headroom", "largest-gang", "consolidate"])
def test_no_plot_shows_a_bound_that_the_answer_withholds_and_each_names_the_caveats(question):
    result = QUESTIONS[question](doubtful())
    assert result.bound is None
    for name in result.plots:
        shown = texts_of(drawn(result, name))
        assert "Subject to caveats: " in shown
        assert not re.search("proved (lower|upper|not)|against the bound|Largest gang in|best plan \\|", shown)


def test_a_loss_that_only_a_plan_has_room_for_is_not_shown_as_survived():
    small, large = b.replica_set("small", 2, cpu=2), b.replica_set("large", 1, cpu=4)
    pods = [
        *b.owned_by(small, b.pods("small", 2, 2, node="big")),
        *b.owned_by(large, b.pods("large", 1, 4, node="big")),
    ]
    ax = drawn(podfit.drain([b.node("big", 8), b.nodes("n", 2), small, large, pods], "big", **SEARCH))
    assert bars(ax) == {("big", "finds a node"): [2], ("big", "finds one only by the plan"): [1]}
    assert re.search(r"fails \d+ of \d+ trials", texts_of(ax))


SPARSE = {"nothing": [], "node": [b.node("a", gpu=1, zone="z")], "pod": [b.pod("a", 1)]}
NEED_A_NODE = ("drain", "upgrade", "largest-gang", "fragmentation", "run")


@pytest.mark.parametrize(
    ("question", "held"),
    [(question, held) for question in QUESTIONS for held in SPARSE if held == "node" or question not in NEED_A_NODE],
)
def test_a_nearly_empty_cluster_gives_a_picture_or_a_sentence(question, held):
    result = QUESTIONS[question](podfit.load(SPARSE[held]))
    for name in result.plots:
        ax = drawn(result, name)
        assert ax.get_title("left") if ax.axison else ax.texts[0].get_text().endswith(".")


def test_packing_shows_each_workload_s_share_of_each_node():
    cluster = podfit.load(b.node("n", 8, "16Gi"), b.pod("old", 2, "2Gi", node="n"), b.pods("web", 2, 2, "1Gi"))
    assert bars(drawn(podfit.place(cluster))) == {
        ("n", "already running"): [0.25, 0.125],
        ("n", "default/web"): [0.5, 0.125],
    }


def test_many_nodes_are_drawn_in_bands_that_keep_the_total():
    cluster = podfit.load(nodes={"name": "n", "count": 5000, "cpu": 4}, pods={"name": "p", "replicas": 3000, "cpu": 3})
    ax = drawn(podfit.place(cluster, policy="kube"), resources=np.array(["cpu"]))
    own = [each for each in ax.patches if each.get_facecolor() == legend(ax)["default/p"].get_facecolor()]
    assert len(ax.patches) <= 200
    assert sum(each.get_width() * each.get_height() for each in own) == pytest.approx(3000 * 3 / 4)


def test_memory_is_stranded_on_a_node_without_cpu():
    cluster = podfit.load(b.nodes("n", 2), b.pod("big", 4, "2Gi", node="n-0"))
    found = bars(drawn(podfit.place(cluster), "utilisation"))
    assert (found["memory (16Gi)", "stranded"], found["memory (16Gi)", "free and usable"]) == ([6 / 16], [8 / 16])
    assert ("cpu (8)", "stranded") not in found


@pytest.mark.parametrize("seed", range(30))
def test_stranded_nodes_agree_with_trying_every_shape(seed):
    rng = np.random.default_rng(seed)
    free, shapes = rng.integers(0, 6, (20, 3)), rng.integers(0, 6, (rng.integers(8), 3))
    asking = [shape for shape in shapes if shape[0]]
    expected = [bool(asking) and not any((room >= shape).all() for shape in asking) for room in free]
    assert stranded(free, shapes, 0).tolist() == expected


def test_why_counts_pods_by_workload_and_reason():
    cluster = podfit.load(b.node("n"), b.pods("huge", 2, 9), b.pods("web", 7, 1))
    assert bars(drawn(podfit.place(cluster), "why")) == {
        ("default/web", "no room left"): [3],
        ("default/huge", "fits no node, even empty"): [2],
    }


def test_the_heat_map_is_the_feasibility_matrix():
    cluster = podfit.load(b.node("small", 2), b.node("large", 8), b.pod("big", 4), b.pods("web", 2, 1))
    for result in (podfit.matrices(cluster), podfit.place(cluster)):
        ax = drawn(result, "feasibility")
        assert [each.get_text() for each in ax.get_yticklabels()] == ["default/web-0 (+1)", "default/big"]
        assert ax.collections[0].get_array().tolist() == [[1, 1], [0, 1]]


def test_cost_is_split_by_type_beside_its_bound():
    catalog = [{"name": "large", "cpu": 8, "price": 3}, {"name": "small", "cpu": 2, "price": 1}]
    found = bars(drawn(podfit.size(podfit.load(b.pods("web", 5, 2)), catalog, **SEARCH)))
    assert found["proved lower bound", None] == [4]
    assert (found["perfectly packed", "large"], found["perfectly packed", "small"]) == ([3], [1])
    assert {name for name, _ in found} >= {"workloads as they are (proposed)", "steered by patches"}


def test_a_policy_with_no_fleet_keeps_its_row():
    catalog = [{"name": "m", "cpu": 2, "price": 1}]
    result = podfit.size(podfit.load(b.pods("web", 2, 2)), catalog, policy="optimal", kube=False, **SEARCH)
    assert [each.get_text() for each in drawn(result).texts[:3]] == ["not known", "not known", "2, 2 nodes"]


def test_a_type_costs_what_it_does_in_each_zone():
    catalog = [{"name": "m", "cpu": 2, "zone": zone, "price": price} for zone, price in (("a", 1), ("b", 3))]
    pods = [b.pod(zone, 2, nodeSelector={b.ZONE: zone}) for zone in "ab"]
    assert bars(drawn(podfit.size(podfit.load(pods), catalog, **SEARCH)))["perfectly packed", "m"] == [4]


def test_a_fleet_that_dwarfs_the_others_is_cut_short_and_keeps_its_figure():
    result = podfit.size(podfit.load(b.pods("web", 2, 2)), [{"name": "m", "cpu": 2, "price": 1}], **SEARCH)
    result.tables["policies"].columns["cost"] = (120.0, 2.0, 2.0)
    result.tables["fleet"].columns["kube_cost"] = (120.0,)
    ax = drawn(result)
    assert bars(ax)["workloads as they are (proposed)", "m"] == [3.2]
    assert ax.texts[0].get_text().startswith("120,")
    assert "not to scale" in ax.get_xlabel()


def test_a_moved_pod_is_drawn_where_it_was_and_where_it_goes():
    owner = b.replica_set("web", 3, cpu=1)
    pods = b.owned_by(owner, [b.pod(f"web-{at}", 1, node=on, labels={"app": "web"}) for at, on in enumerate("aab")])
    result = podfit.consolidate(podfit.load(b.node("a"), b.node("b"), owner, pods), **SEARCH)
    assert bars(drawn(result, resources="cpu")) == {
        ("a", "stays"): [0.5, 0.5],
        ("a", "moves"): [0.25],
        ("(goes) b", "moves"): [0.25],
    }


def test_a_gang_s_phases_have_their_times():
    jobs = [b.gang(name, 2, cpu=2, annotations={"podfit/duration": "50"}) for name in ("first", "second")]
    ax = drawn(podfit.simulate(podfit.load(b.node("n"), jobs)))
    spans = {
        name: [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in each.get_paths()]
        for name, patch in legend(ax).items()
        for each in ax.collections
        if tuple(each.get_facecolor()[0]) == patch.get_facecolor() and name != "Finished"
    }
    assert spans == {"Running": [(0, 50), (50, 100)], "PreScheduling": [(0, 50)]}


def test_a_brief_peak_of_the_queue_is_wide_enough_to_see():
    rows = [{"name": "burst", "replicas": 4, "cpu": 4, "duration": 1}, {"name": "late", "cpu": 1, "arrival": 10**6}]
    ax = drawn(podfit.simulate(podfit.load(b.node("n"), pods=rows)), "queue")
    points = ax.collections[-1].get_paths()[0].vertices
    assert np.ptp(points[points[:, 1] == 3, 0]) > ax.get_xlim()[1] / 1000


def test_bindings_show_replicas_by_cluster():
    cluster = podfit.load(karmada.THREE, karmada.policy(karmada.static(a=1, b=2)), karmada.web(9))
    found = bars(drawn(podfit.simulate(cluster), "bindings"))
    assert found == {("default/web-deployment", "a"): [3], ("default/web-deployment", "b"): [6]}


def test_a_sweep_has_a_curve_for_each_other_value_and_averages_seeds():
    rows = [
        {"fill": fill, "demand": demand, "seed": seed, "cost": demand * 10 * fill + seed}
        for fill in (1, 2)
        for demand in (3, 1, 2)
        for seed in (0, 2)
    ]
    result = batch(rows, ["fill", "demand", "seed"])
    ax = drawn(result)
    assert (ax.get_xlabel(), ax.get_ylabel(), list(legend(ax))) == ("demand", "cost (mean and range)", ["1", "2"])
    assert ax.lines[1].get_xydata().tolist() == [[1, 21], [2, 41], [3, 61]]
    assert len(drawn(result, x="fill").lines) == 3


def test_with_no_name_the_first_plot_that_has_something_is_drawn():
    assert (
        drawn(podfit.explain(podfit.load(b.node("n"), b.pod("big", 9)), "big")).get_title("left").startswith("Refused")
    )


@pytest.mark.parametrize(
    ("question", "name", "options", "words"),
    [
        ("place", "pakcing", {}, "It has: packing, why"),
        ("place", "why", {"x": 1}, "no option 'x'"),
        ("place", "packing", {"resources": "gpu"}, "There are: cpu"),
        ("run", "sweep", {"y": "price"}, "not one of"),
        ("run", "sweep", {"y": "verdict"}, "does not hold numbers"),
    ],
)
def test_a_mistake_is_named(question, name, options, words):
    with pytest.raises(podfit.InputError, match=words):
        drawn(answer(question), name, **options)


def test_the_caller_s_axes_keep_their_size_and_show_the_name_as_it_is():
    ax = drawn(answer("place"))
    assert tuple(ax.figure.get_size_inches()) == (8.5, 4)
    assert ax.get_yticklabels()[0].get_text().replace(r"\$", "$") == MATH


def test_matplotlib_is_loaded_only_to_draw():
    code = (
        "import sys, podfit; plan = podfit.place(podfit.load(nodes={'name': 'n', 'cpu': 1}));"
        "plan._repr_html_(); print(plan.plots[0], 'matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "packing False\n"
