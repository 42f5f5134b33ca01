"""CSV tables, escaped so that a spreadsheet does not evaluate their text as formulas."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

from qemsp_cli.errors import UsageError

_ESCAPED_PREFIXES = frozenset("=+-@\t\r'")


def encode_table(
    columns: Sequence[str], rows: Iterable[Iterable[Any]], float_format: str = ".6f"
) -> Iterator[bytes]:
    """Yield a CSV table in chunks. None is empty, and formulas get a leading '."""
    for batch in batched(chain([columns], rows), 512, strict=False):
        buffer = io.StringIO()
        cells = ([_format_cell(value, float_format) for value in row] for row in batch)
        csv.writer(buffer, lineterminator="\n").writerows(cells)
        yield buffer.getvalue().encode(errors="surrogateescape")  # file names need not be UTF-8


def encode_columns(table: dict[str, Any]) -> bytes:
    """Return numeric columns as CSV, with 8 significant digits for floats and 13 for map coordinates."""
    row_format = ",".join(
        "%d" if column.dtype.kind != "f" else "%.13g" if name.startswith("map_") else "%.8g"
        for name, column in table.items()
    )
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return b"".join(encode_table(list(table), ())) + "".join(f"{row_format % row}\n" for row in rows).encode()


def read_table(path: Path, columns: Sequence[str], required_count: int | None = None) -> Iterator[list[str]]:
    """Yield the unescaped `columns` of each row. Only the first `required_count` columns must exist."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = (line.replace("\0", "") for line in file)  # a power failure can leave blocks of zeros
        rows = csv.DictReader(lines, restval="")
        if missing := [
            column for column in columns[:required_count] if column not in (rows.fieldnames or ())
        ]:
            raise UsageError(
                f"{path} has no comma-separated column {missing[0]!r}; restore it, or delete it and rerun"
            )
        for row in rows:
            yield [row.get(column, "").removeprefix("'") for column in columns]


def _format_cell(value: Any, float_format: str) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value[:1] in _ESCAPED_PREFIXES else value
    # csv writes None as an empty cell.
    return format(value, float_format) if isinstance(value, float) else value
