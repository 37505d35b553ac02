"""What `consolidate` saves under each policy: `python -m benchmarks.consolidation [DATA] [--only WORD]`.

The `apps` clusters are first placed by the kube policy, so that their pods run. In `manifests` they are not.
"""

import argparse
import time
from pathlib import Path

import podfit
from benchmarks.data_tools import made


def running(cluster):
    return podfit.place(cluster, policy="kube", time_limit=120).apply()


def questions(data, seeds):
    """For each line of the table: its group, its title, what makes its cluster, and the options of its question."""
    case = data / "tools" / "make-case"
    dump = data / "tools" / "make-dump"
    catalog = data / "catalogs" / "aws-us-east-1.csv"
    for group, options in (("apps", {}), ("catalog", {"catalog": catalog}), ("survive", {"survive": "node"})):
        flags = ["--stateless"] if group == "survive" else []
        for seed in range(seeds):
            yield group, f"seed {seed}", lambda s=seed, f=flags: running(made(case, "apps", "--seed", s, *f)), options
    for seed in range(seeds):
        yield "manifests", f"seed {seed}", lambda s=seed: made(case, "apps", "--seed", s), {}
    yield "dump", "300 nodes", lambda: made(dump, "--nodes", 300), {}
    yield "large", "2,000 nodes", lambda: running(made(case, "apps", "--nodes", 2000)), {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--only", default="", help="run the groups whose name has this text")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--deterministic", action="store_true", help="count work in place of time")
    parser.add_argument("--once", action="store_true", help="take the optimal saving from the default's own answer")
    arguments = parser.parse_args()
    print(f"{'cluster':22}{'kube':>9}{'optimal':>9}{'bound':>9}{'moves':>7}{'trials':>7}  {'verdict':8}{'cpu s':>6}")
    totals = {}
    for group, title, make, options in questions(arguments.data, arguments.seeds):
        if arguments.only not in group:
            continue
        cluster = make()
        started = time.process_time()
        kube = podfit.consolidate(cluster, deterministic=arguments.deterministic, **options)
        seconds = time.process_time() - started
        packed = kube
        if not arguments.once and "survive" not in options:
            packed = podfit.consolidate(cluster, policy="optimal", deterministic=arguments.deterministic, **options)
        totals.setdefault(group, []).append((kube.saving, packed.optimal_saving))
        bound = "" if packed.bound is None else f"{packed.bound:.4g}"
        print(
            f"{group + ', ' + title:22}{kube.saving:9.4g}{packed.optimal_saving:9.4g}{bound:>9}{len(kube.moves):7}"
            f"{kube.trials:7}  {kube.conclusion!s:8}{seconds:6.1f}",
            flush=True,
        )
    for group, pairs in totals.items():
        kube, optimal = map(sum, zip(*pairs, strict=True))
        print(f"{group}: {kube:.4g} of {optimal:.4g}, {kube / optimal:.0%}")


if __name__ == "__main__":
    main()
