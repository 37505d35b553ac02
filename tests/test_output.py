"""The atomic write and the progress line."""

import errno
import os
import sys
import time

import pytest

from podfit import InputError
from podfit.output import progress
from podfit.output.files import write_whole


def test_a_write_keeps_the_files_permissions_and_a_link_to_it(tmp_path):
    path = tmp_path / "plan.csv"
    path.write_text("old")
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    write_whole(tmp_path / "link", b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert sorted(os.listdir(tmp_path)) == ["link", "plan.csv"]


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "plan.csv"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"out: .*plan\.csv: No space left"):
        write_whole(path, b"new", "out")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["plan.csv"])


@pytest.mark.skipif(sys.platform == "win32", reason="it makes a named pipe")
def test_a_write_replaces_no_pipe_or_device(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        write_whole(tmp_path / "pipe", b"new")
    assert (tmp_path / "pipe").is_fifo()


def test_a_terminal_gets_a_bar_that_is_wiped_and_a_log_gets_nothing_unasked(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress.BatchProgress(2):
        pass
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.BatchProgress(2):
        pass
    *_, bar, wiped, rest = capsys.readouterr().err.split("\r")
    assert (bar.rstrip(), wiped.strip(), rest) == (f"[{'-' * 24}] 0 of 2 runs", "", "")


def test_a_log_that_asks_gets_whole_lines_that_cannot_steer_a_terminal(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    printed = ""
    with progress.ProgressLine(lambda: "pod \x1b[2J", shown=True):
        while not printed:
            time.sleep(0.01)
            printed = capsys.readouterr().err
    assert printed.startswith("pod \\x1b[2J\n")
