"""Volcano's default actions over time, written plainly from its sources. It shares no code with podfit.

Every figure is worked out anew in each session, and every job is tried. The choice of nodes must not matter, so there
is either one node, or each pod fills a node.
"""

from collections import Counter
from dataclasses import dataclass, field

RESOURCES = ("cpu", "gpu", "pods")
"""CPUs and GPUs are in thousandths."""


@dataclass
class Queue:
    name: str
    weight: int = 1
    priority: int = 0
    capability: dict = field(default_factory=dict)
    guarantee: dict = field(default_factory=dict)
    deserved: dict = field(default_factory=dict)


@dataclass
class Job:
    name: str
    queue: str
    arrival: int
    duration: int
    pod: dict
    replicas: int
    minimum: int
    priority: int
    is_volcano_job: bool
    """Its pods are created only after it is enqueued."""
    phase: str = "Pending"
    created: bool = False
    starts: list = field(default_factory=list)
    running: list = field(default_factory=list)
    """The end and the node of each pod."""

    def times(self, count):
        return Counter({name: amount * count for name, amount in self.pod.items()})

    @property
    def waiting(self):
        return self.replicas - len(self.starts) if self.created else 0


def total_of(amounts):
    return sum(amounts, Counter())


class Volcano:
    def __init__(self, node, count, queues, plugin="proportion", overcommit=1.2):
        self.free = [Counter(node) for _ in range(count)]
        self.total = total_of(self.free)
        self.queues = {each.name: each for each in queues}
        self.plugin = plugin
        self.overcommit = overcommit

    def run(self, jobs):
        """By job, when each of its pods starts."""
        now = -1
        while later := [time for job in jobs for time in (job.arrival, *(end for end, _ in job.running)) if time > now]:
            now = min(later)
            for job in jobs:
                for end, node in list(job.running):
                    if end == now:
                        job.running.remove((end, node))
                        self.free[node].update(job.pod)
            present = [job for job in jobs if job.arrival <= now and (job.running or len(job.starts) < job.replicas)]
            while self.session(present, now):
                pass
        return {job.name: job.starts for job in jobs}

    def session(self, jobs, now):
        """Whether anything has changed."""
        before = [(job.phase, len(job.starts)) for job in jobs]
        for job in jobs:
            job.created = job.phase != "Pending" or not job.is_volcano_job
        self.jobs = jobs
        self.deserved = self.by_weight() if self.plugin == "proportion" else self.as_stated()
        self.enqueue()
        self.allocate(now)
        return before != [(job.phase, len(job.starts)) for job in jobs]

    def of(self, queue):
        return [job for job in self.jobs if job.queue == queue]

    def allocated(self, queue):
        return total_of(job.times(len(job.running)) for job in self.of(queue))

    def capability(self, name):
        queue = self.queues[name]
        kept = total_of(Counter(each.guarantee) for each in self.queues.values())
        left = {each: max(self.total[each] - kept[each], 0) + queue.guarantee.get(each, 0) for each in RESOURCES}
        return {each: min(left[each], queue.capability.get(each, left[each])) for each in RESOURCES}

    def as_stated(self):
        return {
            name: {
                each: max(min(queue.deserved.get(each, 0), self.capability(name)[each]), queue.guarantee.get(each, 0))
                for each in RESOURCES
            }
            for name, queue in self.queues.items()
        }

    def by_weight(self):
        names = list(dict.fromkeys(job.queue for job in self.jobs))
        deserved = {name: dict.fromkeys(RESOURCES, 0.0) for name in names}
        remaining = {each: float(self.total[each]) for each in RESOURCES}
        met = set()
        while weights := sum(self.queues[name].weight for name in names if name not in met):
            given = Counter()
            for name in [name for name in names if name not in met]:
                queue = self.queues[name]
                request = total_of(job.times(len(job.running) + job.waiting) for job in self.of(name))
                old = dict(deserved[name])
                for each in RESOURCES:
                    amount = old[each] + remaining[each] * (queue.weight / weights)
                    amount = min(amount, self.capability(name)[each], request[each])
                    deserved[name][each] = max(amount, queue.guarantee.get(each, 0))
                    given[each] += deserved[name][each] - old[each]
                if all(request[each] < deserved[name][each] + 0.1 for each in RESOURCES) or deserved[name] == old:
                    met.add(name)
            old = remaining
            remaining = {each: max(old[each] - given[each], 0) for each in RESOURCES}
            if remaining == old or (remaining["cpu"] < 0.1 and remaining["gpu"] < 0.1):
                break
        return deserved

    def queue_order(self, name):
        deserved = {each: amount for each, amount in self.deserved[name].items() if amount >= 0.1}
        share = max((self.allocated(name)[each] / amount for each, amount in deserved.items()), default=0)
        is_best_effort = self.plugin == "capacity" and not deserved
        return -self.queues[name].priority, 1 if is_best_effort else share, is_best_effort, name

    def job_order(self, job):
        share = max(amount * len(job.running) / self.total[each] for each, amount in job.pod.items())
        return -job.priority, len(job.starts) >= job.minimum, share, job.arrival

    def enqueue(self):
        for name in sorted({job.queue for job in self.jobs}, key=self.queue_order):
            for job in sorted((job for job in self.of(name) if job.phase == "Pending"), key=self.job_order):
                least = job.times(job.minimum)
                inqueue = [each for each in self.jobs if each.phase == "Inqueue"]
                used = self.total - total_of(self.free)
                in_cluster = least + total_of(each.times(each.minimum) for each in inqueue)
                in_queue = least + self.allocated(name)
                in_queue += total_of(each.times(each.minimum) for each in inqueue if each.queue == name)
                in_queue -= total_of(each.times(max(len(each.running) - each.minimum, 0)) for each in self.of(name))
                if all(
                    in_cluster[each] <= self.total[each] * self.overcommit - used[each]
                    and in_queue[each] <= self.capability(name)[each]
                    for each in ("cpu", "gpu")
                    if least[each]
                ):
                    job.phase = "Inqueue"

    def is_overused(self, name):
        allocated = self.allocated(name)
        is_used_up = all(amount < allocated[each] + 0.1 for each, amount in self.deserved[name].items())
        return self.plugin == "proportion" and is_used_up

    def allocate(self, now):
        untried = [job for job in self.jobs if job.phase != "Pending" and job.waiting]
        while untried := [job for job in untried if not self.is_overused(job.queue)]:
            name = min({job.queue for job in untried}, key=self.queue_order)
            job = min((job for job in untried if job.queue == name), key=self.job_order)
            if not self.start(job, now) or not job.waiting:
                untried.remove(job)

    def start(self, job, now):
        count = max(job.minimum - len(job.starts), 1)
        most = self.deserved[job.queue] if self.plugin == "proportion" else self.capability(job.queue)
        after = self.allocated(job.queue) + job.times(count)
        if any(job.pod[each] and after[each] > most[each] for each in ("cpu", "gpu")):
            return False
        nodes = [
            node
            for node, free in enumerate(self.free)
            for _ in range(min(free[each] // amount for each, amount in job.pod.items() if amount))
        ]
        if len(nodes) < count:
            return False
        for node in nodes[:count]:
            self.free[node].subtract(job.pod)
            job.running.append((now + job.duration, node))
            job.starts.append(now)
        job.phase = "Running"
        return True
