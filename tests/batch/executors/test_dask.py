"""Batches on local Dask clusters: worker crashes, adaptive scaling and memory limits."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from qemsp_cli import resources
from tests.batch.executors.subprocesses import (
    ENVIRONMENT,
    SEGMENT_ARGUMENTS,
    assert_crash_is_isolated,
    start_blocked_command,
    start_command,
    wait_for_exit,
)
from tests.commands import run_qemsp
from tests.helpers import read_csv_rows, read_directory

distributed = pytest.importorskip("distributed")
dask_executor = pytest.importorskip("qemsp_cli.batch.executors.dask")

CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}


@pytest.fixture
def scheduler_arguments():
    """Yield the options for a cluster in a subprocess; Dask's threads would keep later tests from forking."""
    script = (
        "import distributed, sys\n"
        "with distributed.LocalCluster(n_workers=2, threads_per_worker=1, preload=['tests.gated'],"
        f" **{CLUSTER_OPTIONS}) as cluster:\n"
        "    print(cluster.scheduler_address, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, env=ENVIRONMENT, **pipes) as process:
        yield "--scheduler", process.stdout.readline().strip()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_dask_executor_matches_local_outputs_and_isolates_crashes(scheduler_arguments, expected_outputs):
    process, worker_pid = start_blocked_command(*scheduler_arguments)
    os.kill(worker_pid, signal.SIGKILL)
    Path("photos/gate.closed").unlink()
    wait_for_exit(process)
    assert read_directory(Path("out")) == expected_outputs
    scores = wait_for_exit(start_command("evaluate", "out", "-q", *scheduler_arguments))
    assert scores == run_qemsp("evaluate", "out").stdout
    assert_crash_is_isolated(*scheduler_arguments)


@pytest.mark.usefixtures("expected_outputs")
def test_unreachable_scheduler_is_a_usage_error():
    script = (
        "from qemsp_cli.batch.executors import dask; from qemsp_cli.cli import main\n"
        "dask._CONNECT_SECONDS = 0.1; main()"
    )
    with socket.socket() as reserved_socket:  # bound, but not listening
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        command = [sys.executable, "-c", script, *SEGMENT_ARGUMENTS, "out", "--scheduler", address]
        result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert result.returncode == 2
    assert "no Dask scheduler" in result.stderr
    assert not Path("out").exists()


def get_available_memory_in_worker():
    """Return the bytes that a task on the current Dask worker may use."""
    with dask_executor.apply_worker_memory_limit():
        return resources.get_available_memory()


def test_adaptive_cluster_scales_from_zero_within_its_memory_limit(working_directory):
    with distributed.LocalCluster(
        n_workers=0, threads_per_worker=1, memory_limit=10**9, **CLUSTER_OPTIONS
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        command = [sys.executable, "-m", "qemsp_cli", "segment", "photos", "-o", "out", "-k", "9"]
        subprocess.run([*command, "--scheduler", cluster.scheduler_address], check=True, timeout=600)
        with distributed.Client(cluster, set_as_default=False) as client:
            assert client.submit(get_available_memory_in_worker).result() < 0.8e9
    assert [row["k"] for row in read_csv_rows(working_directory / "out/segments.csv")] == ["9"] * 3


async def wait_for_placeholders(scheduler):
    """Wait until `scheduler` has unrunnable tasks."""
    while not scheduler.unrunnable:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(("seconds_per_image", "expected_worker_count"), [(0.001, 1), (0.1, 2), (60, 10)])
def test_backlog_scales_the_adaptive_target_with_the_remaining_time(seconds_per_image, expected_worker_count):
    with (
        distributed.LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        backlog = dask_executor._Backlog(client, 101)
        backlog.record_chunk(1, seconds_per_image)
        backlog.update_placeholders()
        client.sync(wait_for_placeholders, cluster.scheduler)
        assert cluster.scheduler.adaptive_target() == expected_worker_count
