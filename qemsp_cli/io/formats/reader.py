"""The interface between the file formats and `RasterSource`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qemsp_cli.errors import InputError
from qemsp_cli.io.metadata import ImageMetadata

Index = tuple[slice, ...]  # full slices, then a window along one of `windowed_axes`; () is the entire array
MAX_BLOCK_ROWS = 4096  # a file with taller strips or tiles is not read in windows


@dataclass(slots=True)
class FormatReader:
    """A file's declared metadata, and the functions that read its array in storage order."""

    metadata: ImageMetadata
    read_pixels: Callable[[Index], np.ndarray]
    read_mask: Callable[[Index], np.ndarray] | None = None  # the shape of the pixels; False for nodata

    def update_metadata(self, **fields: Any) -> None:
        self.metadata = self.metadata._replace(**fields)


def check_level(level: int, level_count: int) -> None:
    """Raise InputError if a pyramid of `level_count` levels has no level `level`."""
    if level >= level_count:
        reason = "is not a pyramid" if level_count == 1 else f"has only the levels 0 to {level_count - 1}"
        raise InputError(f"{reason}, so --level {level} is out of range")
