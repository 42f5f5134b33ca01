"""Available memory under cgroup and resident set limits."""

import psutil
import pytest

from qemsp_cli import resources


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"job/step/memory.max": "max", "job/memory.max": "1000"}, [1000]),
        ({"job/memory.max": "1000", "job/memory.current": "600"}, [400]),
        ({"job/memory.max": "max", "job/memory.high": "700", "job/memory.current": "600"}, [100]),
        (
            {
                "job/memory.max": "1000",
                "job/memory.current": "1000",
                "job/memory.stat": "anon 200\nshmem 100\nactive_file 300\ninactive_file 400",
            },
            [700],
        ),
        (
            {
                "memory/old/memory.limit_in_bytes": "2000",
                "memory/old/memory.usage_in_bytes": "1500",
                "memory/old/memory.stat": "inactive_file 1\ntotal_inactive_file 400",
            },
            [900],
        ),
    ],
)
def test_cgroup_free_memory_is_the_limit_minus_unreclaimable_usage(tmp_path, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": "4:memory:/old\n0::/job/step"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(resources._read_cgroup_free_bytes(tmp_path)) == expected


def test_resident_limit_is_divided_among_threads():
    with resources.apply_resident_limit(psutil.Process().memory_info().rss + (200 << 20), 4):
        assert 40 << 20 < resources.get_available_memory() < 60 << 20
    with resources.apply_resident_limit(1, 1):
        assert resources.get_available_memory() == 0
