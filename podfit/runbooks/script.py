"""A runbook as a POSIX shell script that needs only kubectl.

The script is a notice, the steps as calls, `runbook.sh`, `queries.awk` and the cluster as planned, in that order.
"""

from __future__ import annotations

import hashlib
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Pod
from podfit.output.text import counted, printable
from podfit.runbooks.planned import PlannedCluster, word
from podfit.runbooks.steps import Eviction, LaterEvictions, Runbook, Wave
from podfit.scenarios.cluster import Cluster

_WIDTH = 120
_END_OF_TEXT = "END_OF_PODFIT_TEXT"


def render_script(runbook: Runbook, cluster: Cluster, verdict: str, caveats: Sequence[str], is_proved: bool) -> str:
    """`verdict` and `caveats` are shown first. Unless the plan `is_proved`, the script needs `--accept-risk`."""
    planned = PlannedCluster(cluster)
    steps = list(_StepWriter(planned).lines(runbook))
    step_count = sum(not line.startswith("#") for line in steps)
    if not step_count:
        raise InputError(f"export: the plan has no steps, so there is no script. {verdict}")
    table = [*planned.lines(), *_expected_changes(runbook, planned)]
    plan_id = hashlib.sha256("\n".join([planned.uid, *steps, *table]).encode()).hexdigest()[:12]
    notice = [verdict, *caveats, *_what_it_does(runbook, planned)]
    if not is_proved:
        notice.insert(0, "NOT PROVED: podfit's answer is not a yes. This script runs only with --accept-risk.")
    parts = [
        "#!/bin/sh\n# Written by podfit.\n# Run it with --dry-run first. --help lists the options.",
        _text_function("notice", (line for text in notice for line in _wrapped(text))),
        "steps() {\n" + "".join(f"  {line}\n" for line in steps) + "}",
        f"plan_id={plan_id}\n"
        f"step_count={step_count}\n"
        f"is_proved={'yes' if is_proved else shlex.quote('')}\n"
        f"cluster_uid={shlex.quote(word(planned.uid))} # That of the namespace kube-system.",
        _packaged("runbook.sh"),
        _text_function("queries", _packaged("queries.awk").splitlines()),
        "# ===== The cluster as planned. `queries` describes the columns. ".ljust(_WIDTH, "="),
        _text_function("planned", table),
        'main "$@"',
    ]
    return "\n\n".join(parts) + "\n"


def _packaged(name: str) -> str:
    return files("podfit.runbooks").joinpath(name).read_text(encoding="utf-8").rstrip()


def _text_function(name: str, lines: Iterable[str]) -> str:
    """A shell function that prints the lines as they are. None may be `_END_OF_TEXT` alone."""
    return "\n".join([f"{name}() {{", f"  cat <<'{_END_OF_TEXT}'", *lines, _END_OF_TEXT, "}"])


def _wrapped(text: str) -> list[str]:
    """Every line is indented, so that none can end a here-document."""
    return textwrap.wrap(printable(text), _WIDTH, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False)


def _applied_workloads(runbook: Runbook, planned: PlannedCluster) -> Counter[str]:
    """With the number of pods that each gains."""
    return Counter(planned.workload_of(planned.pods[name]) for wave in runbook.waves for name in wave.applied)


def _expected_changes(runbook: Runbook, planned: PlannedCluster) -> Iterator[str]:
    """The lines for `queries.awk` on what the user and the scheduler will do."""
    if any(wave.new_nodes for wave in runbook.waves):
        yield "nodes-will-join"
    if runbook.evicts_protected_pods:
        yield "evicts-protected-pods"
    for name, count in _applied_workloads(runbook, planned).items():
        yield f"held-back {name} {len(planned.workloads[name]) - count}"
    for name in dict.fromkeys(planned.workload_of(planned.pods[pod]) for pod in runbook.preempted):
        yield f"may-be-preempted {name}"


def _what_it_does(runbook: Runbook, planned: PlannedCluster) -> Iterator[str]:
    waves = runbook.waves
    evictions = [each for wave in waves for each in wave.evictions]
    if added := sum(len(wave.new_nodes) for wave in waves):
        yield f"This script waits for you to add {counted(added, 'node')}, and says when."
    if drained := sum(len(wave.drained) for wave in waves):
        yield f"It drains {counted(drained, 'node')}, and leaves them cordoned for you to delete. It deletes no node."
    if evictions:
        yield f"It evicts {counted(len(evictions), 'pod')} by name, one at a time and within the disruption budgets."
    if any(wave.later_evictions for wave in waves):
        yield (
            "It evicts, within the disruption budgets, whichever pods of the listed workloads are on a node when that "
            "is drained. So a replacement that lands on a node of a later wave is evicted again."
        )
    if steered := sum(bool(each.cordoned) for each in evictions) + sum(bool(wave.reserved) for wave in waves):
        yield (
            f"For {counted(steered, 'step')} it steers pods by cordoning other nodes, which meanwhile take no new pod "
            "of any workload."
        )
    if lost := [each.pod for each in evictions if not each.returns]:
        yield f"The plan has no node for a replacement of: {', '.join(lost)}."
    if runbook.preempted:
        yield f"kube-scheduler will preempt these pods or their likes: {', '.join(runbook.preempted)}."
    if applied := _applied_workloads(runbook, planned):
        yield f"It creates no workload. Apply these when it says so, and no sooner: {', '.join(applied)}."
    if not (planned.uid or planned.has_node_uids):
        yield "The input has no uids, so the script knows its cluster only by the names of its nodes and workloads."
    yield "It stops at the first surprise, and at Ctrl-C, and lifts its own cordons. Run it again to go on."


