"""Make a command of a function that returns a result."""

import inspect
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from podfit.cli import options
from podfit.cli.output import Output

if TYPE_CHECKING:
    from podfit.answer import Answer

_GROUPS: dict[str, Callable[..., Any]] = {"cluster": options.cluster, "search": options.search}


def question(ask: Callable[..., "Answer"]) -> Callable[..., None]:
    """A parameter named `cluster` or `search` stands for that group of options. The output options are added."""
    own = inspect.signature(ask).parameters
    groups = {name: build for name, build in _GROUPS.items() if name in own}
    parameters = [each for name, each in own.items() if name not in groups]
    for build in (*groups.values(), Output):
        parameters += inspect.signature(build).parameters.values()

    def command(**given: Any) -> None:
        def built(build: Callable[..., Any]) -> Any:
            return build(**{name: given.pop(name) for name in inspect.signature(build).parameters})

        output: Output = built(Output)
        output.check_export(given)
        asked = dict(given)
        arguments = {name: built(build) for name, build in groups.items()}
        with _interrupt_ends_search(enabled="search" in groups):
            result = ask(**arguments, **given)
        output.deliver(result, asked)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    command.__dict__["__signature__"] = inspect.Signature(keywords)
    command.__annotations__ = {each.name: each.annotation for each in keywords}
    command.__name__, command.__doc__ = ask.__name__, ask.__doc__
    return command


@contextmanager
def _interrupt_ends_search(enabled: bool) -> Iterator[None]:
    """The first Ctrl-C ends the search with the best that it has. A second one ends the program."""
    from podfit.searching import Surroundings, surroundings

    around = Surroundings(progress=True)

    def interrupt(*_: object) -> None:
        if around.stop.is_set() or not enabled:
            raise KeyboardInterrupt
        around.stop.set()

    token, handler = surroundings.set(around), signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        surroundings.reset(token)
