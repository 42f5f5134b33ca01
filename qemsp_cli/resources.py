"""The CPUs, memory and file descriptors that this process may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from pathlib import Path

from qemsp_cli.errors import InputError

_BYTES_PER_PAIR = 16  # the peak of clustering or saliency, per ordered pair of superpixels
_MAX_UNCHECKED_BYTES = 100 << 20
_resident_limit = ContextVar[tuple[int, int] | None]("resident_limit", default=None)  # (bytes, thread count)


def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quotas allow."""
    return min([os.process_cpu_count() or 1, *_read_cgroup_cpu_quotas(Path("/"))])


def get_available_memory() -> int:
    """Return the free bytes within the limits of a container, a Slurm job, a Dask worker and `ulimit`."""
    from psutil import Process, virtual_memory

    usage = Process().memory_info()
    free_bytes = [virtual_memory().available, *_read_cgroup_free_bytes(Path("/"))]
    if sys.platform == "linux":  # other systems do not enforce these limits
        from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

        for limit_type, used_bytes in ((RLIMIT_DATA, usage.data), (RLIMIT_AS, usage.vms)):
            if (soft_limit := getrlimit(limit_type)[0]) != RLIM_INFINITY:
                free_bytes.append(soft_limit - used_bytes)
    if limit := _resident_limit.get():
        limit_bytes, thread_count = limit
        free_bytes.append((limit_bytes - usage.rss) // thread_count)
    return max(min(free_bytes), 0)


def apply_resident_limit(limit_bytes: int, thread_count: int) -> AbstractContextManager[object]:
    """Limit `get_available_memory` to this thread's part of a resident set limit, in a `with` block."""
    return _resident_limit.set((limit_bytes, thread_count))


def raise_descriptor_limit(requested_count: int) -> int:
    """Raise the soft limit on open files toward `requested_count`, and return the count that it allows."""
    if sys.platform == "win32":
        return requested_count
    from resource import RLIM_INFINITY, RLIMIT_NOFILE, getrlimit, setrlimit

    soft_limit, hard_limit = getrlimit(RLIMIT_NOFILE)
    allowed_count = requested_count if hard_limit == RLIM_INFINITY else min(requested_count, hard_limit)
    if soft_limit != RLIM_INFINITY and soft_limit < allowed_count:
        setrlimit(RLIMIT_NOFILE, (allowed_count, hard_limit))
    return allowed_count


def _read_cgroup_free_bytes(root: Path) -> Iterator[int]:
    """Yield each memory limit minus its cgroup's usage, not counting the reclaimable page cache."""
    for directory, is_version_1 in _list_cgroup_directories(root):
        # Above memory.high, the kernel throttles the process until it has reclaimed the excess.
        limit_files = ["memory.limit_in_bytes"] if is_version_1 else ["memory.max", "memory.high"]
        limits = [int(value) for value in _read_fields(directory, *limit_files) if value.isdecimal()]
        if not limits:
            continue
        usage_file = "memory.usage_in_bytes" if is_version_1 else "memory.current"
        used_bytes = sum(map(int, _read_fields(directory, usage_file)))
        fields = _read_fields(directory, "memory.stat")
        statistics = dict(zip(fields[::2], fields[1::2], strict=True))
        prefix = "total_" if is_version_1 else ""
        cached_bytes = sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
        yield min(limits) - max(used_bytes - cached_bytes, 0)


def _read_cgroup_cpu_quotas(root: Path) -> Iterator[int]:
    """Yield each CPU quota, rounded up to an integer number of CPUs."""
    for directory, is_version_1 in _list_cgroup_directories(root):
        quota_files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
        match _read_fields(directory, *quota_files):
            case [quota, period] if quota.isdecimal():
                yield math.ceil(int(quota) / int(period))


def _list_cgroup_directories(root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the directory of this process's cgroups and their ancestors, and whether each is version 1."""
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for ancestor in (Path(group[1:]), *Path(group[1:]).parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor, bool(controllers)


def _read_fields(directory: Path, *file_names: str) -> list[str]:
    """Return the whitespace-separated fields of those files that exist."""
    fields = []
    for file_name in file_names:
        with suppress(OSError):
            fields += (directory / file_name).read_text().split()
    return fields


def estimate_pairwise_bytes(superpixel_count: int) -> int:
    """Return the peak memory of comparing all pairs of superpixels."""
    return _BYTES_PER_PAIR * superpixel_count**2


def check_pairwise_memory(superpixel_count: int) -> None:
    """Raise `InputError` if comparing all pairs of superpixels would exceed the available memory."""
    required_bytes = estimate_pairwise_bytes(superpixel_count)
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > (free_bytes := get_available_memory()):
        max_count = math.isqrt(free_bytes // _BYTES_PER_PAIR)
        raise InputError(
            f"comparing {superpixel_count:,} superpixels in pairs needs {required_bytes / 1e9:,.1f} GB, but "
            f"{free_bytes / 1e9:,.1f} GB is free; use fewer than {max_count:,}"
        )