def _call(function: str, *words: str) -> str:
    return shlex.join([function, *words])


class _StepWriter:
    """Turns waves into calls of the functions in `runbook.sh`. It is used once."""

    def __init__(self, planned: PlannedCluster) -> None:
        self._planned = planned
        self._nodes = {node.name for node in planned.snapshot.nodes}
        self._added: list[Node] = []
        self._closed: set[str] = set()
        self._bound = Counter(planned.workload_of(pod) for pod in planned.pods.values() if pod.node)
        """The pods that each workload has on nodes after the steps so far."""
        self._workloads_of: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        """By the kind and name of a top owner, its workloads as the script names them."""
        for name, pods in planned.workloads.items():
            owner = pods[0].template.workload
            self._workloads_of[(owner.kind, owner.name) if owner else ("Pod", pods[0].name)].append(name)

    def lines(self, runbook: Runbook) -> Iterator[str]:
        self._bound.subtract(self._planned.workload_of(self._planned.pods[name]) for name in runbook.preempted)
        for number, wave in enumerate(runbook.waves, 1):
            if len(runbook.waves) > 1:
                yield f"# Wave {number}"
            yield from self._wave(wave)

    def _wave(self, wave: Wave) -> Iterator[str]:
        if wave.gone:
            yield _call("await_deletion", *self._existing(wave.gone))
        yield from self._await_nodes(wave.new_nodes)
        if wave.cordoned:
            yield _call("cordon", *self._existing(wave.cordoned))
        if wave.drained:
            yield _call("drain", *self._existing(wave.drained))
        self._closed.update(wave.cordoned, wave.drained)
        for eviction in wave.evictions:
            yield from self._evict(eviction)
        for later in wave.later_evictions:
            yield from self._evict_others(later)
        if wave.drained:
            yield _call("await_empty")
        if wave.applied or wave.admitted:
            yield from self._admit(wave)

    def _admit(self, wave: Wave) -> Iterator[str]:
        applied = dict.fromkeys(self._planned.workload_of(self._pod(name)) for name in wave.applied)
        admitted = Counter(self._planned.workload_of(self._pod(name)) for name in wave.admitted)
        self._bound.update(admitted)
        if wave.reserved:
            yield self._steer(set(wave.reserved))
        counts = (f"{'+' if name in applied else ''}{name}={self._bound[name]}" for name in applied | dict(admitted))
        yield _call("admit", *counts)

    def _existing(self, nodes: Iterable[str]) -> Iterator[str]:
        for name in nodes:
            if name not in self._nodes:
                raise InputError(f"export: a script cannot single out the new node {name}, as its name is not known")
            yield word(name)

    def _pod(self, name: str) -> Pod:
        pod = self._planned.pods[name]
        if self._planned.is_from_table(pod):
            raise InputError(f"export: {name} is from a table, and a script needs real pods; use `podfit snapshot`")
        return pod

    def _await_nodes(self, nodes: Sequence[Node]) -> Iterator[str]:
        """A larger node would pass for a smaller one, so each shape counts all the nodes that pass for it."""
        self._added += nodes
        counts = Counter(map(self._planned.shape_of, nodes))
        for shape, node in {self._planned.shape_of(node): node for node in nodes}.items():
            total = sum(self._passes_for(other, node) for other in self._added)
            yield _call("add_nodes", str(counts[shape]), str(total), *shape)
        if nodes:
            yield _call("await_nodes")

    def _passes_for(self, node: Node, wanted: Node) -> bool:
        planned = self._planned
        has_room = all(node.allocatable.get(name, 0) >= value for name, value in planned.room_of(wanted).items())
        return has_room and planned.shape_of(node)[1:] == planned.shape_of(wanted)[1:]

    def _evict(self, eviction: Eviction) -> Iterator[str]:
        workload = self._planned.workload_of(self._pod(eviction.pod))
        if eviction.cordoned:
            yield self._steer(set(eviction.cordoned))
        words = [word(eviction.pod), *self._existing([eviction.node]), workload]
        if not eviction.returns:
            self._bound[workload] -= 1
            words.append("no-wait")
        yield _call("evict", *words)

    def _steer(self, cordoned: set[str]) -> str:
        """Names the nodes that close or those that stay open: the shorter list, of those that name no new node."""
        left_open = {*self._nodes, *(node.name for node in self._added)} - cordoned - self._closed
        if left_open and left_open <= self._nodes and (len(left_open) < len(cordoned) or not cordoned <= self._nodes):
            return _call("steer_to", *self._existing(sorted(left_open)))
        return _call("steer_from", *self._existing(sorted(cordoned)))

    def _evict_others(self, later: LaterEvictions) -> Iterator[str]:
        for name in self._workloads_of[later.kind, later.workload]:
            yield _call("evict_others", name, *([] if later.returns else ["no-wait"]))
