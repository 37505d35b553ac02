"""The bar charts of each question."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from podfit.encoding.model import workload_name
from podfit.encoding.spec import PODS
from podfit.output.text import amount, counted, number
from podfit.plots.canvas import (
    BLUE,
    BROWN,
    FAINT,
    GREEN,
    GREY,
    MOST_ROWS,
    ORANGE,
    PALETTE,
    PINK,
    PURPLE,
    RED,
    SKY,
    TEAL,
    YELLOW,
    Canvas,
    NothingToShow,
    and_others,
    colours_for,
    first_of,
    rounded,
)

if TYPE_CHECKING:
    from podfit.questions.consolidate import Consolidation
    from podfit.questions.drain import Drain
    from podfit.questions.explain import Explanation
    from podfit.questions.fragmentation import Fragmentation
    from podfit.questions.headroom import Headroom
    from podfit.questions.inspect import Inspection
    from podfit.questions.largest_gang import LargestGang
    from podfit.questions.make_room import Disruption
    from podfit.questions.place import Plan
    from podfit.questions.size_answer import Sized

_MOST_BARS = 20
_REASONS = {
    "no_room": ("no room left", ORANGE),
    "fits_no_node": ("fits no node, even empty", RED),
    "blocked_by_rule": ("room, but a rule forbids it", PURPLE),
    "gang": ("its gang cannot start", BLUE),
    "waiting": ("waits for an earlier pod", TEAL),
    "gated": ("has a scheduling gate", YELLOW),
    "refused": ("refused by the API server", BROWN),
    "not_tried": ("the search ended first", GREY),
    "queued": ("waits for its turn", SKY),
}
_CAUSES = {
    "usable": ("usable", GREEN),
    "closed": ("node takes no pods", GREY),
    "part_used": ("device is part used", YELLOW),
    "scattered": ("too few on one node", ORANGE),
    "cpu": ("node lacks CPU", RED),
    "memory": ("node lacks memory", PURPLE),
    "pods": ("node lacks pod slots", BROWN),
    "topology": ("too few in one domain", PINK),
}


def tally(
    canvas: Canvas, pairs: Iterable[tuple[str, str]], words: Mapping[str, tuple[str, str]] = _REASONS
) -> tuple[int, int]:
    """Counts (bar, layer) pairs; `words` has each layer's label and colour. Returns the bars shown, and of how many."""
    counts, totals = Counter(pairs), Counter[str]()
    for (name, _), count in counts.items():
        totals[name] += count
    names = [name for name, _ in totals.most_common(_MOST_BARS)]
    kinds = dict(words) | {kind: (kind, GREY) for _, kind in counts if kind not in words}
    layers = {label: [counts[name, kind] for name in names] for kind, (label, _) in kinds.items()}
    canvas.bars(names, layers, dict(kinds.values()))
    return len(names), len(totals)


def why(canvas: Canvas, result: Plan | Sized | Disruption) -> None:
    """The pods that are left without a node, by workload and by reason."""
    left, snapshot = result.tables["unplaced"].columns, result.prepared.snapshot
    if not left["pod"]:
        raise NothingToShow("No pod is left out.")
    templates = {pod.name: pod.template for pod in (*snapshot.pods, *(each.pod for each in snapshot.refused))}
    shown = tally(canvas, zip((workload_name(templates[pod]) for pod in left["pod"]), left["reason"], strict=True))
    canvas.label(f"Why pods are left out{first_of(*shown, 'workloads')}", "pods")


