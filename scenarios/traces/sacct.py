"""The fields of Slurm's `sacct`, as a table of jobs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podfit.encoding.caveats import caveat
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.columns import whole
from podfit.scenarios.formats.dates import clock_span, date_seconds
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.sheets import Notation, Sheet
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.limits import MAX_REPLICAS
from podfit.scenarios.traces.gaps import TraceGaps

COMMAND = "sacct -a -X -P -S START -o JobID,Partition,Submit,Start,Elapsed,Timelimit,State,AllocTRES,ReqTRES"
_IDS = ("jobid", "jobidraw")
_SIZES = ("alloctres", "reqtres", "alloccpus", "ncpus", "reqcpus", "allocgres")
_FIELDS = {*_IDS, *_SIZES, "jobname", "partition", "submit", "eligible", "start", "end", "state", "elapsed"}
_NO_VALUE = ("", "unknown", "none", "invalid", "unlimited", "partition_limit", "(null)")
_HEADER = ["job", "arrival", "duration", "cpu", "memory", "gpu", "queue", "gang", "time_limit", "nodes", "min_nodes"]
_UNITS = "KMGTP"
_UNFINISHED = ("RUNNING", "SUSPENDED", "R", "S")
_GPU_FIELDS = ("alloctres", "reqtres", "allocgres", "reqgres")
_NAMES_GPUS = re.compile(r"\b(?:gpu|shard|mps)(?::[^=,]*)?[:=][1-9]", re.IGNORECASE).search
"""`shard` and `mps` are parts of a GPU, whose size only Slurm's configuration has."""
_THROTTLED_ARRAY = re.compile(r".*_\[.*%([0-9]{1,9})\]")
"""Its group is how many of the array's tasks may run at once."""


class _Allocation(NamedTuple):
    """The resources of a whole job."""

    nodes: int
    cpus: int
    memory: int
    """Bytes."""
    gpus: int

    def per_node(self) -> tuple[float, ...]:
        return tuple(amount / max(self.nodes, 1) for amount in (self.cpus, self.memory, self.gpus))


class _LoggedJob(NamedTuple):
    place: str
    cells: tuple[str, ...]
    """Those of `_HEADER`, up to the counts of nodes."""
    size: _Allocation
    has_given_nodes: bool
    """`size.nodes` is what it was given, and not the least that it asked for."""


def is_sacct_field(title: str) -> bool:
    return field_name(title) in _FIELDS


def field_name(title: str) -> str:
    return re.sub("[ _]", "", title.lower())


def is_sacct(header: Sequence[str]) -> bool:
    """A table of the user's own may have a `job_id` and an `elapsed` too, but has no TRES."""
    has_tres = any(field_name(title).endswith("tres") for title in header)
    titles = {field_name(title) if has_tres else title.lower() for title in header}
    has_own_field = not titles.isdisjoint((*_SIZES, "elapsed", "elapsedraw"))
    lacks_only_ids = (
        len(titles & _FIELDS) > 2 and not titles.isdisjoint(_SIZES) and titles.isdisjoint(("job", "job_id"))
    )
    return has_own_field and (lacks_only_ids or not titles.isdisjoint(_IDS)) and "name" not in titles


def jobs_of_sacct(sheet: Sheet, inventory: Inventory) -> Sheet:
    """The lines of `sacct` as a table of jobs. What cannot be replayed is noted in `inventory`."""
    titles = list(map(field_name, sheet.header))
    _check_fields(titles, sheet.source)
    if set(_GPU_FIELDS).isdisjoint(titles):
        subject = f"{sheet.source}: the GPUs, as it has no AllocTRES"
        inventory.caveats.append(caveat("trace-incomplete", subject))
    gaps = TraceGaps()
    gpu_types: set[str] = set()
    runs: Counter[str] = Counter()
    steps = 0
    throttles: dict[str, int] = {}
    jobs: list[_LoggedJob] = []
    for place, cells in sheet.rows:
        if list(cells) == sheet.header or not "".join(cells).strip("- "):
            continue
        with located(f"{sheet.source}: {place}"):
            if any(titles[len(cells) :]) or any(cells[len(titles) :]):
                raise InputError(f"it has {len(cells)} fields, and the header has {len(titles)}")
            record = _SacctLine(dict(zip(titles, cells, strict=False)), dict(zip(titles, sheet.header, strict=True)))
            steps += record.is_step
            pending_before = len(gaps.pending)
            if record.is_step or (duration := _duration(record, gaps)) is None:
                continue
            size = _size(record)
            if not (size.cpus or size.gpus):
                gaps.unknown.append(record.label)
                continue
            if not size.gpus and any(_NAMES_GPUS(record.cells.get(name, "")) for name in _GPU_FIELDS):
                gaps.uncounted_gpus.append(record.label)
            gpu_types.update(re.findall(r"gres/gpu:([^=,]+)=", record.cells.get("reqtres", "").lower()))
            job = record.get(*_IDS)
            gang = job.partition("+")[0] if "+" in job else ""
            amounts = map(str, (size.cpus, size.memory, size.gpus))
            shared = (record.get("eligible", "submit"), duration, *amounts, record.queue, gang, _limit(record))
            has_given_nodes = len(gaps.pending) == pending_before and bool(_given_nodes(record))
            if found := _THROTTLED_ARRAY.fullmatch(job):
                throttles[job] = int(found[1])
            for name in _array_tasks(job):
                runs[name] += 1
                run = name if runs[name] == 1 else f"{name}.run{runs[name]}"
                jobs.append(_LoggedJob(place, (run, *shared), size, has_given_nodes))
    if steps and not jobs and gaps == TraceGaps():
        raise InputError(f"{sheet.source}: sacct's output has only steps, and no job; export it with `{COMMAND}`")
    tasks = Counter(name.partition("_")[0] for name in runs)
    gaps.dependent += [job for job, most in throttles.items() if 0 < most < tasks[job.partition("_")[0]]]
    gaps.note_in(inventory, sheet.source)
    if len(gpu_types) > 1:
        inventory.caveats.append(caveat("trace-gpu-types", f"{sheet.source}: {', '.join(sorted(gpu_types))}"))
    else:
        inventory.gpu_types |= gpu_types
    return Sheet(sheet.source, _HEADER, _with_node_counts(jobs), omits_defaults=True, hides_spreading=True)


