"""The command-line options and limits that control how files are decoded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

MAX_PIXELS = 250_000_000  # for an array that is decoded into memory
MAX_STREAMED_PIXELS = 16_000_000_000
PNG_MAX_LABEL = 65535
_RECORD_KEYS = {"value_range": "range"}  # where the key in run.json differs from the field name

MaskValues = Literal["stored", "brightness"]


@dataclass(frozen=True)
class ReadOptions:
    """Decoding options. The field names are stored in run.json."""

    max_pixels: int = MAX_PIXELS
    axes: str | None = None  # the image's axes in the file's order
    bands: tuple[int, ...] | Literal["all"] | None = None  # 1-based
    level: int | None = None  # pyramid level; the default, 0, has the highest resolution
    spacing: tuple[float, ...] | None = None  # (Z, Y, X) or (Y, X)
    value_range: tuple[float, float] | None = None  # the intensity window
    # Whether an auxiliary input without an EXIF orientation matches the displayed image or its stored pixels.
    orientation: Literal["upright", "stored"] | None = None
    mask_values: MaskValues | None = None  # overrides the decoding of masks and truth
    is_header_only: bool = False  # opening a file decodes no pixels, so its band count is provisional

    def make_header_only(self) -> ReadOptions:
        """Return options for reading a file's shape without decoding any pixels."""
        return replace(self, is_header_only=True)

    def to_record(self) -> dict[str, Any]:
        """Return the options that are set and that affect results, as JSON values."""
        return {
            _RECORD_KEYS.get(name, name): list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if value and name != "max_pixels"
        }

    def fill_from_record(self, settings: Mapping[str, Any]) -> ReadOptions:
        """Return a copy in which unset options take their values from a run's `settings`."""
        recorded: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, current_value in vars(self).items()
            if current_value is None and (value := settings.get(_RECORD_KEYS.get(name, name)))
        }
        return replace(self, **recorded)
