"""What is known of the loss of some nodes, and what may be concluded from it."""

from __future__ import annotations

from dataclasses import dataclass, field

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.evidence import LEAST_TRIALS
from podfit.solver.losses.casualties import Casualty
from podfit.solver.losses.displacement import Displacement
from podfit.solver.losses.trials import Trial


@dataclass(frozen=True)
class Loss:
    """What is known so far of the loss of some nodes."""

    displacement: Displacement
    plan: Bindings = field(default_factory=Bindings)
    """For the required pods, with no other pod moved or preempted. It is valid for `RunningCluster.problem`."""
    is_planned: bool = False
    """False if no plan was sought yet."""
    impossible: bool = False
    """It is proved that no such plan has them all."""
    least_left_out: int = 0
    """It is proved that every such plan leaves out at least this many."""
    optimal: bool = False
    """It is proved that no plan strands less, priority by priority."""
    certain: bool | None = None
    """Whether every replacement that matters gets a node, where it is proved that order and ties do not matter."""
    needs_preemption: bool = False
    """That proof counts on placeholders giving way."""
    depends_on_draw: bool = False
    """It holds but for a `NEGLIGIBLE_CHANCE` that the scheduler looks at no node where they can."""
    may_strand_expendable: bool = False
    """It does not say that the expendable pods get a node too."""
    trials: int = 0
    failed_trials: int = 0
    sample: Trial | None = None
    """The first trial that failed, or else the first."""
    ever_failing: frozenset[int] = frozenset()
    """The pods that made any trial fail."""
    is_examined: bool = True
    """False if the time ran out before its pods were listed, so that `displacement` has only the nodes."""

    @staticmethod
    def unexamined(nodes: Ints) -> Loss:
        return Loss(Displacement(nodes, NO_INTS, NO_INTS, [], {}, {}), is_examined=False)

    @property
    def room(self) -> bool | None:
        """Whether a plan places every required pod; None while that is open."""
        if self.is_examined and len(self.plan) == len(self.displacement.required):
            return True
        return False if self.impossible else None

    @property
    def survives(self) -> bool | None:
        """Whether the cluster brings every pod back. None if that is open, or depends on order and ties."""
        if self.displacement.casualties:
            return False
        if self.certain is not None:
            return self.certain
        if self.is_up_to_chance or self.trials < (1 if self.impossible and self.failed_trials else LEAST_TRIALS):
            return None
        return not self.failed_trials

    @property
    def is_up_to_chance(self) -> bool:
        """Whether some trials failed and others did not."""
        return 0 < self.failed_trials < self.trials and not self.displacement.casualties

    @property
    def has_failed(self) -> bool:
        """By proof, or in one trial at least."""
        return self.survives is False or self.failed_trials > 0

    @property
    def has_held(self) -> bool:
        """By proof, or in every trial, of which there was one at least."""
        return bool(self.certain or self.trials) and not self.has_failed

    @property
    def kube_placed(self) -> int | None:
        """How many required pods kube-scheduler finds a node for; None if it has not been tried."""
        if self.sample is not None:
            return self.sample.placed
        return len(self.displacement.required) if self.certain and not self.may_strand_expendable else None

    @property
    def casualties(self) -> list[Casualty]:
        """The pods that make it fail, each once, as far as they are known."""
        found = [*self.displacement.casualties, *(self.sample.casualties if self.sample else ())]
        first: dict[int, Casualty] = {}
        for each in found:
            first.setdefault(each.pod, each)
        return list(first.values())
