"""Hand runs to an Executor, a few at a time, and take their replies as they come."""

from __future__ import annotations

import logging
import pickle
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from podfit.batch.input_cache import SMALL_BYTES, InputCache, digests
from podfit.batch.messages import RunReply, RunRequest
from podfit.batch.processes import WorkerProcesses, reply_from_here
from podfit.encoding.errors import InputError
from podfit.scenarios.files.scenario import Inputs
from podfit.solver.budget import MOST_WORKERS, usable_cores
from podfit.version import VERSION

_WIDEST_EXECUTOR_WINDOW = 64
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class WorkerPool:
    """Local processes, an Executor or a Dask cluster, as far as a batch needs to know them."""

    submit: Callable[[bytes], Future[RunReply]]
    """Takes a pickled `RunRequest`."""
    window: Callable[[], int]
    """How many runs to have submitted at once."""
    threads: int = 1
    """For each run's solver."""
    is_lost: Callable[[], bool] = lambda: False
    """Whether no more replies will come, as when a Dask scheduler has gone."""
    widest_window: int = 0
    """For a pool of unknown size: the window grows by one with each answer, up to this."""


@contextmanager
def local_pool(jobs: int | None, runs: int, threads: int | None) -> Iterator[WorkerPool]:
    """Processes on this machine, which share its cores between them."""
    cores = usable_cores()
    jobs = max(1, min(jobs or cores // (threads or 1), runs))
    share = max(1, min(cores // jobs, MOST_WORKERS))
    with ThreadPoolExecutor(jobs) as executor, closing(WorkerProcesses()) as processes:
        yield WorkerPool(lambda request: executor.submit(processes.reply, request), lambda: jobs, threads or share)


def executor_pool(executor: Executor, jobs: int | None, threads: int | None) -> WorkerPool:
    """An Executor does not say how many workers it has, so without `jobs` the window starts small and grows.

    If it started wide, each run in it would find a worker that lacks the large files, and be sent its own copy.
    """
    window = jobs or 2 * usable_cores()
    widest = jobs or _WIDEST_EXECUTOR_WINDOW
    return WorkerPool(partial(_submit, executor), lambda: window, threads or 1, widest_window=widest)


def _submit(executor: Executor, request: bytes) -> Future[RunReply]:
    return executor.submit(reply_from_here, VERSION, request)


@contextmanager
def dask_pool(dask: Any, threads: int | None, say: Callable[[str], None]) -> Iterator[WorkerPool]:
    """`dask` is a scheduler's address, or a client, which is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("dask: it is not installed; run: pip install distributed") from None
    with ExitStack() as stack:
        client = dask
        if not isinstance(dask, Client):
            if not dask:
                raise InputError("dask: give the scheduler's address, such as tcp://HOST:8786")
            # A client that loses its scheduler logs tracebacks, and the runs' errors say so already.
            for handler in logging.getLogger("distributed").handlers:
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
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
        yield WorkerPool(submit, window, threads or 1, lambda: client.status != "running")


def replies(pool: WorkerPool, work: Mapping[str, Inputs], input_cache: InputCache) -> Generator[tuple[str, RunReply]]:
    """Submits the runs and yields each key of `work` with its reply, whatever goes wrong with that run."""
    waiting = deque((key, False) for key in work)
    submitted: dict[Future[RunReply], str] = {}
    done: queue.SimpleQueue[Future[RunReply]] = queue.SimpleQueue()
    window = pool.window()
    answered = 0
    try:
        while waiting or submitted:
            while (
                waiting
                and len(submitted) < max(window, min(window + answered, pool.widest_window))
                and not pool.is_lost()
            ):
                key, with_all_files = waiting.popleft()
                try:
                    future = pool.submit(_request(work[key], pool.threads, input_cache, with_all_files))
                except Exception as error:
                    yield key, _failure(error)
                    continue
                submitted[future] = key
                future.add_done_callback(done.put)
            if not submitted or (pool.is_lost() and done.empty()):
                break
            try:
                future = done.get(timeout=1)
            except queue.Empty:
                window = _current_window(pool, window)
                continue
            key = submitted.pop(future)
            try:
                reply = future.result()
            except Exception as error:
                reply = _failure(error)
            if reply.lacks_files:
                waiting.appendleft((key, True))
            else:
                answered += 1
                yield key, reply
        for key in (*submitted.values(), *(key for key, _ in waiting)):
            yield key, RunReply(error="the connection to the scheduler was lost")
    finally:
        for future in submitted:
            future.cancel()


def _current_window(pool: WorkerPool, window: int) -> int:
    try:
        return window if pool.is_lost() else pool.window()
    except Exception:
        return window  # The scheduler is going, which `is_lost` will soon show.


def _request(inputs: Inputs, threads: int, input_cache: InputCache, with_all_files: bool) -> bytes:
    needed = digests(inputs)
    if not with_all_files and sum(input_cache.sizes[each] for each in needed) > SMALL_BYTES:
        needed = {each for each in needed if input_cache.sizes[each] * len(needed) <= SMALL_BYTES}
    return pickle.dumps(RunRequest(inputs, threads, {digest: input_cache.content(digest) for digest in needed}))


def _failure(error: Exception) -> RunReply:
    if isinstance(error, InputError):
        return RunReply(error=str(error))
    return RunReply(error=f"the worker was lost: {type(error).__name__}: {error}".rstrip(": "))
