"""Worker processes. Every run is carried out in one, whichever Executor hands it over.

So a run that crashes, or is killed for its memory, takes neither a pool nor a Dask worker with it; the thread limits of
the numerical libraries are set before those load; and the caller's script is not imported again, as it would be by
`multiprocessing`. A pool from a library, such as loky, will not do: Dask's workers are daemonic processes, in which
`multiprocessing` starts no child.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

from podfit.batch.messages import RunReply
from podfit.version import VERSION

_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    "POLARS_MAX_THREADS",
)
_IDLE_SECONDS = 20.0


class _WorkerProcess:
    """A child that runs `podfit.batch.worker`."""

    def __init__(self) -> None:
        paths = os.pathsep.join(os.path.abspath(each) for each in sys.path)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", "podfit.batch.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **dict.fromkeys(_THREAD_LIMITS, "1"), "PYTHONPATH": paths},
            start_new_session=True,
        )

    def reply(self, request: bytes) -> RunReply:
        assert self.child.stdin is not None
        assert self.child.stdout is not None
        try:
            pickle.dump(request, self.child.stdin)
            self.child.stdin.flush()
            reply: RunReply = pickle.load(self.child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            return RunReply(error=self._cause_of_death())
        return reply

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        self.child.kill()
        if (status := self.child.wait()) < 0:
            hint = "; it may have run out of memory" if -status == signal.SIGKILL else ""
            return f"the worker died of signal {-status} ({signal.strsignal(-status)}){hint}"
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the worker died with exit status {status}{f': {last_line[:300]}' if last_line else ''}"

    def close(self) -> None:
        self.child.kill()
        with suppress(OSError), self._log, self.child:
            pass


class WorkerProcesses:
    """A worker process for each thread that waits for a reply. A process that is left idle for a while ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._idle: dict[_WorkerProcess, threading.Timer] = {}
        self._busy: set[_WorkerProcess] = set()

    def reply(self, request: bytes) -> RunReply:
        with self._lock:
            if self._closed:
                return RunReply(error="the batch was stopped")
            process = self._take_idle() or _WorkerProcess()
            self._busy.add(process)
        try:
            reply = process.reply(request)
        except BaseException:
            process.close()
            raise
        finally:
            with self._lock:
                self._busy.remove(process)
                if self._closed or process.child.poll() is not None:
                    process.close()
                else:
                    timer = threading.Timer(_IDLE_SECONDS, self._retire, [process])
                    self._idle[process] = timer
                    timer.daemon = True
                    timer.start()
        return reply

    def _take_idle(self) -> _WorkerProcess | None:
        while self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if process.child.poll() is None:
                return process
            process.close()
        return None

    def _retire(self, process: _WorkerProcess) -> None:
        with self._lock:
            if self._idle.pop(process, None):
                process.close()

    def close(self) -> None:
        """Ends all at once. The threads that wait for a reply get an error."""
        with self._lock:
            self._closed = True
            for process in self._busy:
                process.child.kill()
            while idle := self._take_idle():
                idle.close()


_WORKERS_BY_PARENT: dict[int, WorkerProcesses] = {}
"""By process id, since a forked worker of a pool must not share its parent's."""


def reply_from_here(version: str, request: bytes) -> RunReply:
    """What is submitted to the caller's Executor or to Dask. Later releases keep its name and its first parameter."""
    if version != VERSION:
        return RunReply(error=f"the worker has podfit {VERSION}, and the batch was started with {version}")
    return _WORKERS_BY_PARENT.setdefault(os.getpid(), WorkerProcesses()).reply(request)
