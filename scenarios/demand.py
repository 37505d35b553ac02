"""Growth: every workload a number of times its size."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from math import ceil, inf
from numbers import Real

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.node_loss import Fate, fate
from podfit.encoding.spec import PodSpec
from podfit.scenarios import edits
from podfit.scenarios.assembly import Assembly
from podfit.scenarios.formats.tables import ROW
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.limits import MAX_PODS
from podfit.scenarios.targets import Target, TargetIndex
from podfit.scenarios.workloads.training import OPERATORS


def scale_demand(
    inventory: Inventory, index: TargetIndex, assembly: Assembly, factor: float, names: Sequence[str]
) -> None:
    if isinstance(factor, bool) or not isinstance(factor, Real) or not 0 <= float(factor) < inf:
        raise InputError(f"{factor!r} is not a factor of 0 or more")
    # As written, so that 1.1 times 10 is 11 and is not rounded up to 12.
    times = Fraction(str(factor))
    chosen = {str(index.find(name)) for name in names}
    sizes, specs, in_gangs = _sizes(assembly)
    if chosen:
        sizes = Counter({name: size for name, size in sizes.items() if name in chosen})
        if daemons := sorted(name for name in chosen if name.startswith("DaemonSet/")):
            raise InputError(f"{daemons[0]}: a DaemonSet cannot be scaled: it has a pod on each eligible node")
    if sizes.total() * times > MAX_PODS:
        raise InputError(f"{factor} times {sizes.total():,} pods are more than the limit of {MAX_PODS:,}")
    targets = {name: index.find(name) for name in sizes}
    if whole := [name for name, target in targets.items() if name in in_gangs or _has_roles(target)]:
        raise InputError(
            f"more demand could mean larger jobs or more jobs, for {listing(whole)}; "
            "name the workloads that grow, and scale or add the jobs"
        )
    if times == 1:
        return
    singles: defaultdict[PodSpec, list[Target]] = defaultdict(list)
    for name, target in targets.items():
        if sizes[name] == 1 and target.kind in ("Pod", ROW) and not chosen:
            singles[specs[name]].append(target)
        else:
            edits.scale(inventory, target, ceil(sizes[name] * times))
    # Rounding each single pod up would double a trace at any growth. Taken shape by shape, the mix stays as it is.
    for number, target in enumerate(target for alike in singles.values() for target in alike):
        edits.scale(inventory, target, ceil((number + 1) * times) - ceil(number * times))


def _sizes(assembly: Assembly) -> tuple[Counter[str], dict[str, PodSpec], set[str]]:
    """By `Kind/namespace/name`: the pods of each workload or bare pod, their spec, and which are in gangs."""
    sizes: Counter[str] = Counter()
    specs = {}
    in_gangs = set()
    for pod in (*assembly.snapshot.pods, *(each.pod for each in assembly.snapshot.refused)):
        template = pod.template
        if fate(template, pod.terminating) is Fate.GOES_WITH_NODE or pod.name in assembly.surge_pods:
            continue
        name = f"{template.workload.kind}/{template.workload.name}" if template.workload else f"Pod/{pod.name}"
        sizes[name] += 1
        specs[name] = template.spec
        if template.gang:
            in_gangs.add(name)
    return sizes, specs, in_gangs


def _has_roles(target: Target) -> bool:
    return target.manifest is not None and target.manifest.identity[:2] in OPERATORS
