import multiprocessing
import os
import signal
import sys
import threading
import time

import pytest

from podfit.solver.budget import Budget
from podfit.solver.parallel import free_cores, side_by_side

forks = pytest.mark.skipif(sys.platform != "linux", reason="processes are forked on Linux only")


def process_id(_):
    return os.getpid()


def until_the_end(budget):
    while budget.left:
        time.sleep(0.005)
    return "ended"


@forks
def test_each_task_but_the_first_has_a_process_of_its_own():
    first, *others = side_by_side(Budget(60, workers=3), [process_id] * 3)
    assert first == os.getpid()
    assert len({first, *others} - {None}) == 3


@forks
def test_the_tasks_share_the_cores():
    assert side_by_side(Budget(60, workers=4), [lambda budget: budget.workers] * 2) == [2, 2]


def test_without_a_core_for_each_the_tasks_share_what_is_left_of_the_time():
    def spend(seconds):
        def task(budget):
            left = budget.left
            budget.count(seconds)
            return left

        return task

    assert side_by_side(Budget(9, deterministic=True), [spend(1), spend(4), spend(0)]) == [3, 4, 4]


@pytest.mark.parametrize("workers", [1, 2])
def test_tasks_after_a_result_that_is_enough_are_given_up(workers):
    tasks = [lambda _: "proved", until_the_end]
    assert side_by_side(Budget(600, workers=workers), tasks, lambda result: result == "proved") == ["proved", None]


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_reaches_the_caller(workers):
    with pytest.raises(ZeroDivisionError):
        side_by_side(Budget(60, workers=workers), [process_id, lambda _: 1 / 0])


@forks
def test_a_process_that_is_killed_has_no_result():
    tasks = [lambda _: 1, lambda _: os.kill(os.getpid(), signal.SIGKILL)]
    assert side_by_side(Budget(600, workers=2), tasks) == [1, None]


@forks
def test_a_process_that_ignores_its_limit_has_no_result():
    assert side_by_side(Budget(0.05, workers=2), [lambda _: 1, lambda _: time.sleep(600)]) == [1, None]


@forks
def test_a_request_to_stop_reaches_the_other_processes():
    stop = threading.Event()
    has_begun, begin = os.pipe()

    def ask_to_stop(_):
        os.read(has_begun, 1)
        stop.set()
        return "asked"

    def work(budget):
        os.write(begin, b".")
        return until_the_end(budget)

    assert side_by_side(Budget(600, workers=2, stop=stop), [ask_to_stop, work]) == ["asked", "ended"]
    os.close(has_begun)
    os.close(begin)


@forks
def test_a_process_with_a_long_reply_ends_while_the_first_task_goes_on():
    def await_the_other(budget):
        while multiprocessing.active_children() and budget.left:
            time.sleep(0.01)
        return bool(budget.left)

    assert side_by_side(Budget(60, workers=2), [await_the_other, lambda _: bytes(10**6)]) == [True, bytes(10**6)]


@forks
@pytest.mark.parametrize(("memory", "cores"), [(1e15, 6), (1, 2)])
def test_more_than_one_fork_needs_the_memory_for_it(monkeypatch, memory, cores):
    monkeypatch.setattr("podfit.solver.parallel._MEMORY_BYTES", memory)
    assert free_cores(Budget(60, workers=6)) == cores
