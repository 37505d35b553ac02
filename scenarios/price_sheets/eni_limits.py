"""How many pods the network interfaces (ENIs) of an EC2 type have addresses for."""

from __future__ import annotations

import re
from typing import NamedTuple


class PodRange(NamedTuple):
    """A node's limit of pods, which is known to lie between two figures."""

    least: int
    most: int


_Steps = tuple[tuple[int, int], ...]
"""(vCPUs, pods), ascending: a type has the pods of the last step whose vCPUs it reaches."""

_USUAL: _Steps = ((0, 8), (2, 29), (4, 58), (16, 234), (64, 737))
_HIGHEST: _Steps = ((0, 40), (2, 78), (4, 118), (8, 254), (12, 314), (16, 506), (24, 632), (48, 1010), (96, 1514))
_LOWEST: _Steps = ((0, 4), (2, 8), (16, 29), (64, 51))
_FAMILIES: tuple[tuple[str, _Steps, _Steps], ...] = (
    (r"(c6in|[mr]6id?n)\.(32xlarge|metal)", ((0, 394),), ((0, 394),)),
    (
        r"([cmr](5[adn]*|[67](a|i|id|idn|in|iz|i-flex|g|gd|gn)|8gd?)|x2gd|x8g|i4g|i8g|im4gn|i7i)\.[0-9a-ln-z]",
        _USUAL,
        _USUAL,
    ),
    (r"([cmr](5[adn]*|[67](a|i|id|g|gd|gn)|8gd?)|x2gd|x8g)\.m", _USUAL, (*_USUAL[:3], (16, 737))),
    (r"g4dn\.", ((0, 29), (32, 58), (96, 737)), ((0, 29), (32, 58), (48, 234), (96, 737))),
    (r"g5\.", ((0, 58), (16, 234)), ((0, 58), (16, 234), (48, 737))),
    (r"(g6|gr6|g5g|p4de?|p3dn|i4i)\.", ((0, 29), (4, 58), (16, 234)), _USUAL),
    (r"p5en?\.|p5\.|p6-", ((0, 100),), ((0, 198),)),
    (r"m4\.|g6f\.", ((0, 20), (4, 58), (16, 234)), _USUAL),
    (r"[cmr][4-9]|[ixz][1-9](?!e\.)|g[67]e?\.|a1\.|is4gen", ((0, 8), (2, 29), (4, 58), (16, 234)), _HIGHEST),
)
"""For the names that match, the first match deciding: the least and the most pods."""
_BURSTABLE = {"nano": 4, "micro": 4, "small": 11, "medium": 17, "large": 35, "xlarge": 58, "2xlarge": 58}
_BURSTABLE_EXCEPTIONS = {"t3a.small": 8, "t2.xlarge": 44, "t2.2xlarge": 44}


def pods_of_interfaces(interfaces: int, addresses_each: int) -> int:
    """Each interface keeps one address for itself, and two pods use the host's network."""
    return interfaces * max(addresses_each - 1, 0) + 2


def pods_of_type(name: str, vcpus: int) -> PodRange:
    """Exact for the common families. For the others it is the range that types of that size have."""
    family, _, size = name.partition(".")
    if family in ("t2", "t3", "t3a", "t4g") and size in _BURSTABLE:
        pods = _BURSTABLE_EXCEPTIONS.get(name, _BURSTABLE[size])
        return PodRange(pods, pods)
    for pattern, least, most in _FAMILIES:
        if re.match(pattern, name):
            return PodRange(_at(least, vcpus), _at(most, vcpus))
    return PodRange(_at(_LOWEST, vcpus), _at(_HIGHEST, vcpus))


def _at(steps: _Steps, vcpus: int) -> int:
    return [pods for start, pods in steps if start <= vcpus][-1]
