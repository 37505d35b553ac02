"""The options of a simulation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from podfit.arguments import one_of
from podfit.encoding.errors import InputError
from podfit.events.queue import POOL_TIMEOUT
from podfit.solver.placement import Policy

Discipline: TypeAlias = Literal["backfill", "strict"]
Scoring: TypeAlias = Literal["kube", "fragmentation"]


@dataclass(frozen=True)
class Settings:
    """`simulate` describes each."""

    policy: Policy = "kube"
    queue: Discipline = "backfill"
    preemption: bool = True
    seed: int = 0
    cycle_limit: float = 0.2
    initial_backoff: float = 1.0
    max_backoff: float = 10.0
    pop_from_backoff: bool = False
    rescoring: bool = False
    scoring: Scoring = "kube"

    def __post_init__(self) -> None:
        one_of("policy", self.policy, "kube", "optimal")
        one_of("queue", self.queue, "backfill", "strict")
        one_of("scoring", self.scoring, "kube", "fragmentation")
        for name in ("preemption", "pop_from_backoff", "rescoring"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name}: {value!r} is neither true nor false")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise InputError(f"seed: {self.seed!r} is not a whole number from 0 up")
        for name, most in (("cycle_limit", 3600), ("initial_backoff", POOL_TIMEOUT), ("max_backoff", POOL_TIMEOUT)):
            if not isinstance(value := getattr(self, name), int | float) or not 0 < value <= most:
                raise InputError(f"{name}: {value!r} is not a number of seconds above 0 and up to {most}")
        if self.initial_backoff > self.max_backoff:
            raise InputError(f"initial_backoff: {self.initial_backoff:g} is above max_backoff, {self.max_backoff:g}")
