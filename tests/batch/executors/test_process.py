"""Batches in worker processes, under signals, worker crashes and resource limits."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from qemsp_cli import resources
from qemsp_cli.batch.executors.scheduling import open_executor, run_tasks
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Execution
from tests.batch.executors.subprocesses import (
    ENVIRONMENT,
    SEGMENT_ARGUMENTS,
    assert_crash_is_isolated,
    make_limit_setter,
    start_blocked_command,
    start_command,
    wait_for_exit,
    wait_until,
)
from tests.commands import run_qemsp
from tests.helpers import read_directory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def has_exited(process):
    """Return whether the psutil `process` has terminated."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_default_executor_matches_a_single_thread(expected_outputs):
    wait_for_exit(start_command("segment", "photos", "-k", "20", "--overlay", "-o", "out"))
    assert read_directory(Path("out")) == expected_outputs


@pytest.mark.parametrize(
    ("function_name", "signal_name"), [("killpg", "SIGINT"), ("kill", "SIGTERM"), ("kill", "SIGKILL")]
)
def test_interrupted_batch_leaves_valid_files_and_resumes(expected_outputs, function_name, signal_name):
    # If pytest runs as a shell's background job, its children inherit an ignored SIGINT.
    process, _ = start_blocked_command(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    workers = psutil.Process(process.pid).children(recursive=True)
    getattr(os, function_name)(process.pid, getattr(signal, signal_name))
    output = wait_for_exit(process, -9 if signal_name == "SIGKILL" else 130)
    wait_until(lambda: all(map(has_exited, workers)))
    partial_outputs = read_directory(Path("out"))
    image_names = [name for name in partial_outputs if name.startswith(("labels/", "overlays/"))]
    assert "labels/gate.png" not in partial_outputs
    assert all(partial_outputs[name] == expected_outputs[name] for name in image_names)
    if signal_name != "SIGKILL":
        assert output.strip() == "Interrupted. Run the same command again to resume."
        assert partial_outputs.keys() < expected_outputs.keys()
    run_qemsp(*SEGMENT_ARGUMENTS, "out")
    assert read_directory(Path("out")) == expected_outputs
    assert not list(Path("out").glob(".partial*"))


def test_killed_worker_has_its_tasks_retried(expected_outputs):
    process, worker_pid = start_blocked_command()
    os.kill(worker_pid, signal.SIGKILL)
    Path("photos/gate.closed").unlink()
    wait_for_exit(process)
    assert read_directory(Path("out")) == expected_outputs


@pytest.mark.usefixtures("expected_outputs")
def test_worker_crash_fails_only_the_image_that_causes_it():
    assert_crash_is_isolated()


def test_spawned_workers_write_identical_outputs(expected_outputs, monkeypatch):
    monkeypatch.setattr("qemsp_cli.batch.executors.process._can_fork", lambda: False)
    run_qemsp(*SEGMENT_ARGUMENTS, "out")
    assert read_directory(Path("out")) == expected_outputs


class HighMemoryJob(Job):
    """Declares 3 GiB per task, and returns its thread count."""

    def process_image(self, task, workspace):
        return workspace.threads

    def estimate_memory(self, task):
        return 3 << 30


def test_default_worker_count_fits_memory_and_remaining_cores_become_threads(monkeypatch):
    monkeypatch.setattr(resources, "get_cpu_count", lambda: 4)
    monkeypatch.setattr(resources, "get_available_memory", lambda: 7 << 30)
    with open_executor(Execution(), 6, print) as executor:
        result_lists = run_tasks(HighMemoryJob(), executor, Batch(dict.fromkeys("abcdef", __file__), []))
        thread_counts = [result.result for results in result_lists for result in results]
    assert executor.concurrency == 2
    assert thread_counts == [2] * 6


def test_descriptor_limit_reduces_the_worker_count(expected_outputs):
    set_limit = make_limit_setter("RLIMIT_NOFILE", 40)
    wait_for_exit(start_command(*SEGMENT_ARGUMENTS, "out", "-j", "12", preexec_fn=set_limit))
    assert read_directory(Path("out")) == expected_outputs


def test_write_failure_stops_the_batch_with_one_message(expected_outputs):
    set_limit = make_limit_setter("RLIMIT_FSIZE", 5000)
    output = wait_for_exit(start_command(*SEGMENT_ARGUMENTS, "out", "-q", preexec_fn=set_limit), 1)
    assert "cannot write" in output
    assert len(output.splitlines()) == 1
    run_qemsp(*SEGMENT_ARGUMENTS, "out")
    assert read_directory(Path("out")) == expected_outputs
    assert "cannot write" in run_qemsp(*SEGMENT_ARGUMENTS, "photos/a.png/out", expected_exit_code=2).stderr


def test_batch_completes_with_closed_standard_streams(expected_outputs):
    wait_for_exit(start_command(*SEGMENT_ARGUMENTS, "out", preexec_fn=lambda: os.closerange(0, 3)))
    assert read_directory(Path("out")) == expected_outputs
    process = start_command(*SEGMENT_ARGUMENTS, "broken_pipe")
    process.stderr.close()  # as `2>&1 | head -0` does
    assert process.wait() == 0
    assert read_directory(Path("broken_pipe")) == expected_outputs
    process.stdout.close()


def test_concurrent_shards_match_one_run_without_shared_flock(expected_outputs, tmp_path):
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    # Simulate nodes that have different hostnames and node-local flock.
    (site_directory / "sitecustomize.py").write_text(
        "import fcntl, os, socket\n"
        "fcntl.flock = lambda *arguments: None\n"
        "socket.gethostname = lambda: f'node{os.getpid()}'\n"
    )
    environment = ENVIRONMENT | {"PYTHONPATH": f"{site_directory}:{ENVIRONMENT['PYTHONPATH']}"}
    shards = [
        start_command(*SEGMENT_ARGUMENTS, "out", "--shard", f"{index}/3", env=environment)
        for index in (1, 2, 3)
    ]
    assert all("4 written" in wait_for_exit(shard) for shard in shards)
    assert read_directory(Path("out")) == expected_outputs
