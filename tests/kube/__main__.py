"""Check podfit against the real kube-scheduler on many seeded clusters. Exits 1 on any disagreement."""

import argparse
import signal
import sys
from collections import Counter

from tests.kube import ControlPlane, conformance, recordings
from tests.kube.clusters import FAMILIES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kube", description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=100, help="how many seeds")
    parser.add_argument("--record", action="store_true", help="only save the traces, for the default tests")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the control plane is stopped too.
    totals = Counter(disagreements=0)
    with ControlPlane() as plane:
        for seed in range(options.first, options.first + options.seeds):
            if options.record:
                recordings.record(plane, options.family, seed)
                continue
            found, counts = conformance.check(plane, FAMILIES[options.family](seed))
            totals.update(counts, disagreements=len(found))
            print(f"seed {seed}:", "\n  ".join(found) or "agrees", flush=True)
    if not options.record:
        print(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    return bool(totals["disagreements"])


if __name__ == "__main__":
    sys.exit(main())
