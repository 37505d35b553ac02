"""A Kubernetes capacity planner: plans that kube-scheduler accepts, with proved bounds.

Each name is imported when it is first used, so that `podfit --help` loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from podfit.version import VERSION

if TYPE_CHECKING:
    from podfit.answer import Answer as Answer
    from podfit.batch.result import Batch as Batch
    from podfit.batch.running import load_results as load_results
    from podfit.batch.running import run as run
    from podfit.encoding.errors import InputError as InputError
    from podfit.encoding.profile import Plugin as Plugin
    from podfit.encoding.profile import Profile as Profile
    from podfit.questions.consolidate import Consolidation as Consolidation
    from podfit.questions.consolidate import consolidate as consolidate
    from podfit.questions.drain import Drain as Drain
    from podfit.questions.drain import drain as drain
    from podfit.questions.explain import Explanation as Explanation
    from podfit.questions.explain import explain as explain
    from podfit.questions.fragmentation import Fragmentation as Fragmentation
    from podfit.questions.fragmentation import fragmentation as fragmentation
    from podfit.questions.headroom import Headroom as Headroom
    from podfit.questions.headroom import headroom as headroom
    from podfit.questions.inspect import Inspection as Inspection
    from podfit.questions.inspect import inspect as inspect
    from podfit.questions.largest_gang import LargestGang as LargestGang
    from podfit.questions.largest_gang import largest_gang as largest_gang
    from podfit.questions.make_room import Disruption as Disruption
    from podfit.questions.make_room import make_room as make_room
    from podfit.questions.matrices import Matrices as Matrices
    from podfit.questions.matrices import matrices as matrices
    from podfit.questions.parts.size_result import Sized as Sized
    from podfit.questions.place import Plan as Plan
    from podfit.questions.place import place as place
    from podfit.questions.simulate import Simulation as Simulation
    from podfit.questions.simulate import simulate as simulate
    from podfit.questions.size import size as size
    from podfit.questions.snapshot import SavedCluster as SavedCluster
    from podfit.questions.snapshot import snapshot as snapshot
    from podfit.scenarios.bundled import example as example
    from podfit.scenarios.cluster import Cluster as Cluster
    from podfit.scenarios.cluster import load as load
    from podfit.simulation.simulator import Simulator as Simulator

__version__ = VERSION

_NAMES_IN = {
    "batch.result": ("Batch",),
    "batch.running": ("load_results", "run"),
    "encoding.errors": ("InputError",),
    "questions.consolidate": ("Consolidation", "consolidate"),
    "questions.drain": ("Drain", "drain"),
    "encoding.profile": ("Plugin", "Profile"),
    "simulation.simulator": ("Simulator",),
    "questions.explain": ("Explanation", "explain"),
    "questions.fragmentation": ("Fragmentation", "fragmentation"),
    "questions.headroom": ("Headroom", "headroom"),
    "questions.inspect": ("Inspection", "inspect"),
    "questions.largest_gang": ("LargestGang", "largest_gang"),
    "questions.make_room": ("Disruption", "make_room"),
    "questions.matrices": ("Matrices", "matrices"),
    "questions.place": ("Plan", "place"),
    "questions.snapshot": ("SavedCluster", "snapshot"),
    "questions.simulate": ("Simulation", "simulate"),
    "questions.size": ("size",),
    "questions.parts.size_result": ("Sized",),
    "answer": ("Answer",),
    "scenarios.bundled": ("example",),
    "scenarios.cluster": ("Cluster", "load"),
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'podfit' has no attribute {name!r}")
        return getattr(import_module(f"podfit.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
