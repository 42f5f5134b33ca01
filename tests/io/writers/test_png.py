"""The PNG encoder."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from qemsp_cli.io.writers.png import encode_png
from tests.helpers import make_photo
from tests.rasters import write_bytes

RGB_16_BIT = np.random.default_rng(0).integers(0, 65536, (9, 11, 3), np.uint16)


@pytest.mark.parametrize(
    "pixels",
    [
        make_photo(),
        make_photo()[..., 0],
        RGB_16_BIT[..., 0],
        make_photo()[:1, :1],
        make_photo(0, (1500, 1000)),
    ],
)
def test_encode_png_output_is_readable_by_pillow(tmp_path, pixels):
    assert np.array_equal(Image.open(write_bytes(tmp_path / "a.png", encode_png(pixels))), pixels)


def test_encode_png_is_deterministic_across_processes(tmp_path):
    """ISA-L's levels 1 and 2 hash a stack address, which differs between processes."""
    script = (
        "import hashlib, numpy as np; from qemsp_cli.io.writers.png import encode_png\n"
        "rows = np.random.default_rng(0).integers(0, 256, (40, 1, 30000), np.uint8)\n"
        "rows[..., 20000:29000] = rows[..., :9000]\n"
        "print(hashlib.sha256(b''.join(map(encode_png, [*rows, *rows.reshape(40, 1, -1, 3)]))).hexdigest())"
    )
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(4)}) == 1
