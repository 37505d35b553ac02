"""The arrays that the solver sees."""

from __future__ import annotations

from podfit.arguments import takes_one_input
from podfit.plots.catalogue import Plottable
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.solver.matrices import PodNodeMatrices, matrices_of
from podfit.solver.prepared import Prepared


class Matrices(PodNodeMatrices, Plottable):
    """A row for each signature of pending pods and a column for each node, before any of those pods is placed."""

    question = "matrices"

    def __repr__(self) -> str:
        return f"Matrices({len(self.pods):,} signatures x {len(self.nodes):,} nodes, resources {self.resources})"


@takes_one_input
@describes_shared_parameters
def matrices(cluster: Cluster | Source) -> Matrices:
    """The feasibility and score matrices of the cluster's pending pods."""
    return Matrices(**vars(matrices_of(Prepared(as_cluster(cluster).snapshot))))
