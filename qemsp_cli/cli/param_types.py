"""Click types that parse option values. Click reports a function's ValueError as a usage error."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from qemsp_cli.cli.paths import InputPath
from qemsp_cli.settings import Choice, Constraint, IntRange

EXISTING_PATH = InputPath(exists=True, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)
_BAND_NUMBER = click.IntRange(1, 65535)  # the limit of TIFF's SamplesPerPixel


class FiniteFloat(click.FloatRange):
    """A float range that also rejects NaN and infinity."""

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a finite number.", param, ctx)


def make_list_type(
    item_type: click.ParamType, validate: Callable[[Any], Any] = tuple
) -> Callable[[str], Any]:
    """Return a type for comma-separated values of `item_type`. Their tuple is passed through `validate`."""
    return lambda text: validate(tuple(map(item_type, text.split(","))))


def make_setting_type(constraint: Constraint) -> click.ParamType:
    """Return the type that accepts the values that a setting's `constraint` allows."""
    if isinstance(constraint, Choice):
        return click.Choice(constraint.names)
    maximum: Any = None if constraint.maximum == math.inf else constraint.maximum
    range_type: Any = click.IntRange if isinstance(constraint, IntRange) else FiniteFloat
    return range_type(constraint.minimum, maximum)


def parse_shard(text: str) -> tuple[int, int]:
    """Return the 1-based shard index and the shard count in `text`, which is "I/N"."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"expected I/N with I from 1 to N, such as 2/8, not {text!r}.")
    return int(match[1]), int(match[2])


def parse_bands(text: str) -> tuple[int, ...] | str:
    """Return "all", or the 1-based band numbers in a list of numbers and ranges such as "1-30,36"."""
    if text == "all":
        return text
    bands: list[int] = []
    for item in text.split(","):
        bounds = [_BAND_NUMBER(bound) for bound in item.split("-", 1)]
        if bounds[0] > bounds[-1]:
            raise ValueError(f"the range {item} is descending; expected FIRST-LAST, such as 1-30.")
        bands.extend(range(bounds[0], bounds[-1] + 1))
    return tuple(bands)


def check_color(color: str) -> str:
    """Return `color`, or raise ValueError unless Pillow can parse it."""
    from PIL import ImageColor

    try:
        ImageColor.getrgb(color or "yellow")
    except ValueError:
        raise ValueError(f"expected a color name such as red, or #rrggbb, not {color!r}.") from None
    return color
