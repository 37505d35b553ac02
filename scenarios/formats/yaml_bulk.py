"""A shortcut for large YAML dumps: most of a pod's text is blanked before the parser sees it."""

from __future__ import annotations

import re

# In these patterns, ~ stands for a line break and the indentation of the fields of metadata, spec and status.
_SCALAR = r"""[ ](?:"[^"\n]*+"|'[^'\n]*+'|[^"'|>\n]*+)\r?(?=\n)"""
"""A value that ends on its line. The line could be within a long quoted text, and must not take its closing quote."""
_ITEM_FIELD = rf"""(?:
    (?:env|envFrom|args|command|volumeMounts):\r?~[ ][ ]-[ ].*+(?:~[ ][ ][- ][ ].*+|\n\r?(?=\n))*+
  | (?:(?:live|readi)nessProbe|startupProbe|lifecycle|securityContext|projected|state|lastState|user):
    \r?(?:~[ ][ ][ ][ ].*+|\n\r?(?=\n))++
  | (?:terminationMessage(?:Path|Policy)|imagePullPolicy|imageID|containerID|restartCount):{_SCALAR}(?!~[ ][ ][ ])
)"""
"""Of a container, a volume or a container's status."""
_FIELD = rf"""(?:
    [ ][ ]{_ITEM_FIELD}
  | (?:managedFields|podIPs|hostIPs):\r?(?:~[- ][ ].*+)++
  | (?:creationTimestamp|resourceVersion|dnsPolicy|enableServiceLinks|serviceAccount(?:Name)?|hostIP|podIP|qosClass
    |startTime|terminationGracePeriodSeconds):{_SCALAR}(?!~[ ])
  | -[ ]lastProbeTime:[ ]null\r?(?:~[ ][ ](?:lastTransitionTime|observedGeneration):.*+)++
    ~[ ][ ]status:[ ]["']True["']\r?~[ ][ ]type:.*+(?!~[ ])
)"""
_BULK = rf"~(?:(-[ ]){_ITEM_FIELD}|{_FIELD})(?:~{_FIELD})*+"
_LEAST_BYTES = 100_000


def without_bulk(text: bytes) -> bytes:
    """A List or a stream of objects in kubectl's layout, without the blocks that podfit never reads.

    That more than halves the time to parse a dump. A small text, and any with an anchor, is returned as it is.
    """
    if len(text) < _LEAST_BYTES or re.search(rb" &(?<=[:-] &)\S+\s", text):
        return text
    indent = 4 if re.search(rb"^items:\r?\n- ", text[:1000], re.MULTILINE) else 2
    stand_in = b"\n" + b" " * indent + b"- _:"

    def blank(found: re.Match[bytes]) -> bytes:
        # A field that opens an item of a list leaves a stand-in, and all lines keep their numbers.
        return (stand_in if found[1] else b"\n") + b"\n" * (found[0].count(b"\n") - 1)

    return re.sub(_BULK.replace("~", r"\n" + "[ ]" * indent).encode(), blank, text, flags=re.VERBOSE)
