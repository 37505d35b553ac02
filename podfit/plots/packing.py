"""Pictures of what is on each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, GPU, MEMORY, PODS
from podfit.output.text import amount, counted
from podfit.plots.canvas import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    MOST_ROWS,
    ORANGE,
    PALETTE,
    RED,
    SKY,
    Canvas,
    NothingToShow,
    bands,
    colours_for,
    literal,
)
from podfit.plots.protocols import ComparedAnswer, MovesAnswer, PackedAnswer
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem

_RUNNING = "already running"
_PLACED = "placed by the plan"
_SPOKEN = {CPU: "CPU", GPU: "GPUs", PODS: "pod slots"}
_MOST_BANDS = 100
_COLUMN_PITCH = 1.08
_LEAST_SHARE = 0.01
"""A workload with less of the plan than this gets no colour of its own."""


class _Gauges(NamedTuple):
    """One resource of every node, and who requests it."""

    title: str
    capacity: np.ndarray
    """(nodes,)."""
    layers: Mapping[str, np.ndarray]
    """Each is (nodes,)."""


def _column(prepared: Prepared, resource: str, layers: Mapping[str, Bindings], title: str = "") -> _Gauges:
    resources = prepared.encoding.resources
    capacity = resources.allocatable[:, resources.names.index(resource)].astype(float)
    demand = resources.column(resource).astype(float)
    loads = {name: np.bincount(each.node, demand[each.signature], len(capacity)) for name, each in layers.items()}
    return _Gauges(title or resource, capacity, loads)


def _as_list(names: str | Sequence[str]) -> list[str]:
    if isinstance(names, str):
        return [names] if names else []
    return list(names)


def _is_slots(resource: str) -> bool:
    """Whether it only limits a count on each node, and so matters only near that limit."""
    return resource == PODS or resource.startswith("attachable-volumes-")


def _resources(prepared: Prepared, pods: Bindings, chosen: str | Sequence[str] = ()) -> list[str]:
    """The resources that are chosen; or else CPU, memory and any other that matters, the most used first."""
    resources = prepared.encoding.resources
    if not len(prepared.encoding.nodes):
        raise NothingToShow("There are no nodes.")
    if names := _as_list(chosen):
        for unknown in set(names) - set(resources.names):
            raise InputError(f"plot: no pod requests {unknown!r}. There are: {', '.join(resources.names)}")
        return names
    used = pods.counts(len(resources.demand)).astype(float) @ resources.demand
    share = dict(zip(resources.names, used / np.maximum(resources.allocatable.sum(0, dtype=float), 1), strict=True))
    names = [name for name in share if name in (CPU, MEMORY, GPU) or share[name] > (0.5 if _is_slots(name) else 0)]
    return sorted(filter(prepared.encoding.is_shown, names), key=lambda name: -share[name])


def _draw(canvas: Canvas, names: Sequence[str], columns: Sequence[_Gauges], colours: Mapping[str, str]) -> str:
    """A row for each node that has any of the resources, and a gauge for each column. Returns the rows' label."""
    order = np.flatnonzero(np.any([each.capacity for each in columns], axis=0))
    if not len(order):
        raise NothingToShow("No node has that resource.")
    names = [names[each] for each in order.tolist()]
    ax = canvas.ax
    named = len(order) <= MOST_ROWS
    edges = bands(len(order), _MOST_BANDS)
    if not named:
        shares = [sum(each.layers.values()) / np.maximum(each.capacity, 1) for each in columns]
        keys = [*(-np.round(each, 2) for each in shares[::-1]), columns[0].capacity == 0]
        order = order[np.lexsort([key[order] for key in keys])]
    rows = (edges[:-1] + edges[1:] - 1) / 2
    height = np.diff(edges) * (0.78 if named else 1)
    drawn = set()
    for at, column in enumerate(columns):
        capacity = np.add.reduceat(column.capacity[order], edges[:-1])
        left = np.zeros(len(rows))
        ax.barh(rows, capacity > 0, height, at * _COLUMN_PITCH, color=FAINT, linewidth=0, antialiased=named)
        for name, load in column.layers.items():
            width = np.minimum(np.add.reduceat(load[order], edges[:-1]) / np.maximum(capacity, 1), 1 - left)
            if (some := (width > 0) & (capacity > 0)).any():
                starts = at * _COLUMN_PITCH + left[some]
                ax.barh(
                    rows[some], width[some], height[some], starts, color=colours[name], linewidth=0, antialiased=named
                )
                drawn.add(name)
            left += width
    canvas.rows(len(names), names if named else None)
    ax.set_xlim(0, (len(columns) - 1) * _COLUMN_PITCH + 1)
    titles = ["\n".join(literal(line, 72 // len(columns)) for line in each.title.split("\n")) for each in columns]
    ax.set_xticks(np.arange(len(columns)) * _COLUMN_PITCH + 0.5, titles)
    ax.tick_params(axis="x", length=0)
    ax.spines[["left", "bottom"]].set_visible(False)
    canvas.legend({name: colour for name, colour in colours.items() if name in drawn} | {"free": FAINT})
    return "" if named else f"{len(order):,} nodes, fullest first"


def _with_share(column: _Gauges) -> _Gauges:
    share = np.sum(list(column.layers.values())) / max(column.capacity.sum(), 1)
    return column._replace(title=f"{column.title}\n{share:.0%} requested")


def _by_workload(
    prepared: Prepared, plans: Sequence[Bindings], resource: str
) -> tuple[list[dict[str, Bindings]], dict[str, str]]:
    """Each plan's layers, and their colours. The workloads that take most of the resource get their own."""
    names, workload_of = prepared.workloads
    problem = Problem(prepared.problem.start, prepared.problem.queue, {})
    owners = [workload_of[prepared.queued[problem.positions(plan)]] for plan in plans]
    demand = prepared.encoding.resources.column(resource) + 1e-3
    weight = np.bincount(np.concatenate(owners), demand[Bindings.join(plans).signature], len(names))
    largest = np.argsort(-weight, kind="stable")[: len(PALETTE) - 1].tolist()
    top = [each for each in largest if weight[each] > _LEAST_SHARE * weight.sum()]
    others = "other workloads" if top else _PLACED
    layers = [
        {_RUNNING: prepared.bound}
        | {names[each]: plan[owner == each] for each in top}
        | {others: Bindings.join([prepared.daemons, plan[~np.isin(owner, top)]])}
        for plan, owner in zip(plans, owners, strict=True)
    ]
    return layers, {_RUNNING: GREY, **colours_for([names[each] for each in top]), others: SKY}


def packing(canvas: Canvas, answer: PackedAnswer, resources: str | Sequence[str] = ()) -> None:
    """How full each node is once the plan is carried out. A whole bar is all that the node can allocate."""
    prepared = answer.prepared
    plan = answer.bindings[len(prepared.daemons) :]
    shown = _resources(prepared, Bindings.join([prepared.bound, answer.bindings]), resources)
    shown = shown if len(resources) else shown[:4]
    (layers,), colours = _by_workload(prepared, [plan], shown[0])
    names = prepared.encoding.nodes.names
    rows = _draw(canvas, names, [_with_share(_column(prepared, each, layers)) for each in shown], colours)
    canvas.label("What is on each node", y=rows)


def against_kube(canvas: Canvas, answer: ComparedAnswer, resource: str = "") -> None:
    """The same nodes as kube-scheduler would fill them, taking pods in queue order, and as the plan fills them."""
    prepared = answer.prepared
    outcome = answer.outcome
    figures = answer.figures()
    placed = {"kube-scheduler": figures["kube_scheduler"]["placed"], "podfit": figures["placed"]}
    if figures["policy"] == "kube":
        raise NothingToShow("This plan is kube-scheduler's own.")
    if not figures["wanted"]:
        raise NothingToShow("There are no pending pods.")
    if None in placed.values():
        raise NothingToShow("The kube policy did not finish.")
    resource = _resources(prepared, Bindings.join([prepared.bound, answer.bindings]), resource)[0]
    layers, colours = _by_workload(prepared, [outcome.kube.plan, outcome.plan], resource)
    titles = [f"{who}\n{count:,} of {counted(figures['wanted'], 'pod')} placed" for who, count in placed.items()]
    columns = [_column(prepared, resource, each, title) for each, title in zip(layers, titles, strict=True)]
    rows = _draw(canvas, prepared.encoding.nodes.names, columns, colours)
    canvas.label(f"Who gets the {_SPOKEN.get(resource, resource)}", y=rows)


def before_and_after(canvas: Canvas, answer: MovesAnswer, resources: str | Sequence[str] = ()) -> None:
    """How full each node is before and after the plan. A whole bar is all that the node can allocate."""
    prepared = answer.prepared
    tables = answer.tables
    nodes = prepared.encoding.nodes
    moves = tables["moves"].columns
    placed = tables["placements"].columns
    number_of = {pod.name: at for at, pod in enumerate(prepared.snapshot.pods)}

    def at_nodes(homes: Mapping[str, str]) -> Bindings:
        signatures = prepared.signature_of[[number_of[pod] for pod in homes]] if homes else 0
        return Bindings.of(signatures, [nodes.index[node] for node in homes.values()])

    def among(pods: Sequence[str]) -> Bools:
        return np.isin(prepared.bound_pods, [number_of[pod] for pod in pods])

    moved = among(moves["pod"])
    evicted = among(tables["evictions"].columns["pod"] if "evictions" in tables else ())
    arrived = at_nodes(dict(zip(moves["pod"], moves["to"], strict=True)))
    new = at_nodes(dict(zip(placed["pod"], placed["node"], strict=True)))
    stay = prepared.bound[~moved & ~evicted]
    before = {"stays": stay, "moves": prepared.bound[moved], "is evicted": prepared.bound[evicted]}
    after = {"stays": stay, "moves": arrived, "was pending": new}
    shown = _resources(prepared, Bindings.join(after.values()), resources)[: None if len(resources) else 2]
    added = np.isin(nodes.names, tables["added"].columns["name"] if "added" in tables else [])
    removed = np.isin(nodes.names, answer.figures().get("removable", []))
    own = np.arange(len(nodes)) < answer.own_nodes
    rows = np.flatnonzero(own | added)
    columns = []
    for resource in shown:
        for when, layers, present in (("before", before, own), ("after", after, ~removed)):
            title, capacity, loads = _column(prepared, resource, layers, f"{resource}\n{when}")
            loads = {name: (load * present)[rows] for name, load in loads.items()}
            columns.append(_Gauges(title, (capacity * present)[rows], loads))
    names = [f"(goes) {nodes.names[at]}" if removed[at] else nodes.names[at] for at in rows.tolist()]
    colours = {"stays": GREY, "moves": ORANGE, "is evicted": RED, "was pending": BLUE}
    canvas.label("Before and after the plan", y=_draw(canvas, names, columns, colours))


def stranded(free: Ints, shapes: Ints, resource: int) -> Bools:
    """(nodes,): those with no room for any of the (shapes, resources) requests that ask for the resource."""
    shapes = np.unique(shapes[shapes[:, resource] > 0], axis=0)
    useless = np.full(len(free), len(shapes) > 0)
    shapes = shapes[np.argsort((shapes / np.maximum(shapes.max(axis=0, initial=0), 1)).sum(axis=1))]
    while len(shapes) and useless.any():
        # Wherever a shape fits that is nowhere smaller than this one, this one fits too.
        useless &= ~(np.maximum(free, 0) >= shapes[0]).all(axis=1)
        shapes = shapes[~(shapes >= shapes[0]).all(axis=1)]
    return useless


def utilisation(canvas: Canvas, answer: PackedAnswer) -> None:
    """Stranded means free, but on a node too full for any of this cluster's pods that ask for that resource."""
    prepared = answer.prepared
    resources = prepared.encoding.resources
    shown = _resources(prepared, Bindings.join([prepared.bound, answer.bindings]))
    parts = {_RUNNING: prepared.bound, _PLACED: answer.bindings}
    columns = [_column(prepared, name, parts) for name in resources.names]
    free = np.array([each.capacity - sum(each.layers.values()) for each in columns]).T
    shapes = resources.demand[[not each.daemon for each in prepared.encoding.templates]]
    rows = {}
    for at, column in enumerate(columns):
        if column.title in shown and (whole := column.capacity.sum()):
            left = np.maximum(free[:, at], 0)
            useless = stranded(free, shapes, at)
            sums = [*(each.sum() for each in column.layers.values()), left[useless].sum(), left[~useless].sum()]
            rows[f"{column.title} ({amount(column.title, whole / resources.unit(column.title))})"] = sums / whole
    if not rows:
        raise NothingToShow("The nodes offer no resources.")
    shares = np.array(list(rows.values()))
    colours = {_RUNNING: GREY, _PLACED: BLUE, "stranded": ORANGE, "free and usable": f"{GREEN}55"}
    notes = [f"{row[0] + row[1]:.0%} used, {row[2]:.0%} stranded" for row in shares]
    canvas.bars(list(rows), dict(zip(colours, shares.T, strict=True)), colours, notes=notes)
    canvas.ax.set_xlim(right=shares.sum(axis=1).max() * 1.5)
    canvas.ax.set_xticks([0, 0.25, 0.5, 0.75, 1])
    canvas.ax.spines["bottom"].set_bounds(0, 1)
    canvas.share_ticks(canvas.ax.xaxis)
    canvas.label("Used, stranded and free", "share of what the nodes can allocate")
