"""The one way to name an object: `web`, `shop/web`, `Deployment/web` or `Deployment/shop/web`.

The kind may be in any letter case, and in kubectl's short, plural and dotted forms: `deploy/web`, `pods/web-0`,
`deployment.apps/web`. A caller lists what the name may stand for as `Candidate`s, and `find` picks one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import suggestion

T = TypeVar("T")

_SHORT_KINDS = {
    "cj": "cronjob",
    "cm": "configmap",
    "deploy": "deployment",
    "ds": "daemonset",
    "hpa": "horizontalpodautoscaler",
    "limits": "limitrange",
    "lws": "leaderworkerset",
    "no": "node",
    "ns": "namespace",
    "pc": "priorityclass",
    "pdb": "poddisruptionbudget",
    "pg": "podgroup",
    "po": "pod",
    "pv": "persistentvolume",
    "pvc": "persistentvolumeclaim",
    "quota": "resourcequota",
    "rc": "replicationcontroller",
    "rs": "replicaset",
    "sc": "storageclass",
    "sts": "statefulset",
    "svc": "service",
    "vcjob": "job",
}
_MOST_COMPARED = 10_000
"""How many candidates are searched for a name that is spelt alike."""


class Candidate(NamedTuple, Generic[T]):
    """An object that a name may stand for."""

    kind: str
    key: str
    """`namespace/name`, or only the name of a node or another object with no namespace."""
    value: T
    """Whatever the caller wants back."""

    def __str__(self) -> str:
        return f"{self.kind}/{self.key}"


def short_name(name: str) -> str:
    """A name or a key without its kind and namespace. Only a candidate with the same short name can match a name."""
    return name.rpartition("/")[2]


def lookup(name: str, *groups: Iterable[Candidate[T]], namespace: str = "") -> Candidate[T] | None:
    """The candidate that a name stands for, or None. It is an error if it could stand for several.

    An earlier group hides a later one, as a workload hides a pod of its name. If `namespace` is given, a name that
    states none is looked for there before anywhere else.
    """
    if not isinstance(name, str):
        raise InputError(f"{name!r} is not a name such as 'web', 'shop/web' or 'Deployment/web'")
    short = short_name(name)
    namesakes = [[each for each in group if short_name(each.key) == short] for group in groups]
    if namespace:
        nearby = [[each for each in group if each.key in (short, f"{namespace}/{short}")] for group in namesakes]
        namesakes = nearby + namesakes
    # `deploy/web` is first taken for `web` in a namespace that is called `deploy`.
    for matches in (_matches_without_kind, _matches_with_kind):
        for group in namesakes:
            found = {str(each): each for each in group if matches(name, each)}
            if len(found) > 1:
                raise InputError(f"{name!r} could be {listing(found, 5)}; use one of these names")
            if found:
                return found.popitem()[1]
    return None


def find(name: str, *groups: Collection[Candidate[T]], what: str, namespace: str = "") -> T:
    """The value of the candidate that `lookup` gives. `what` says what was wanted, such as `workload or pod`."""
    found = lookup(name, *groups, namespace=namespace)
    if found is None:
        raise not_found(name, chain(*groups), what)
    return found.value


def not_found(name: str, candidates: Iterable[Candidate[Any]], what: str) -> InputError:
    """The error for a name that stands for none of the candidates, with the one that was probably meant."""
    short = short_name(name)
    known = list(candidates)
    if namesake := next((each for each in known if short_name(each.key) == short), None):
        return InputError(f"there is no {what} {name!r}; did you mean {namesake}?")
    spellings = [short_name(each.key) for each in islice(known, _MOST_COMPARED)]
    return InputError(f"there is no {what} {name!r}{suggestion(short, spellings)}")


def find_nodes(names: Iterable[str], nodes: Collection[str]) -> list[str]:
    """The nodes that `a`, `node/a` and the like stand for, each once."""
    found = []
    for name in names:
        if isinstance(name, str) and name in nodes:
            found.append(name)
        else:
            found.append(find(name, [Candidate("Node", node, node) for node in nodes], what="node"))
    return list(dict.fromkeys(found))


def _matches_without_kind(name: str, candidate: Candidate[Any]) -> bool:
    return name in (candidate.key, short_name(candidate.key))


def _matches_with_kind(name: str, candidate: Candidate[Any]) -> bool:
    written, _, rest = name.partition("/")
    return _spells_kind(written, candidate.kind) and _matches_without_kind(rest, candidate)


def _spells_kind(written: str, kind: str) -> bool:
    word = written.lower().partition(".")[0]
    singular = kind.lower()
    forms = (singular, f"{singular}s", f"{singular}es", f"{singular.removesuffix('y')}ies")
    return _SHORT_KINDS.get(word, word) in forms
