"""What the configuration of KAI's scheduler means for a pod."""

from __future__ import annotations

from podfit.encoding.spec import Selector, Value

DEFAULT_STALE_SECONDS = 60.0


class KaiRules(Value, frozen=True):
    """The defaults are those of the shard that KAI is installed with."""

    node_rules: Selector = ()
    """What the scheduler asks of a node beyond what the pod does, such as the label of its node pool."""
    consolidates: bool = True
    reclaims: bool = True
    preempts: bool = True
    stale_seconds: float = DEFAULT_STALE_SECONDS
    """For how long a gang may run below its minimum before it is evicted."""
    has_min_runtime: bool = False
    """The pod cannot be preempted until it has run for some time."""
    is_assumed: bool = False
    """The input has no SchedulingShard."""
