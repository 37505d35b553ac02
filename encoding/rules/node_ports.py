"""Host ports."""

from collections import defaultdict
from collections.abc import Iterator

from podfit.encoding.constraints import Exclusion, Filter
from podfit.encoding.context import Context, Rule
from podfit.encoding.profile import Profile

_EVERY_ADDRESS = "0.0.0.0"


class NodePorts(Rule):
    """Two pods on a node cannot use one port and protocol on the same address."""

    name = "NodePorts"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._users: defaultdict[tuple[int, str], list[tuple[str, int]]] = defaultdict(list)
        for pod, traits in enumerate(self.traits):
            for each in traits.spec.host_ports:
                self._users[each.port, each.protocol].append((each.ip, pod))

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        for wanted in self.traits[pod].spec.host_ports:
            users = self._users[wanted.port, wanted.protocol]
            clashing = (user for ip, user in users if ip == wanted.ip or _EVERY_ADDRESS in (ip, wanted.ip))
            counter = self.context.counter(self.context.each_node(), clashing)
            reason = "node(s) didn't have free ports for the requested pod ports"
            yield self.context.shared(Exclusion, self.name, reason, counter)