def tiers(canvas: Canvas, result: Plan) -> None:
    """How much of each priority is admitted, and how much is proved out of reach once those above are served."""
    columns = {name: values[:_MOST_BARS] for name, values in result.tables["tiers"].columns.items()}
    value, bound, wanted = (np.array(columns[name], float) for name in ("value", "bound", "wanted"))
    bound = np.fmin(bound, wanted)
    if not wanted.any():
        raise NothingToShow("Nothing is wanted.")
    colours = {"placed": BLUE, "undecided": YELLOW, "proved not to fit": RED}
    shares = np.array([value, bound - value, wanted - bound]) / np.where(wanted, wanted, 1)
    notes = [
        f"{amount(result.maximize, a)} of {amount(result.maximize, b)}" for a, b in zip(value, wanted, strict=True)
    ]
    names = [f"priority {each:,}" for each in columns["priority"]]
    canvas.bars(names, dict(zip(colours, shares, strict=True)), colours, notes=notes)
    canvas.ax.set_xticks([0, 0.25, 0.5, 0.75, 1])
    canvas.share_ticks(canvas.ax.xaxis)
    title = f"Admitted against the bound{first_of(len(names), len(result.tables['tiers']), 'tiers')}"
    canvas.label(title, f"share of the {result.maximize} wanted")


def demand(canvas: Canvas, result: Inspection) -> None:
    """All requests against all nodes together. Pods may fail to fit well below the line, but cannot fit beyond it."""
    names = [name for name in result.requests | result.bound_requests if result.allocatable.get(name)]
    if not names:
        raise NothingToShow("No node offers what the pods request.")
    layers = {
        label: np.array([each.get(name, 0) / result.allocatable[name] for name in names])
        for label, each in (("running", result.bound_requests), ("pending", result.requests))
    }
    total = layers["running"] + layers["pending"]
    labels = [f"{name} ({amount(name, result.allocatable[name])})" for name in names]
    canvas.bars(labels, layers, {"running": GREY, "pending": BLUE}, notes=[f"{each:.0%}" for each in total])
    canvas.ax.axvline(1, color=RED, linewidth=1)
    for note in canvas.ax.texts:
        note.set_bbox({"facecolor": canvas.ax.get_facecolor(), "linewidth": 0, "pad": 1})
    canvas.ax.set_xlim(0, max(total.max(), 1) * 1.12)
    canvas.share_ticks(canvas.ax.xaxis)
    lacking = [name for name, asked in result.requests.items() if asked and name not in names]
    across = f"; no node has {', '.join(lacking)}" * bool(lacking)
    canvas.label("Requests against capacity", f"share of what the nodes can allocate{across}")


def inventory(canvas: Canvas, result: Inspection) -> None:
    """The workloads with most pods."""
    rows = sorted(result.tables["workloads"].rows(), key=lambda row: -row["bound"] - row["pending"])
    if not (top := rows[:_MOST_BARS]):
        raise NothingToShow("There are no pods.")
    layers = {"running": [row["bound"] for row in top], "pending": [row["pending"] for row in top]}
    canvas.bars([row["workload"] for row in top], layers, {"running": GREY, "pending": BLUE})
    canvas.label(f"Pods by workload{first_of(len(top), len(rows), 'workloads')}", PODS)


def scores(canvas: Canvas, result: Explanation) -> None:
    """Each plugin's weighted score on the nodes that pass. kube-scheduler takes the highest total."""
    alike = defaultdict(list)
    for row in result.tables["nodes"].rows()[: result.feasible]:
        alike[tuple(row["scores"].values()) if result.feasible > _MOST_BARS else row["node"]].append(row)
    if not (groups := list(alike.values())[:_MOST_BARS]):
        raise NothingToShow("No node passes.")
    top, names = [each[0] for each in groups], [and_others(each[0]["node"], len(each)) for each in groups]
    layers = {plugin: np.array([row["scores"][plugin] for row in top]) for plugin in top[0]["scores"]}
    equal = {plugin: values for plugin, values in layers.items() if len(top) > 1 and not np.ptp(values)}
    deciding = {plugin: values for plugin, values in layers.items() if plugin not in equal}
    layers = {"the same on all of these": sum(equal.values(), np.zeros(len(top)))} | deciding
    canvas.bars(names, layers, dict.fromkeys(layers, GREY) | colours_for(list(deciding)))
    shown = first_of(sum(map(len, groups)), result.feasible, "that pass")
    canvas.label(f"Best nodes for the pod{shown}", f"score for {result.pod}")


