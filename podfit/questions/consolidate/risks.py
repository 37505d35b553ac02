"""What a consolidation gives up: data and pods that end for good, and outages that are no longer survived."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from podfit.claims import Scope
from podfit.encoding.caveats import listing
from podfit.encoding.disruption import lone_static_pods
from podfit.encoding.model import Snapshot, distinct_templates
from podfit.encoding.node_loss import Fate, fate
from podfit.encoding.spec import ZONE
from podfit.output.tables import Section, Table
from podfit.output.text import counted
from podfit.questions.consolidate.plans import SavingPlan
from podfit.solver.moves.consolidating.outages_after import Outage, Resilience

_LOST = {
    "empty_dir": ("Evicting {} deletes the data in emptyDir volumes", "pod"),
    "static_pod": ("Removing the nodes ends {} that no other node runs", "static pod"),
    "ownerless_pod": ("The plan ends {} that nothing creates again, as annotations allow", "pod"),
}


def lost_table(snapshot: Snapshot, plan: SavingPlan) -> Table:
    moved = set(plan.rearrangement.moves.columns["pod"])
    removed = {snapshot.nodes[node].name for node in plan.removed}
    rows: list[tuple[str, str, str, str | None]] = [
        (pod.name, pod.node, "empty_dir", ", ".join(pod.template.empty_dirs))
        for pod in snapshot.pods
        if pod.template.empty_dirs and pod.name in moved
    ]
    rows += [(pod.name, pod.node, "static_pod", None) for pod in lone_static_pods(snapshot, removed)]
    rows += [(snapshot.pods[pod].name, snapshot.pods[pod].node, "ownerless_pod", None) for pod in plan.disposed_of]
    return Table.of_rows({"pod": str, "node": str, "what": str, "volumes": str}, rows)


def outages_table(resilience: Resilience) -> Table:
    rows = [
        (_noun(each.after.label), each.after.value, each.survives_now, len(each.after.stranded), each.workloads)
        for each in resilience.worse
    ]
    schema = {"loss": str, "name": str, "survives_now": bool, "stranded": int, "workloads": list[str]}
    return Table.of_rows(schema, rows)


def _noun(label: str) -> str:
    return "zone" if label == ZONE else "node"


def outage_scope(snapshot: Snapshot) -> Iterator[Scope]:
    """An outage may displace any pod."""
    templates = distinct_templates(snapshot.pods)
    displaced = [each.as_recreated for each in templates if fate(each) is not Fate.GOES_WITH_NODE]
    yield Scope(snapshot, displaced, scores=True)


def failing_now_words(failing: Collection[Outage]) -> str:
    """A clause on the losses that the cluster fails even now. It follows "as", and ends with a full stop."""
    first = next(iter(failing))
    text = f"the cluster is not sure to survive the loss of {_noun(first.label)} {first.value} even now."
    if workloads := dict.fromkeys(name for each in failing for _, name in each.stranded.values()):
        text += f" A trial strands {listing(workloads)}; `--accept` takes a workload whose loss you accept."
    return text


def sentences(
    snapshot: Snapshot, plan: SavingPlan, tables: Mapping[str, Table], resilience: Resilience
) -> Iterator[str]:
    """The summary's sentences on what a plan that removes nodes gives up."""
    lost = tables["lost"].rows()
    for what, count in Counter(row["what"] for row in lost).items():
        sentence, noun = _LOST[what]
        sample = next(row["pod"] for row in lost if row["what"] == what)
        yield f"{sentence.format(counted(count, noun))}: {sample}{' and others' if count > 1 else ''}."
    kept = [node for node, is_kept in zip(snapshot.nodes, plan.outcome.kept.tolist(), strict=False) if is_kept]
    zones = {node.labels.get(ZONE) for node in (*kept, *(node for node, _ in plan.added))}
    if emptied := sorted({node.labels[ZONE] for node in snapshot.nodes if ZONE in node.labels} - zones):
        yield f"No node is left in {listing(emptied)}."
    rows = tables["no_longer_survived"].rows()
    for loss in ("zone", "node"):
        if names := [row["name"] for row in rows if row["loss"] == loss and row["survives_now"]]:
            yield (
                f"Afterwards the cluster would not survive the loss of {_one_of(loss, names)}. It survives such a loss "
                f"now; to keep that, add `--survive {loss}`."
            )
        if names := [row["name"] for row in rows if row["loss"] == loss and not row["survives_now"]]:
            yield (
                f"Afterwards the loss of {_one_of(loss, names)} would strand more workloads. The loss of a {loss} "
                "strands some even now."
            )
    if resilience.unjudged:
        nouns = " and ".join(map(_noun, resilience.unjudged))
        yield f"There was no time to compare the loss of every {nouns} before and after; `drain --each` does."
    elif not rows:
        yield "The cluster would still survive each loss of a zone or a node that it survives now."


def _one_of(loss: str, names: list[str]) -> str:
    return f"{loss} {names[0]}" if len(names) == 1 else f"any one of {counted(len(names), loss)} ({listing(names)})"


def sections(tables: Mapping[str, Table]) -> Iterator[Section]:
    yield Section("Lost for good", tables["lost"])
    rows = [
        (
            f"{row['loss']} {row['name']}",
            "yes" if row["survives_now"] else "no",
            row["stranded"],
            listing(row["workloads"]),
        )
        for row in tables["no_longer_survived"].rows()
    ]
    schema = {"loss of": str, "survived now": str, "pods stranded": int, "newly stranded": str}
    yield Section("Outages that get worse", Table.of_rows(schema, rows))