def _with_node_counts(jobs: Sequence[_LoggedJob]) -> list[tuple[str, Sequence[str]]]:
    """The rows of the table. A job keeps the number of nodes that it was given.

    A request is only a least number: `sbatch --ntasks 256` may show one node until it starts. It is kept too, unless
    it needs larger nodes than the other jobs are seen to have had.
    """
    given = [job.size.per_node() for job in jobs if job.has_given_nodes]
    largest = [max(amounts) for amounts in zip(*given, strict=True)] or [0, 0, 0]
    rows: list[tuple[str, Sequence[str]]] = []
    for job in jobs:
        is_kept = all(amount <= most for amount, most in zip(job.size.per_node(), largest, strict=True))
        nodes = str(job.size.nodes)
        rows.append((job.place, (*job.cells, nodes if is_kept else "0", nodes)))
    return rows


def _check_fields(titles: Sequence[str], source: str) -> None:
    has = set(titles)
    present = {
        "JobID": has.intersection(_IDS),
        "Submit": has & {"submit", "eligible"},
        "Elapsed": has & {"elapsed", "elapsedraw"} or has >= {"start", "end"},
        "AllocTRES": has.intersection(_SIZES),
    }
    if missing := [name for name, is_there in present.items() if not is_there]:
        raise InputError(f"{source}: sacct's output lacks {' and '.join(missing)}; export it with `{COMMAND}`")


class _SacctLine:
    """One line. Its fields go by their titles in lower case."""

    def __init__(self, cells: Mapping[str, str], titles: Mapping[str, str]) -> None:
        self.cells = cells
        self._titles = titles
        self.label = next(cells[name] for name in _IDS if name in cells)
        """Its id, which may have been cut short."""
        self.is_step = "." in self.label.partition("[")[0]
        self.state = cells.get("state", "").partition(" ")[0].rstrip("+").upper()
        # A job that has not started lists every partition that it may run in.
        self.queue = cells.get("queue", cells.get("partition", "")).partition(",")[0]

    def get(self, *names: str) -> str:
        """The first of those fields that has a value."""
        for name in names:
            text = self.cells.get(name, "")
            if text.endswith("+"):
                title = self._titles[name]
                raise InputError(f"{title}: sacct has cut {text!r} short; add --parsable2, or widen it as {title}%80")
            if text.lower() not in _NO_VALUE:
                return text
        return ""


def _duration(record: _SacctLine, gaps: TraceGaps) -> str | None:
    """The job's run time, as the cell of a table. None for a job that is left out."""
    elapsed = record.get("elapsedraw", "elapsed")
    if ":" not in elapsed and not elapsed.isdecimal() and record.get("elapsedraw"):
        # A spreadsheet has grouped its digits.
        with located("ElapsedRaw"):
            elapsed = str(whole(elapsed, Notation(None, None)))
    is_instant = not elapsed.strip("0:")
    if "start" in record.cells and not record.get("start"):
        has_started = False
    elif "alloctres" in record.cells:
        has_started = bool(record.cells["alloctres"]) or not is_instant
    else:
        has_started = not (elapsed and is_instant and record.state.startswith(("CA", "PENDING", "PD")))
    if has_started:
        if record.state in _UNFINISHED or record.cells.get("end", "").lower() == "unknown":
            gaps.running.append(record.label)
        if elapsed := elapsed or _from_start_to_end(record):
            return _as_span(elapsed)
    elif record.state not in ("PENDING", "PD", "") or (not record.state and record.get("end")):
        gaps.cancelled.append(record.label)
        return None
    elif limit := record.get("timelimit"):
        gaps.pending.append(record.label)
        return _as_span(limit)
    gaps.unknown.append(record.label)
    return None