def refusals(canvas: Canvas, result: Explanation) -> None:
    """Why nodes refuse the pod, in kube-scheduler's words. One node can have several reasons."""
    reasons = Counter(reason for each in result.tables["nodes"].columns["reasons"] for reason in each)
    if not (top := dict(reasons.most_common(_MOST_BARS))):
        raise NothingToShow("No node refuses the pod.")
    canvas.bars([each.removeprefix("node(s) ") for each in top], {"": list(top.values())}, {"": ORANGE}, longest=60)
    nodes = len(result.tables["nodes"])
    canvas.label(
        f"Refused by {nodes - result.feasible:,} of {counted(nodes, 'node')}", f"nodes that refuse {result.pod}"
    )


def cost(canvas: Canvas, result: Sized) -> None:
    """What the added nodes cost, in the catalog's unit. No fleet that places as many pods costs less than the bound."""
    if not result.cost and not result.kube_cost:
        raise NothingToShow("Nothing is added.")
    fleet, prices = result.tables["fleet"].rows(), result.prices
    names = ["proved lower bound", "this fleet", *["for kube-scheduler"] * (result.kube_cost is not None)]
    layers: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3), {"": np.array([result.bound or 0, 0, 0])})
    for at, row in enumerate(fleet):
        name = row["type"] if at < len(PALETTE) - 1 else "other types"
        layers[name] += [0, row["cost"], (row["kube_nodes"] or 0) * prices[row["type"]]]
    counts = [sum(row[column] or 0 for row in fleet) for column in ("nodes", "kube_nodes")]
    notes = ["none" if result.bound is None else number(result.bound)]
    for paid, count in zip((result.cost, result.kube_cost or 0), counts, strict=True):
        notes.append(f"{number(paid)} ({counted(count, 'node')})")
    colours = {"": GREY} | colours_for(list(layers)[1:])
    canvas.bars(names, {name: each[: len(names)] for name, each in layers.items()}, colours, notes=notes[: len(names)])
    canvas.label("Cost against the bound", "cost of the added nodes")


def _against_bound(canvas: Canvas, values: Mapping[str, float | None], bound: float | None) -> None:
    known = {name: value for name, value in {**values, "proved upper bound": bound}.items() if value is not None}
    canvas.bars(list(known), {"": list(known.values())}, {"": BLUE}, notes=list(map(number, known.values())))
    if bound is not None:
        canvas.ax.patches[-1].set_facecolor(GREY)


def saving(canvas: Canvas, result: Consolidation) -> None:
    """What the plan saves, and the most that any plan could."""
    if result.bound == 0:
        raise NothingToShow("No node can go.")
    _against_bound(canvas, {"this plan": result.saving}, result.bound)
    in_nodes = result.figures()["unit"] == "nodes"
    canvas.label("Saving against the bound", "nodes" if in_nodes else "saving, in the unit of the prices")


def copies(canvas: Canvas, result: Headroom) -> None:
    """The copies that kube-scheduler would place, those that the best plan places, and the most that could fit."""
    if result.bound == 0:
        raise NothingToShow("There is no room for a copy.")
    _against_bound(canvas, {"kube-scheduler": result.kube_copies, "best plan": result.copies}, result.bound)
    canvas.label("Copies against the bound", "copies")


