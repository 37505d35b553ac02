"""Host ports."""

from collections import defaultdict
from collections.abc import Iterator

from podfit.encoding.constraints import Exclusion, Filter
from podfit.encoding.context import Context, Rule
from podfit.encoding.profile import Profile
from podfit.encoding.spec import HostPort


class NodePorts(Rule):
    """Two pods on a node cannot use one port and protocol on the same address."""

    name = "NodePorts"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._users: defaultdict[int, list[tuple[HostPort, int]]] = defaultdict(list)
        for pod, traits in enumerate(self.traits):
            for each in traits.spec.host_ports:
                self._users[each.port].append((each, pod))

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        for wanted in self.traits[pod].spec.host_ports:
            clashing = (user for used, user in self._users[wanted.port] if wanted.clashes_with(used))
            counter = self.context.counter(self.context.each_node(), clashing)
            reason = "node(s) didn't have free ports for the requested pod ports"
            yield self.context.shared(Exclusion, self.name, reason, counter)
