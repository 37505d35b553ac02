"""The real kube-scheduler as a referee, and podfit's conformance to it.

    with ControlPlane() as plane:                 # in a test, the `plane` fixture
        trace(plane, objects)                     # each attempt of the scheduler, with its scores
        verify(plane, objects, plan["placements"])  # the steps of a plan that its filters refuse
        schedule(plane, objects)                  # where it puts the pods, and how fast

No controller runs, so workloads are not expanded. The scheduler knows nothing of gangs or of shared GPUs.
"""

from tests.kube.control_plane import ControlPlane
from tests.kube.referee import schedule, trace, verify

__all__ = ["ControlPlane", "schedule", "trace", "verify"]
