"""Hand runs to an Executor, a few at a time, and take their replies as they come."""

from __future__ import annotations

import logging
import pickle
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import podfit
from podfit.batch.messages import Reply, Task
from podfit.batch.processes import Processes, reply_from_here
from podfit.batch.shelf import SMALL_BYTES, Shelf, digests
from podfit.encoding.errors import InputError
from podfit.scenarios.files.scenario import Inputs
from podfit.solver.budget import MOST_WORKERS, usable_cores

_USUAL_WINDOW = 64
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Crew:
    """Whoever carries out the runs."""

    submit: Callable[[bytes], Future[Reply]]
    window: Callable[[], int]
    """How many runs to have handed over at once."""
    threads: int = 1
    """For each run's solver."""
    is_lost: Callable[[], bool] = lambda: False
    """Whether no more replies will come, as when a Dask scheduler has gone."""


@contextmanager
def local_crew(jobs: int | None, runs: int, threads: int | None) -> Iterator[Crew]:
    """Processes on this machine, which share its cores between them."""
    jobs = max(1, min(jobs or usable_cores() // (threads or 1), runs))
    processes = Processes()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            share = max(1, min(usable_cores() // jobs, MOST_WORKERS))
            yield Crew(lambda task: pool.submit(processes.reply, task), lambda: jobs, threads or share)
        finally:
            processes.close()


def executor_crew(executor: Executor, jobs: int | None, threads: int | None) -> Crew:
    window = jobs or 2 * getattr(executor, "_max_workers", _USUAL_WINDOW // 2)
    return Crew(partial(_submit, executor), lambda: window, threads or 1)


def _submit(executor: Executor, task: bytes) -> Future[Reply]:
    return executor.submit(reply_from_here, podfit.__version__, task)


@contextmanager
def dask_crew(dask: Any, threads: int | None, say: Callable[[str], None]) -> Iterator[Crew]:
    """`dask` is a scheduler's address, or a client, which is left open."""
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise InputError("dask: it is not installed; run: pip install distributed") from None
    with ExitStack() as stack:
        client = dask
        if not isinstance(dask, Client):
            if not dask:
                raise InputError("dask: give the scheduler's address, such as tcp://HOST:8786")
            # A client that loses its scheduler logs tracebacks, and the runs' errors say so already.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            try:
                client = stack.enter_context(Client(dask, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"dask: no scheduler answers at {dask}: {error}") from None
        if not client.nthreads():
            say("The Dask scheduler has no workers yet; waiting for some.")

        def window() -> int:
            # More than the workers can start, so that an adaptive cluster sees a reason to grow.
            return max(4, 2 * int(client.scheduler_info().get("total_threads") or sum(client.nthreads().values())))

        submit = partial(_submit, client.get_executor(pure=False))
        yield Crew(submit, window, threads or 1, lambda: client.status != "running")


def replies(crew: Crew, work: Mapping[str, Inputs], shelf: Shelf) -> Generator[tuple[str, Reply]]:
    """One for each key of `work`, whatever goes wrong with that run."""
    waiting = deque((key, False) for key in work)
    handed: dict[Future[Reply], str] = {}
    done: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
    window = crew.window()
    try:
        while waiting or handed:
            while waiting and len(handed) < window and not crew.is_lost():
                key, with_all_files = waiting.popleft()
                try:
                    future = crew.submit(_task(work[key], crew.threads, shelf, with_all_files))
                except Exception as error:
                    yield key, _failure(error)
                    continue
                handed[future] = key
                future.add_done_callback(done.put)
            if not handed or (crew.is_lost() and done.empty()):
                break
            try:
                future = done.get(timeout=1)
            except queue.Empty:
                window = _current(crew, window)
                continue
            key = handed.pop(future)
            try:
                reply = future.result()
            except Exception as error:
                reply = _failure(error)
            if reply.lacks_files:
                waiting.appendleft((key, True))
            else:
                yield key, reply
        for key in (*handed.values(), *(key for key, _ in waiting)):
            yield key, Reply(error="the connection to the scheduler was lost")
    finally:
        for future in handed:
            future.cancel()


def _current(crew: Crew, window: int) -> int:
    try:
        return window if crew.is_lost() else crew.window()
    except Exception:
        return window  # The scheduler is going, which the next turn finds.


def _task(inputs: Inputs, threads: int, shelf: Shelf, with_all_files: bool) -> bytes:
    needed = digests(inputs)
    if not with_all_files and sum(shelf.sizes[each] for each in needed) > SMALL_BYTES:
        needed = {each for each in needed if shelf.sizes[each] * len(needed) <= SMALL_BYTES}
    return pickle.dumps(Task(inputs, threads, {digest: shelf.content(digest) for digest in needed}))


def _failure(error: Exception) -> Reply:
    if isinstance(error, InputError):
        return Reply(error=str(error))
    return Reply(error=f"the worker was lost: {type(error).__name__}: {error}".rstrip(": "))
