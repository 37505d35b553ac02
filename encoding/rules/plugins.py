"""Filters and scorers that users add to a profile."""

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Filter, Mask
from podfit.encoding.context import Rule
from podfit.encoding.errors import InputError
from podfit.encoding.profile import Plugin, Profile
from podfit.encoding.scorers import FixedScore, Scorer


class UserPlugins(Rule):
    name = "UserPlugins"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        template = self.traits[pod].template
        for plugin in profile.plugins:
            if template and plugin.filter:
                verdicts = self._checked(plugin, plugin.filter(template, self.nodes.nodes), 1)
                yield Mask(plugin.name, f"node(s) didn't satisfy plugin(s) [{plugin.name}]", verdicts > 0)

    def scorers(self, pod: int, profile: Profile, weight: int) -> Iterator[Scorer]:
        template = self.traits[pod].template
        for plugin in profile.plugins:
            if template and plugin.score:
                scores = self._checked(plugin, plugin.score(template, self.nodes.nodes), 100)
                yield FixedScore(plugin.name, plugin.weight, scores)

    def _checked(self, plugin: Plugin, answer: Sequence[int], most: int) -> Ints:
        values = np.asarray(answer, np.int64)
        if values.shape != (len(self.nodes),) or ((values < 0) | (values > most)).any():
            wanted = "True or False" if most == 1 else f"a score from 0 to {most}"
            raise InputError(f"plugin {plugin.name}: it must give {wanted} for each of the {len(self.nodes)} nodes")
        return values
