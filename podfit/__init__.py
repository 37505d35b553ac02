"""A Kubernetes capacity planner: plans that kube-scheduler accepts, with proved bounds.

`load` reads a cluster, and each question, such as `place`, `size` or `drain`, takes one and returns an `Answer`.

Each name is imported when it is first used, so that `podfit --help` loads no numerical library. Type checkers read
`__init__.pyi`, which `python -m tools.generate` writes.
"""

from importlib import import_module

from podfit.questions.registry import QUESTIONS
from podfit.version import VERSION

__version__ = VERSION

_MODULE_OF = {
    "Answer": "podfit.answer",
    "Cluster": "podfit.scenarios.cluster",
    "InputError": "podfit.encoding.errors",
    "Plugin": "podfit.encoding.profile",
    "Profile": "podfit.encoding.profile",
    "Simulator": "podfit.simulation.simulator",
    "example": "podfit.scenarios.bundled",
    "load": "podfit.scenarios.cluster",
    "load_results": "podfit.batch.running",
    **{question.function_name: question.module for question in QUESTIONS.values()},
    **{question.answer_class: question.module for question in QUESTIONS.values()},
}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'podfit' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
