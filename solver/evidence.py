"""How many trials it takes to say something, where no proof shows that order and ties do not matter.

Every search aims at these numbers. `podfit.claims.Scope` holds every answer's yes to them.
"""

LEAST_TRIALS = 3
"""Fewer than this say nothing either way. If so many all fail, the answer is a no."""
TRIALS_FOR_A_YES = 10
"""A yes needs so many, with no failure. A plan that fails one time in three passes three trials in 30% of all runs,
and ten in under 2%."""
AMPLE_TRIALS = 100
"""A loss or a release has no more than these. With fewer, an answer says that a longer time limit would give more."""


def are_too_few_for_a_yes(passed: int) -> bool:
    """`passed` counts trials of which none failed. A proof has none, and needs none."""
    return 0 < passed < TRIALS_FOR_A_YES
