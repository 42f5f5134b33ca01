"""File-backed scratch arrays."""

import errno
import mmap
import sys
import tempfile
from unittest import mock

import numpy as np
import psutil
import pytest

from qemsp_cli.core import scratch
from qemsp_cli.errors import OutputError


@pytest.mark.skipif(sys.platform != "linux", reason="MADV_DONTNEED is only advisory elsewhere")
def test_released_pages_leave_the_resident_set_and_keep_their_values(tmp_path):
    with scratch.use_scratch_directory(tmp_path):
        array = scratch.allocate_array((64, 1 << 20), np.uint8)
    array[:] = 7
    resident_bytes = psutil.Process().memory_info().rss
    scratch.release_mapped_pages()
    assert psutil.Process().memory_info().rss < resident_bytes - (48 << 20)
    assert array.min() == array.max() == 7


@pytest.mark.parametrize(
    ("module", "function", "error_number", "expected"),
    [(tempfile, "TemporaryFile", errno.ENOSPC, OutputError), (mmap, "mmap", errno.ENOMEM, MemoryError)],
)
def test_scratch_file_errors_are_classified(tmp_path, module, function, error_number, expected):
    with (
        mock.patch.object(module, function, side_effect=OSError(error_number, "failure")),
        scratch.use_scratch_directory(tmp_path),
        pytest.raises(expected),
    ):
        scratch.allocate_array((1 << 20,), np.int32)