def _limit(record: _SacctLine) -> str:
    """The requested time, as the cell of a table. A replay can do without one that was cut short."""
    if (minutes := record.cells.get("timelimitraw", "")).isdecimal():
        return f"{minutes}m"
    span = _as_span(record.cells.get("timelimit", ""))
    return "" if clock_span(span) is None else span


def _as_span(text: str) -> str:
    """Slurm leaves out the hours of a short time."""
    return f"0:{text}" if clock_span(f"0:{text}") is not None else text


def _from_start_to_end(record: _SacctLine) -> str:
    times = [record.get("start"), record.get("end")]
    start, end = (int(text) if text.isdecimal() else date_seconds(text, None) for text in times)
    return "" if start is None or end is None else f"{max(end - start, 0):.0f}"


def _size(record: _SacctLine) -> _Allocation:
    """What the job was given or else what it asked for. `gres/gpu` is the sum of all `gres/gpu:TYPE`."""
    tres = dict(item.partition("=")[::2] for item in record.get("alloctres", "reqtres").lower().split(","))
    nodes = _given_nodes(record) or _amount(tres.get("node") or record.get("nnodes", "reqnodes").partition("-")[0])
    cpus = _amount(tres.get("cpu", "")) or _amount(record.get("alloccpus", "ncpus")) or _amount(record.get("reqcpus"))
    typed = sum(_amount(count) for name, count in tres.items() if name.startswith("gres/gpu:"))
    gpus = _amount(tres.get("gres/gpu", "")) or typed or _gpus_of_gres(record, max(nodes, 1))
    memory = tres.get("mem") or record.get("reqmem").removesuffix("?")
    # Before Slurm 21.08, ReqMem says whether it is for each core or for each node.
    times = {"c": cpus, "n": max(nodes, 1)}.get(memory[-1:], 1)
    return _Allocation(nodes, cpus, times * _amount(memory.rstrip("cn"), bare_unit="M"), gpus)


def _given_nodes(record: _SacctLine) -> int:
    """How many nodes a job that has started was given; 0 if no field says."""
    found = re.search(r"(?:^|,)node=([^,]+)", record.get("alloctres").lower())
    text = found[1] if found else record.get("nnodes", "allocnodes")
    return 0 if "-" in text else _amount(text)


def _gpus_of_gres(record: _SacctLine, nodes: int) -> int:
    """From the fields of Slurm before 20.11. AllocGRES is for the whole job, and ReqGRES by default for each node."""
    gpus = r"gpu(?::(?![0-9]+(?:$|[,(]))[^:,(]+)?(?::([0-9]{1,9}))?(?=$|[,(])"
    if allocated := sum(int(count or 0) for count in re.findall(f"(?:^|,){gpus}", record.get("allocgres"))):
        return allocated
    requested = re.findall(f"(?:^|,)(PER_NODE:|PER_JOB:|){gpus}", record.get("reqgres"))
    return sum(int(count or 1) * (1 if scope == "PER_JOB:" else nodes) for scope, count in requested)


def _amount(text: str, bare_unit: str = "") -> int:
    """Slurm's units are powers of 1024, for counts too."""
    found = re.fullmatch(rf"([0-9]{{1,18}}(?:\.[0-9]+)?)([{_UNITS}]?)", text.upper() or "0")
    if found is None:
        raise InputError(f"{text[:60]!r} is not an amount such as 8 or 62.50G")
    unit = found[2] or bare_unit
    return round(float(found[1]) * (1 << 10 * (_UNITS.index(unit) + 1) if unit else 1))


def _array_tasks(job: str) -> list[str]:
    """The tasks of an array that have not started share one line, such as `12_[3-9:2,15%4]`."""
    array, bracket, ranges = job.partition("_[")
    if not bracket:
        return [job]
    tasks: list[str] = []
    for item in ranges.removesuffix("]").partition("%")[0].split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", item)
        if found is None or not ranges.endswith("]"):
            raise InputError(f"JobID: the tasks of {job[:80]!r} are cut short; run sacct with SLURM_BITSTR_LEN=0")
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if len(tasks) + len(numbers) > MAX_REPLICAS:
            raise InputError(f"JobID: {job[:80]!r} has more than the limit of {MAX_REPLICAS:,} tasks")
        tasks += (f"{array}_{number}" for number in numbers)
    return tasks
