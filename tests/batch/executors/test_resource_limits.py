"""The container and process limits that determine the default worker count."""

import subprocess
import sys
from pathlib import Path

import pytest

from qemsp_cli import resources
from tests.batch.executors.subprocesses import make_limit_setter


def test_cpu_quotas_are_read_from_both_cgroup_versions(tmp_path):
    contents_by_path = {
        "proc/self/cgroup": "3:cpu,cpuacct:/old\n0::/job/step\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        "sys/fs/cgroup/job/cpu.max": "150000 100000\n",
        "sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us": "300000\n",
        "sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for path, contents in contents_by_path.items():
        Path(tmp_path, path).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, path).write_text(contents)
    assert sorted(resources._read_cgroup_cpu_quotas(tmp_path)) == [2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("limit_name", ["RLIMIT_DATA", "RLIMIT_AS"])
def test_available_memory_respects_ulimit(limit_name):
    script = "from qemsp_cli.resources import get_available_memory; print(get_available_memory())"
    set_limit = make_limit_setter(limit_name, 300 << 20)
    available_bytes = int(subprocess.check_output([sys.executable, "-c", script], preexec_fn=set_limit))
    assert 100 << 20 < available_bytes < 300 << 20
