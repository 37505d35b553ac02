"""Traces of the real scheduler, kept so that the default tests can check agreement without its binaries."""

import json
import zlib
from pathlib import Path

from tests.kube.clusters import FAMILIES
from tests.kube.referee import trace

FOLDER = Path(__file__).parent / "traces"


def _checksum(objects):
    return zlib.crc32(json.dumps(objects, sort_keys=True).encode())


def record(plane, family, seed):
    """Write a line that names the cluster, then one for each attempt."""
    objects = FAMILIES[family](seed)
    lines = [{"family": family, "seed": seed, "checksum": _checksum(objects)}, *trace(plane, objects)]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / f"{family}-{seed}.jsonl").write_text(text)


def read(path):
    """The objects of a recording, and the scheduler's attempts on them."""
    head, *attempts = map(json.loads, path.read_text().splitlines())
    family, seed = head["family"], head["seed"]
    objects = FAMILIES[family](seed)
    if _checksum(objects) != head["checksum"]:
        raise ValueError(
            f"the cluster has changed: run python -m tests.kube {family} --record --first {seed} --seeds 1"
        )
    return objects, attempts
