"""Where DaemonSets run."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from podfit.encoding.model import Pod, Template
from podfit.encoding.nodes import NodeTable


def daemon_pods(template: Template, nodes: NodeTable, covered: Container[str] = ()) -> list[Pod]:
    """A pending pod for each eligible node whose name is not in `covered`. Eligibility never depends on free room."""
    assert template.workload is not None
    spec = template.spec
    eligible = np.flatnonzero(nodes.named(spec.node_name) & nodes.selected_by(spec) & nodes.tolerated_by(spec))
    names = (nodes.names[row] for row in eligible.tolist())
    return [Pod(f"{template.workload.name}-{name}", template, target=name) for name in names if name not in covered]
