"""Time of a gigapixel tiled TIFF under a 2 GB data segment limit, against an image that fits in memory."""

import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile

from tests.benchmarks import common

TILE_SIDE = 512
SUPERPIXEL_AREA = 4000
MEMORY_LIMIT_KB = 2_000_000


def write_mosaic(path, photo, side):
    """Write a (side, side) JPEG-compressed tiled TIFF that repeats the tiles of `photo`."""
    row_count, column_count = (length // TILE_SIDE for length in photo.shape[:2])
    tiles = (
        photo[row % row_count * TILE_SIDE :, column % column_count * TILE_SIDE :][:TILE_SIDE, :TILE_SIDE]
        for row, column in np.ndindex(side // TILE_SIDE, side // TILE_SIDE)
    )
    options = {"tile": (TILE_SIDE, TILE_SIDE), "compression": "jpeg", "bigtiff": True}
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=np.uint8, **options)


def main(directory):
    photo = iio.imread(common.LARGE_IMAGE_PATH)
    rows = []
    for side, memory_limit in ((8192, "unlimited"), (31744, MEMORY_LIMIT_KB)):
        path = directory / f"{side}.tif"
        write_mosaic(path, photo, side)
        k = min(side**2 // SUPERPIXEL_AREA, 250_000)
        options = ["-k", k, "--format", "tif", "-q", "-o", directory / str(side)]
        limited_shell = ["sh", "-c", f'ulimit -d {memory_limit}; exec "$@"', "sh"]
        seconds, _ = common.time_command([*limited_shell, *common.QEMSP_COMMAND, "segment", path, *options])
        rows.append([f"{side**2 / 1e6:,.0f}", f"{k:,}", f"{seconds:.1f}", f"{1e9 * seconds / side**2:.1f}"])
    common.print_table(["Megapixels", "k", "Seconds", "ns per pixel"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
