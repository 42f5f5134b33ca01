"""The output directory's lock, across nodes and without flock."""

import errno
import os
import socket
import subprocess
import sys
import threading
from unittest import mock

import pytest

from qemsp_cli.io import atomic
from tests.commands import run_qemsp

LEASE_SECONDS = 1
HOLDER_SCRIPT = """
import pathlib, socket, sys
from qemsp_cli.io import atomic
socket.gethostname = lambda: sys.argv[2]
atomic._LEASE_SECONDS = float(sys.argv[3])
with atomic.lock_directory(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def start_holder(directory, hostname, lease_seconds):
    command = [sys.executable, "-c", HOLDER_SCRIPT, directory, hostname, str(lease_seconds)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def start_contender(directory):
    """Return an event that is set once a new thread has acquired the lock."""
    acquired = threading.Event()

    def acquire_lock():
        with atomic.lock_directory(directory):
            acquired.set()

    threading.Thread(target=acquire_lock, daemon=True).start()
    return acquired


def test_lock_directory_waits_until_remote_holder_exits(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_LEASE_SECONDS", LEASE_SECONDS)
    with start_holder(tmp_path, "node2", LEASE_SECONDS) as holder:
        acquired = start_contender(tmp_path)
        assert not acquired.wait(2.5 * LEASE_SECONDS)
        holder.kill()
    assert acquired.wait(30)


def test_lock_directory_replaces_dead_local_holder_before_lease_expires(tmp_path):
    with start_holder(tmp_path, socket.gethostname(), atomic._LEASE_SECONDS) as holder:
        holder.kill()
    assert start_contender(tmp_path).wait(atomic._LEASE_SECONDS / 2)


@pytest.mark.parametrize("contents", [b"", bytes(100)], ids=["empty", "zeros"])
def test_lock_directory_replaces_a_lease_file_that_was_never_written(tmp_path, contents):
    (tmp_path / ".holder").write_bytes(contents)
    assert start_contender(tmp_path).wait(atomic._LEASE_SECONDS / 2)


@pytest.mark.skipif(sys.platform == "win32", reason="has no flock")
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_segment_succeeds_on_file_system_without_flock(working_directory, error_number):
    with mock.patch("fcntl.flock", side_effect=OSError(error_number, os.strerror(error_number))):
        run_qemsp("segment", "photos", "-o", "out", "-k", 9)
    assert (working_directory / "out/labels/a.png").exists()
