"""The one declaration of each question.

The package's public names, the commands, scenario files, batch summaries, plots, reports and the API reference all
come from this list. It is plain data, so reading it loads no question: `podfit.questions.loading` does that.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the rest of podfit needs to know of a question, beyond its function's signature and docstring."""

    name: str
    """That of the command, and the value of `question` in a scenario file."""
    sentence: str
    """What it answers: the command's help and a report's heading."""
    module: str
    """Where its function and its answer class can be imported from."""
    answer_class: str
    plots: Mapping[str, str] = field(default_factory=dict)
    """Each plot's name and its `module.function` in `podfit.plots`, the most useful first."""
    headlines: tuple[str, ...] = ()
    """The columns of a batch's summary that say most about its runs, the main one first."""
    compared: tuple[str, ...] = ()
    """The columns that a sweep draws side by side in place of the main one, if it has room for their curves."""
    reads_cluster: bool = True
    is_command: bool = True
    in_scenarios: bool = True
    """Whether a scenario file may ask it."""

    @property
    def function_name(self) -> str:
        return self.name.replace("-", "_")


_POLICY_COSTS = ("costs.kube", "costs.steered", "costs.optimal")
_DECLARED = (
    Question(
        name="inspect",
        sentence="What is in this cluster?",
        module="podfit.questions.inspect",
        answer_class="Inspection",
        plots={"demand": "answers.demand", "workloads": "answers.inventory"},
        headlines=("nodes", "bound_pods", "pending_pods"),
    ),
    Question(
        name="place",
        sentence="Do the pending pods fit, and where?",
        module="podfit.questions.place",
        answer_class="Plan",
        plots={
            "packing": "packing.packing",
            "why": "answers.why",
            "kube": "packing.against_kube",
            "utilisation": "packing.utilisation",
            "tiers": "answers.tiers",
            "feasibility": "heat.plan_feasibility",
            "scores": "heat.plan_scores",
        },
        headlines=("placed", "wanted", "kube_scheduler.placed"),
    ),
    Question(
        name="explain",
        sentence="Which nodes can take this pod, and why?",
        module="podfit.questions.explain",
        answer_class="Explanation",
        plots={"scores": "answers.scores", "refusals": "answers.refusals"},
        headlines=("feasible",),
    ),
    Question(
        name="matrices",
        sentence="Where can each kind of pending pod go, and how does each node score?",
        module="podfit.questions.matrices",
        answer_class="Matrices",
        plots={"feasibility": "heat.feasibility", "scores": "heat.scores"},
        is_command=False,
        in_scenarios=False,
    ),
    Question(
        name="size",
        sentence="What is cheapest to add?",
        module="podfit.questions.size.question",
        answer_class="Sized",
        plots={
            "cost": "costs.policies",
            "namespaces": "costs.namespaces",
            "packing": "packing.packing",
            "utilisation": "packing.utilisation",
            "why": "answers.why",
        },
        headlines=("cost", "bound", "nodes", "wait", "monthly_cost", *_POLICY_COSTS),
        compared=(*_POLICY_COSTS, "bound"),
    ),
    Question(
        name="size-for-wait",
        sentence="What is cheapest to add, so that jobs start in time?",
        module="podfit.questions.size.for_wait",
        answer_class="SizedForWait",
        plots={"curve": "waits.cost_curve", "waits": "waits.waits"},
        is_command=False,
        in_scenarios=False,
    ),
    Question(
        name="headroom",
        sentence="How much more fits: copies of a workload, or growth of all?",
        module="podfit.questions.headroom.question",
        answer_class="Headroom",
        plots={"nodes": "answers.room_by_node", "copies": "answers.copies"},
        headlines=("copies", "bound", "kube_scheduler.copies", "growth", "runs_out"),
    ),
    Question(
        name="room-to-grow",
        sentence="How much can all demand grow, and until when?",
        module="podfit.questions.growth.question",
        answer_class="RoomToGrow",
        plots={"growth": "growth.growth", "limits": "growth.limits"},
        is_command=False,
        in_scenarios=False,
    ),
    Question(
        name="drain",
        sentence="Can the cluster lose these nodes, or any one zone or host?",
        module="podfit.questions.drain.question",
        answer_class="Drain",
        plots={"cases": "answers.cases"},
    ),
    Question(
        name="rollout",
        sentence="Will this release finish?",
        module="podfit.questions.rollout",
        answer_class="Rollout",
        plots={"progress": "rollouts.progress"},
        headlines=("finishes", "failed_trials", "trials"),
    ),
    Question(
        name="upgrade",
        sentence="Can these nodes be replaced, one wave at a time?",
        module="podfit.questions.upgrade.question",
        answer_class="Upgrade",
        plots={"waves": "upgrades.waves", "blockers": "upgrades.blockers"},
        headlines=("finishes", "surge", "waves", "blockers"),
    ),
    Question(
        name="largest-gang",
        sentence="What is the largest gang that can start now?",
        module="podfit.questions.largest_gang",
        answer_class="LargestGang",
        plots={"domains": "answers.domains"},
        headlines=("workers",),
    ),
    Question(
        name="fragmentation",
        sentence="How many of the free GPUs can be used?",
        module="podfit.questions.fragmentation",
        answer_class="Fragmentation",
        plots={"sizes": "answers.fragments"},
        headlines=("free",),
    ),
    Question(
        name="consolidate",
        sentence="Which nodes can go, and by which moves?",
        module="podfit.questions.consolidate.question",
        answer_class="Consolidation",
        plots={"moves": "packing.before_and_after", "saving": "answers.saving"},
        headlines=("saving", "bound", "moves"),
    ),
    Question(
        name="make-room",
        sentence="What is the least disruption that admits the pending pods?",
        module="podfit.questions.make_room.question",
        answer_class="Disruption",
        plots={"moves": "packing.before_and_after", "why": "answers.why"},
        headlines=("placed", "moves", "evictions"),
    ),
    Question(
        name="snapshot",
        sentence="What is in the live cluster? Save it to a file.",
        module="podfit.questions.snapshot",
        answer_class="SavedCluster",
        reads_cluster=False,
    ),
    Question(
        name="simulate",
        sentence="What happens over time?",
        module="podfit.questions.simulate",
        answer_class="Simulation",
        plots={
            "gangs": "timelines.gangs",
            "queue": "timelines.queue",
            "waits": "waits.waits",
            "policies": "waits.policies",
            "utilisation": "timelines.utilisation",
            "pods": "timelines.pods",
            "why": "timelines.why_still_waiting",
            "bindings": "timelines.bindings",
        },
        headlines=("mean_wait", "p95_wait", "waiting"),
    ),
    Question(
        name="run",
        sentence="How do these scenarios turn out?",
        module="podfit.batch.running",
        answer_class="Batch",
        plots={
            "sweep": "sweeps.sweep",
            "outcomes": "sweeps.outcomes",
            "policies": "waits.policies_of_batch",
            "waits": "waits.waits_of_batch",
        },
        reads_cluster=False,
        in_scenarios=False,
    ),
)

QUESTIONS: Mapping[str, Question] = {question.name: question for question in _DECLARED}
"""By name, in the order of `podfit --help`."""

SCENARIO_QUESTIONS: Mapping[str, Question] = {each.name: each for each in _DECLARED if each.in_scenarios}
