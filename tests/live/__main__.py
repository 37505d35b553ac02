"""Carry podfit's answers out on seeded live clusters, and count them. Exits 1 if any was false."""

import argparse
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.live import experiments
from tests.live.cluster import LiveCluster


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.live", description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=experiments.EXPERIMENTS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds of each kind")
    parser.add_argument("--keep", type=Path, help="a folder for each run's inputs, answer and last pods")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the control plane is stopped too.
    counts = {kind: Counter() for kind in options.kinds}
    with LiveCluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        for seed in range(options.first, options.first + options.seeds):
            for kind in options.kinds:
                folder = Path(options.keep or scratch) / f"{kind}-{seed}"
                counts[kind][_run(cluster, kind, seed, folder).verdict] += 1
    for kind, own in counts.items():
        print(f"{kind}:", ", ".join(f"{own[verdict]} {verdict}" for verdict in experiments.VERDICTS))
    return any(own["false yes"] or own["false no"] for own in counts.values())


def _run(cluster, kind, seed, folder):
    folder.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    comparison = experiments.run(cluster, kind, seed, folder)
    print(f"{kind} {seed} ({time.monotonic() - started:.0f} s) {comparison}", flush=True)
    (folder / "answer.txt").write_text(f"{comparison}\n\n{comparison.answer}\n")
    (folder / "last-pods.json").write_text(json.dumps(cluster.view["Pod"]))
    return comparison


if __name__ == "__main__":
    sys.exit(main())
