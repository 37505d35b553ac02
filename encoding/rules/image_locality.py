"""Images that a node already has."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from podfit.encoding.context import Rule
from podfit.encoding.profile import Profile
from podfit.encoding.scorers import FixedScore, Scorer
from podfit.encoding.versions import SCORES_IMAGE_VOLUMES

_LEAST = 23 * 2**20
_MOST_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Rule):
    """A node scores the bytes that it need not pull, each image weighed by the share of nodes that have it."""

    name = "ImageLocality"

    @cached_property
    def _images(self) -> dict[str, tuple[int, list[int]]]:
        """Each image's size, and the nodes that have it."""
        images: dict[str, tuple[int, list[int]]] = {}
        for row, node in enumerate(self.nodes.nodes):
            for name, size in node.images:
                rows = images.setdefault(name, (size, [row]))[1]
                if rows[-1] != row:
                    rows.append(row)
        return images

    def scorers(self, pod: int, profile: Profile, weight: int) -> Iterator[Scorer]:
        spec = self.traits[pod].spec
        images = spec.images
        if self.context.snapshot.minor_version >= SCORES_IMAGE_VOLUMES:
            images += spec.volume_images
        names = [name if ":" in name.rpartition("/")[2] else f"{name}:latest" for name in images]
        cached = tuple(name for name in names if name in self._images)
        most = _MOST_PER_CONTAINER * (len(names) if cached else 1)

        def build() -> Scorer:
            total = np.zeros(len(self.nodes), np.int64)
            for size, rows in (self._images[name] for name in cached):
                total[rows] += int(size * (len(rows) / len(self.nodes)))
            scores = 100 * (total.clip(_LEAST, most) - _LEAST) // (most - _LEAST)
            scorer = FixedScore(self.name, weight, scores)
            # In a large cluster most images are on too few nodes to score on any, and those share one array.
            return scorer if scores.any() else self.context.once((self.name, weight), lambda: scorer)

        yield self.context.once((self.name, cached, most, weight), build)
