"""The descriptions of the parameters that mean the same in several questions."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from podfit.questions.parameters import introduction_of, parameters_of

F = TypeVar("F", bound=Callable[..., Any])

_DESCRIPTIONS = {
    "cluster": "A Cluster, or anything that `load` reads.",
    "region": (
        "Whose prices count, if the catalog has several. By default, that of the zones or of the cluster's nodes."
    ),
    "arch": (
        'The architectures that may be bought, such as "amd64,arm64", or "any". '
        "By default, those of the cluster's nodes."
    ),
    "capacity_type": (
        'Which of "on-demand", "spot" and "reserved" may be bought, or "any". '
        "By default, those of the cluster's nodes."
    ),
    "cloud": (
        'Whose formula turns the catalog\'s raw sizes into room for pods, or "none" if they are allocatable already. '
        "By default, the catalog and the cluster tell."
    ),
    "max_pods": "The most pods on a new node whose row does not say. By default, what its cloud allows at the least.",
    "currency": 'That of the prices, such as "EUR", if they do not say.',
    "price_period": "What a price is for, if it does not say. The catalog's prices for other periods are converted.",
    "assume": "The ids of caveats to accept, so that they no longer stand against the answer.",
    "time_limit": "Seconds for the whole search.",
    "seed": "Decides ties.",
    "deterministic": "Count work in place of time, so that the same input and `seed` always give the same answer.",
}
_INDENT = "    "
_WIDTH = 116


def describes_shared_parameters(question: F) -> F:
    """Decorates a question, so that its docstring also describes the shared parameters which it leaves out."""
    lines = [introduction_of(question), "", "Parameters", "----------"]
    for each in parameters_of(question):
        description = each.description or _DESCRIPTIONS.get(each.name, "")
        wrapped = textwrap.fill(description, _WIDTH, break_on_hyphens=False)
        lines += [each.name, textwrap.indent(wrapped, _INDENT)]
    question.__doc__ = "\n".join(lines)
    return question
