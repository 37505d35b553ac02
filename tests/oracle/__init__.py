"""A plain, slow and obvious judge of placements. It reads raw Kubernetes dicts and imports nothing from podfit.

Workloads are not expanded: give it Pods.

    faults(objects, plan["placements"])     what is wrong with a plan; empty if nothing
    values(objects, plan["placements"])     what the plan admits in each priority tier
    BruteForce(objects).optimum("cpu")      what the best plan admits
    BruteForce(objects).assignments         every outcome that some valid plan reaches
    World(objects).feasible("default/web")  the nodes that would take a pod now
    instances.rules(seed)                   a cluster small enough for all of these
"""

from tests.oracle import instances
from tests.oracle.brute_force import BruteForce
from tests.oracle.plans import bind, faults, values
from tests.oracle.world import World

__all__ = ["BruteForce", "World", "bind", "faults", "instances", "values"]