def room_by_node(canvas: Canvas, result: Headroom) -> None:
    """How many of the copies' pods each node takes, and what keeps the next one off it."""
    if not (rows := result.tables["nodes"].rows()):
        raise NothingToShow("There are no nodes.")
    limits = [row["limited_by"] or "nothing" for row in rows]
    colours = colours_for([name for name, _ in Counter(limits).most_common()])
    if len(rows) <= MOST_ROWS and result.copies:
        layers = {name: [row["pods"] * (row["limited_by"] == name) for row in rows] for name in colours}
        layers["nothing"] = [row["pods"] * (not row["limited_by"]) for row in rows]
        notes = [f"{row['pods']:,}" if row["pods"] else f"0 ({limit})" for row, limit in zip(rows, limits, strict=True)]
        canvas.bars(
            [row["node"] for row in rows], layers, {"nothing": GREY} | colours, notes=notes, legend="limited by"
        )
        canvas.label("Room on each node", "pods of copies")
        return
    pods = np.array([row["pods"] for row in rows])
    step = int(pods.max()) // _MOST_BARS + 1
    least = np.maximum((pods - 1) // step * step + 1, 0).tolist()
    starts, counts = sorted(set(least)), Counter(zip(least, limits, strict=True))
    names = [f"{each:,} to {each + step - 1:,} pods" if each and step > 1 else counted(each, "pod") for each in starts]
    layers = {limit: [counts[each, limit] for each in starts] for limit in colours}
    canvas.bars(names, layers, colours, legend="limited by")
    canvas.label("Nodes by the room that they have", "nodes")


def cases(canvas: Canvas, result: Drain) -> None:
    """The worst loss comes first. Yellow pods have room, but kube-scheduler would not find it by itself."""
    rows = result.tables["cases"].rows()
    if not any(row["displaced"] or row["lost"] for row in rows):
        raise NothingToShow("No pod is displaced.")
    top = rows[:_MOST_BARS]
    left_out = Counter(result.tables["stranded"].columns["case"])
    displaced, left = np.array([[row["displaced"] or 0, left_out[row["case"]]] for row in top]).T
    kube = np.array([row["kube_scheduler"]["placed"] for row in top], float)
    both, proved = np.fmin(kube, displaced - left), np.array([row["room"] is False for row in top])
    layers = {
        "finds a node": (both, GREEN),
        "finds one only by the plan": (displaced - left - both, YELLOW),
        "stranded": (left * proved, RED),
        "undecided": (left * ~proved, GREY),
    }
    notes = [
        {True: "has room", False: f"strands {left_out[row['case']]:,}", None: "unknown"}[row["room"]]
        + f"; loses {len(row['lost']):,} ownerless" * bool(row["lost"])
        for row in top
    ]
    colours = {name: colour for name, (_, colour) in layers.items()}
    canvas.bars([row["case"] for row in top], {name: each for name, (each, _) in layers.items()}, colours, notes=notes)
    canvas.label(f"What each loss displaces{first_of(len(top), len(rows), 'cases, the worst')}", "displaced pods")


def domains(canvas: Canvas, result: LargestGang, level: str = "") -> None:
    """The largest gang that could start now inside each domain."""
    rows = result.tables["domains"].rows()
    level = level or rows[0]["level"]
    if not (rows := [row for row in rows if row["level"] == level]):
        raise NothingToShow(f"The levels are {', '.join(result.tables['levels'].columns['level'])}.")
    top = rows[:_MOST_BARS]
    layers = {
        "can start": [row["workers"] for row in top],
        "not ruled out": [row["bound"] - row["workers"] for row in top],
    }
    notes = [f"{row['workers']:,} ({row['limited_by']})" for row in top]
    canvas.bars([row["domain"] for row in top], layers, {"can start": BLUE, "not ruled out": FAINT}, notes=notes)
    title = f"Largest gang in each domain{first_of(len(top), len(rows), 'domains')}"
    canvas.label(title, f"workers in one {level}, and what stops more")


def fragments(canvas: Canvas, result: Fragmentation) -> None:
    """Each bar is all the free GPUs: those that requests of that size could use, and what strands the rest."""
    if result.free is None:
        raise NothingToShow("The search ended before the pending pods were placed.")
    if not result.free:
        raise NothingToShow("No GPU is free.")
    columns = {name: values[:MOST_ROWS] for name, values in result.tables["sizes"].columns.items()}
    names = [
        counted(gpus, "GPU") + f" in {pods:,} pods" * (pods > 1)
        for gpus, pods in zip(columns["gpus"], columns["pod_count"], strict=True)
    ]
    layers = {label: columns[cause] for cause, (label, _) in _CAUSES.items()}
    canvas.bars(names, layers, dict(_CAUSES.values()), notes=[f"{rounded(each)} usable" for each in columns["usable"]])
    canvas.label("Free GPUs by size of request", "GPUs")
