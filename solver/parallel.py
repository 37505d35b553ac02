"""Parts of a search on several cores at once.

Most of a search is Python and small array operations, which threads do not speed up. A forked process starts in
milliseconds with the encoded cluster already in its memory, where sending that to a new one would take seconds.
"""

from __future__ import annotations

import gc
import mmap
import multiprocessing
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from podfit.solver.budget import Budget

Result = TypeVar("Result")

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.6
"""How long a process may take to reply once its time is up."""
_MEMORY_BYTES = 1.8e9
"""A third process, or any later one, is started only if all of them are likely to stay within this."""
_SHARE_COPIED = 0.7
"""Of this process's memory, by a fork. Python writes to each object that it reads, so few pages stay shared."""


def free_cores(budget: Budget) -> int:
    """How many tasks to give `side_by_side` at once: one for each core, as far as the memory for their forks goes."""
    if not _can_fork():
        return 1
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    forks = int((_MEMORY_BYTES - resident) / (_SHARE_COPIED * resident))
    return min(budget.workers, 1 + max(forks, 1))


def _can_fork() -> bool:
    """Forking is safe only on Linux, and a daemon may not do it."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def side_by_side(
    budget: Budget,
    tasks: Sequence[Callable[[Budget], Result]],
    is_enough: Callable[[Result], bool] = lambda _: False,
) -> list[Result | None]:
    """The result of each task, which is given its budget.

    With a free core for each, the first task runs in this process and the others in forked ones, all until the budget
    ends. Otherwise they run in turn, and each gets an equal part of the time that is left. So a task must return all
    that it finds, in a form that can be pickled, and no task may depend on what another one changes.

    Once a result `is_enough`, the tasks after it are given up. Their results are None, as is that of a process that was
    killed or did not reply in time.
    """
    results: list[Result | None] = [None] * len(tasks)
    if not tasks:
        return results
    with ExitStack() as stack:
        if len(tasks) > budget.workers or not _can_fork():
            finishers = [_in_turn(task, budget, len(tasks) - index) for index, task in enumerate(tasks)]
        else:
            shared = budget.with_workers(budget.workers // len(tasks))
            processes = [stack.enter_context(closing(_ForkedTask(task, shared))) for task in tasks[1:]]
            finishers = [_in_turn(tasks[0], shared, 1), *[process.result for process in processes]]
        for index, finish in enumerate(finishers):
            result = finish()
            results[index] = result
            if result is not None and is_enough(result):
                break
    return results


def _in_turn(task: Callable[[Budget], Result], budget: Budget, tasks_left: int) -> Callable[[], Result | None]:
    return lambda: task(budget.part(1 / tasks_left))


class _ForkedTask(Generic[Result]):
    """A task that has begun in a copy of this process."""

    def __init__(self, task: Callable[[Budget], Result], budget: Budget) -> None:
        context = multiprocessing.get_context("fork")
        self._budget = budget
        self._replies, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_reply, args=(task, budget, sender, self._replies), daemon=True)
        with warnings.catch_warnings():
            # Python warns that another thread may hold a lock. The child would then not reply, and be killed.
            warnings.simplefilter("ignore", DeprecationWarning)
            self._process.start()
        sender.close()
        # A child keeps all its memory until its reply has been read, so that does not wait for `result`.
        self._reader = ThreadPoolExecutor(1)
        self._reply = self._reader.submit(self._replies.recv_bytes)

    def result(self) -> Result | None:
        """Wait for the task to end, and raise its error if it had one."""
        while self._budget.left:
            if wait([self._reply], _POLL_SECONDS).done:
                return self._read()
        # SIGTERM asks the child to stop, since it cannot see this process's request.
        self._process.terminate()
        return self._read() if wait([self._reply], _GRACE_SECONDS).done else None

    def _read(self) -> Result | None:
        try:
            reply: Result | Exception = pickle.loads(self._reply.result())
        except (EOFError, OSError):
            return None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._reader.shutdown()
        self._replies.close()


def _reply(task: Callable[[Budget], Result], budget: Budget, sender: Connection, replies: Connection) -> None:
    """The child's work. Ctrl-C and the line of progress are left to its parent."""
    # With the reading end still open here, a long reply to a parent that was killed would never end.
    replies.close()
    # A collection would write to the parent's objects, and so copy their pages.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: budget.stop.set())
    budget.report = lambda _: None
    try:
        reply: Result | Exception = task(budget)
    except Exception as error:
        reply = error
    with suppress(BrokenPipeError):
        sender.send_bytes(pickle.dumps(reply))
