"""Proofs that a pod with too few free nodes gets one by preempting, and that only expendable pods are its victims.

A placeholder is a pod of negative priority. kube-scheduler draws some candidates from the nodes on which preempting
would help, and picks the one whose victims break no budget and have the lowest priority. So one node among them on
which placeholders make enough room keeps all other pods safe.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.rules.volumes import AttachLimit
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.couplings import counters_of
from podfit.solver.losses.displacement import Displacement, RunningCluster
from podfit.solver.losses.spare_nodes import Spares, find_spares, has_side_rules
from podfit.solver.problem import Problem
from podfit.solver.sequential.victims import LEAST_CANDIDATES, NEGLIGIBLE_CHANCE, chance_of_missing


class _NodeOptions(NamedTuple):
    """Where a pod of one signature can preempt."""

    state: State
    """The cluster without the placeholders that it can count on as victims."""
    spares: Spares
    """The nodes that take it in that state."""
    candidates: int
    """At least as many as the nodes on which it could preempt at all; 0 if it outranks no pod that matters."""

    def is_enough(self, nodes: int, preemptors: int) -> bool:
        """Whether all is well if that many of the spares are left to it.

        Each of a loss's `preemptors` draws anew, so each may have only its part of the risk.
        """
        chance = chance_of_missing(nodes, self.candidates, LEAST_CANDIDATES) if nodes > 0 else 1.0
        return chance * max(preemptors, 1) < NEGLIGIBLE_CHANCE


class PlaceholderProofs:
    """Proofs that pods get nodes by preempting placeholders, in the losses of one cluster.

    A pod is *safe* if it gets a node in any order, and preempts none that matters.
    """

    def __init__(self, cluster: RunningCluster, budget: Budget) -> None:
        self._cluster = cluster
        self._budget = budget
        self._options: dict[int, _NodeOptions | None] = {}
        self._states: dict[bool, State] = {}

    def is_safe_after_any_loss(self, signature: int, needed: int) -> bool:
        """Even if the loss and each other pod close one node each. `needed` is as `nodes_needed` gives it."""
        options = self._options_of(signature)
        return options is not None and options.is_enough(options.spares.least - needed + 1, needed)

    def is_safe(self, signature: int, problem: Problem, preempting: Collection[int]) -> bool:
        """In the problem of one loss, if only the signatures `preempting` of its queue may preempt.

        Each pod of those closes one node at most. The others take only room that is free, and a node that is full of
        placeholders has little.
        """
        options = self._options_of(signature)
        if options is None or not options.spares.in_domain:
            return False
        may_preempt = np.isin(problem.queue, list(preempting))
        other_preemptors = int(may_preempt.sum()) - 1
        for spares in self._needed_domains(signature, problem, options.spares):
            nodes = spares[problem.start.present[spares]]
            closed = self._most_closed(options.state, signature, nodes, problem.queue[~may_preempt])
            if not options.is_enough(len(nodes) - closed - other_preemptors, other_preemptors + 1):
                return False
        return True

    def depends_on_draw(self, signature: int) -> bool:
        """Whether a safe pod has a `NEGLIGIBLE_CHANCE` of preempting one that matters, and not none at all."""
        options = self._options_of(signature)
        return options is not None and options.candidates > LEAST_CANDIDATES

    def may_stay_pending(self, displacement: Displacement, signature: int) -> bool:
        """Whether the displaced pods of a signature are expendable, hold up no budget, and harm no pod that matters."""
        cluster = self._cluster
        if cluster.encoding.priority[signature] > self._lowest_priority_that_matters:
            return False
        pods = displacement.pods[cluster.replacement[displacement.pods] == signature]
        if not len(pods) or not cluster.expendable[pods].all() or has_side_rules(cluster, signature):
            return False
        return not displacement.recoveries and not any(pod in displacement.budget_of for pod in pods.tolist())

    def counts_expendable_pods(self, signature: int) -> bool:
        """Whether spread or affinity might refuse the pod a node once others have preempted."""
        rules = self._cluster.encoding.rules(signature).changing
        counted = (counters_of(rule)[0].members for rule in rules if isinstance(rule, Skew | Attraction))
        return not all(map(self._expendable_traits.isdisjoint, counted))

    def _needed_domains(self, signature: int, problem: Problem, spares: Spares) -> list[Ints]:
        """Sets of spares, of each of which the pod must keep some.

        Any domain of its spread constraint may become the only one that passes, unless no counted pod comes or goes.
        """
        in_domain, skew = spares
        if skew is None or self.counts_expendable_pods(signature):
            return list(in_domain.values())
        traits_of = problem.encoding.traits_of
        counted = sum(traits_of[each] in skew.counter.members for each in problem.queue.tolist())
        if counted > (traits_of[signature] in skew.counter.members):
            return list(in_domain.values())
        nodes = np.concatenate(list(in_domain.values()))
        return [nodes[skew.passes(problem.start, signature)[nodes]]]

    def _most_closed(self, state: State, signature: int, nodes: Ints, rivals: Ints) -> int:
        """How many of the nodes, which take the pod in `state`, could be closed to it by pods that do not preempt."""
        if not len(rivals) or not len(nodes):
            return 0
        encoding = self._cluster.encoding
        self._budget.count_arrays(8 * len(rivals), len(nodes))
        demands = encoding.resources.demand[rivals]
        free = np.maximum(self._cluster.state.free[nodes], 0)
        is_checked = np.array([self._checked_columns(each) for each in rivals.tolist()])
        fits = np.array([encoding.rules(each).allowed[nodes] for each in rivals.tolist()])
        fits &= ((demands * is_checked)[:, None, :] <= free).all(axis=2)
        taken = fits.T @ demands.astype(float)
        never_overfilled = (is_checked | (demands == 0)).all(axis=0)
        taken = np.where(never_overfilled, np.minimum(taken, free), taken)
        demand = encoding.resources.demand[signature]
        closable = ((state.free[nodes] - taken < demand) & (demand > 0)).any(axis=1)
        closable |= fits[self._conflicting(signature, rivals)].any(axis=0)
        return int(min(closable.sum(), fits[:, closable].any(axis=1).sum()))

    def _checked_columns(self, signature: int) -> Bools:
        """(resources,): those of which the pod needs enough on its node."""
        encoding = self._cluster.encoding
        checked = np.zeros(encoding.resources.demand.shape[1], bool)
        for rule in encoding.rules(signature).changing:
            if type(rule) is RequestsFit:
                checked[list(rule.columns)] = True
        return checked

    def _conflicting(self, signature: int, rivals: Ints) -> Bools:
        """(rivals,): those that may close their node to the pod however much room they leave."""
        encoding = self._cluster.encoding
        counted: set[int] = set()
        for rule in encoding.rules(signature).changing:
            if isinstance(rule, Exclusion | Skew):
                if rule.counter.topology.per_node:
                    counted |= rule.counter.members
            elif not (type(rule) is RequestsFit or (isinstance(rule, AttachLimit) and not rule.volumes)):
                return np.ones(len(rivals), bool)
        return np.array([encoding.traits_of[each] in counted for each in rivals.tolist()], bool)

    def _options_of(self, signature: int) -> _NodeOptions | None:
        """None if such a pod preempts no placeholder. It gets no devices that victims claim."""
        if signature not in self._options:
            cluster = self._cluster
            spec = cluster.encoding.templates[signature].spec
            preempts = cluster.snapshot.may_preempt(spec)
            outranks_placeholders = spec.priority >= 0 and self._lowest_priority_that_matters >= 0
            is_able = preempts and outranks_placeholders and not spec.device_claims
            self._options[signature] = self._find_options(signature, spec.priority) if is_able else None
        return self._options[signature]

    def _find_options(self, signature: int, priority: int) -> _NodeOptions:
        cluster = self._cluster
        may_do_harm = priority > self._lowest_priority_that_matters
        state = self._without_placeholders(keep_protected=may_do_harm)
        self._budget.count_arrays(40, len(state.present))
        spares = find_spares(cluster, state, signature, np.arange(len(state.present)))
        if not may_do_harm:
            return _NodeOptions(state, spares, 0)
        demand = cluster.encoding.resources.demand[signature]
        held = cluster.held_below(priority)
        is_candidate = cluster.encoding.rules(signature).allowed.copy()
        for column in np.flatnonzero(demand * self._checked_columns(signature)).tolist():
            is_candidate &= cluster.state.free[:, column] + held[:, column] * (1 + 1e-9) >= demand[column]
        return _NodeOptions(state, spares, int(is_candidate.sum()))

    def _without_placeholders(self, keep_protected: bool) -> State:
        """The scheduler preempts a pod of any priority rather than break a budget, hence `keep_protected`."""
        if keep_protected not in self._states:
            cluster = self._cluster
            signatures = cluster.bindings.signature
            is_placeholder = (cluster.bindings.node >= 0) & (cluster.encoding.priority[signatures] < 0)
            pods = [pod for pod in np.flatnonzero(is_placeholder).tolist() if cluster.may_be_preempted(pod)]
            if keep_protected:
                pods = [pod for pod in pods if not cluster.evictions.selecting(signatures.item(pod))]
            self._states[keep_protected] = cluster.state.copy()
            self._states[keep_protected].remove(cluster.bindings[np.array(pods, np.int64)])
        return self._states[keep_protected]

    @cached_property
    def _lowest_priority_that_matters(self) -> int:
        signatures = self._signatures_of(~self._cluster.expendable)
        return int(self._cluster.encoding.priority[signatures].min()) if len(signatures) else 0

    @cached_property
    def _expendable_traits(self) -> frozenset[int]:
        signatures = self._signatures_of(self._cluster.expendable)
        return frozenset(self._cluster.encoding.signatures.traits_of[signatures].tolist())

    def _signatures_of(self, pods: Bools) -> Ints:
        """The signatures of the pods, and of their replacements."""
        return np.append(self._cluster.bindings.signature[pods], self._cluster.replacement[pods])
