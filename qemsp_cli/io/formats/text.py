"""Label maps in text files: delimited tables of ids, and BSDS300's .seg files."""

import csv
import re
from decimal import Decimal

import numpy as np

from qemsp_cli.errors import InputError
from qemsp_cli.io.checks import check_pixel_limit

_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{0,30})?([eE][+-]?\d{1,2})?", re.ASCII)
_NAN_SENTINEL = -(2**63) + 1
_NAN_TOKEN = re.compile(r"""["']?([+-]?nan|na)["']?""", re.IGNORECASE)  # C prints -nan, and R writes NA
_AMBIGUOUS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def parse_table(data: bytes, max_pixels: int) -> np.ndarray:
    """Return (H, W) int64 ids, or floats if any is NaN. Delimiters are semicolons, tabs, commas or spaces."""
    lines = [
        (line_number, line)
        for line_number, line in _decode_lines(data)
        if line.strip(',; \t"') and not line.startswith(("# ", "sep="))
    ]
    if not lines:
        raise InputError("contains no labels, expected rows of integers")
    delimiter = next((character for character in ";\t," if character in lines[0][1].strip()), None)
    rows: list[np.ndarray] = []
    ids: dict[str, int] = {}
    for line_number, line in lines:
        line = line.rstrip(f"{delimiter or ''} \t")
        cells = line.split(delimiter)
        if delimiter and '"' in line:  # a quoted cell such as "1,200" may contain the delimiter
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        check_pixel_limit((len(lines), len(cells)), max_pixels)
        for cell in sorted(set(cells) - ids.keys()):
            ids[cell] = _NAN_SENTINEL if _NAN_TOKEN.fullmatch(cell.strip()) else _parse_int(cell, line_number)
        if rows and len(cells) != len(rows[0]):
            raise InputError(f"line {line_number} has {len(cells)} values, expected {len(rows[0])}")
        rows.append(np.fromiter(map(ids.__getitem__, cells), np.int64, len(cells)))
    # In a table with 999, 1.000 may be a thousand; in one with only the likes of 2.000, it is 1.
    tokens = [cell.strip().strip("\"'") for cell in ids]
    ambiguous_token = next(filter(_AMBIGUOUS_THOUSANDS.fullmatch, tokens), None)
    if ambiguous_token and any(token.isdigit() for token in tokens):
        raise InputError(f"{ambiguous_token!r} may have decimals or a thousands separator; save only digits")
    table = np.array(rows)
    return np.where(table == _NAN_SENTINEL, np.nan, table) if _NAN_SENTINEL in ids.values() else table


def parse_seg(data: bytes, max_pixels: int) -> np.ndarray:
    """Return (H, W) ids from a header up to `data`, then runs as `segment row first_column last_column`."""
    split_lines = ((line_number, line.partition("#")[0].split()) for line_number, line in _decode_lines(data))
    lines = ((line_number, fields) for line_number, fields in split_lines if fields)
    header = {"height": 0, "width": 0}
    for line_number, (key, *values) in lines:
        if key == "data":
            break
        if key in header and values:
            header[key] = _parse_int(values[0], line_number)
    height, width = header.values()
    if min(height, width) < 1:
        raise InputError("has no positive width and height before its 'data' line, expected a BSDS .seg file")
    check_pixel_limit((height, width), max_pixels)
    runs = []
    for line_number, fields in lines:
        if len(fields) != 4:
            raise InputError(f"line {line_number} has {len(fields)} values, expected 4")
        segment, row, first_column, last_column = (_parse_int(field, line_number) for field in fields)
        if not (segment >= 0 and 0 <= row < height and 0 <= first_column <= last_column < width):
            raise InputError(f"line {line_number} describes a run outside the {width}×{height} image")
        runs.append((row * width + first_column, last_column + 1 - first_column, segment))
    runs.sort()
    covered_count = 0
    for start, length, _ in [*runs, (height * width, 0, 0)]:
        if start != covered_count:
            defect = "no segment; the file may be truncated" if start > covered_count else "two segments"
            raise InputError(f"row {min(start, covered_count) // width} has pixels with {defect}")
        covered_count += length
    _, lengths, segments = np.array(runs, np.int64).T
    return np.repeat(segments, lengths).reshape(height, width)


def _parse_int(cell: str, line_number: int) -> int:
    text = cell.strip().strip("\"'").replace("−", "-")
    value = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    if value is None or value != value.to_integral_value() or not -(2**63) <= value < 2**64:
        raise InputError(f"line {line_number} has {text[:20]!r}, expected an integer; save no header row")
    return (int(value) + 2**63) % 2**64 - 2**63  # unsigned 64-bit ids stay distinct


def _decode_lines(data: bytes) -> list[tuple[int, str]]:
    try:
        return list(enumerate(data.decode("utf-8-sig").splitlines(), start=1))
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as CSV in UTF-8") from None
