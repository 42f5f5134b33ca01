"""Reading and writing a run's records: run.json, segments.csv and the journal of new rows.

Call the functions that write with the output directory locked.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import batched
from pathlib import Path
from typing import Any

from qemsp_cli import __version__
from qemsp_cli.errors import UsageError
from qemsp_cli.io.atomic import translate_write_errors, write_atomically
from qemsp_cli.io.tables import encode_table, read_table
from qemsp_cli.runs import migration
from qemsp_cli.runs.layout import MANIFEST_FILE, METADATA_FILE
from qemsp_cli.runs.rows import ManifestRow, ManifestRows

FORMAT_VERSION = 2
_JOURNAL_FILE = ".journal"
_ROWS_PER_JOURNAL_LINE = 500
_METADATA_PREFIX = b'{\n  "program": "qemsp"'
_MANIFEST_PREFIX = ",".join(ManifestRow._fields[: migration.MIN_COLUMN_COUNT]).encode()


def read_metadata(directory: Path, ignore_damage: bool = False) -> dict[str, Any] | None:
    """Return the contents of run.json, or None if `directory` is not a run.

    An invalid run.json beside a manifest raises UsageError, or gives None with `ignore_damage`.
    """
    try:
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
        is_newer = metadata["format_version"] > FORMAT_VERSION
        is_valid = metadata["program"] == "qemsp" and "command" in metadata["settings"]
    except OSError:
        return None
    except ValueError, KeyError, TypeError:
        is_valid = False
    if is_valid and is_newer:
        raise UsageError(f"{directory} was written by qemsp {metadata['version']}; upgrade to open it")
    if not is_valid and not ignore_damage and (directory / MANIFEST_FILE).exists():
        raise UsageError(
            f"{directory / METADATA_FILE} is damaged; restore it, or repeat the run's command with --force"
        )
    return migration.upgrade_metadata(metadata) if is_valid else None


def write_metadata(directory: Path, fields: dict[str, Any], scratch_directory: Path) -> None:
    """Replace run.json with the version header and `fields`."""
    header = {"program": "qemsp", "format_version": FORMAT_VERSION, "version": __version__}
    text = json.dumps(header | fields, indent=2)
    write_atomically(directory / METADATA_FILE, f"{text}\n".encode(), scratch_directory)


def has_metadata_prefix(directory: Path) -> bool:
    """Return whether run.json starts as qemsp writes it, even if it is truncated or empty."""
    prefix = _read_prefix(directory / METADATA_FILE, len(_METADATA_PREFIX))
    return prefix is not None and _METADATA_PREFIX.startswith(prefix)


def is_manifest_truncated(directory: Path) -> bool:
    """Return whether segments.csv ends within its header, as after a power failure."""
    prefix = _read_prefix(directory / MANIFEST_FILE, len(_MANIFEST_PREFIX))
    return prefix is not None and prefix != _MANIFEST_PREFIX and _MANIFEST_PREFIX.startswith(prefix)


def _read_prefix(path: Path, byte_count: int) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        return file.read(byte_count).rstrip(b"\0")
    return None


def read_rows(directory: Path) -> Iterator[ManifestRow]:
    """Yield the manifest's rows, then the journal's. A later row supersedes an earlier one of its image."""
    extras = (read_metadata(directory, ignore_damage=True) or {}).get("extras", ())
    with ExitStack() as stack:
        # Open the journal first, or a compaction after the manifest is read would hide the journal's rows.
        journal: Iterable[bytes] = ()
        with suppress(FileNotFoundError):
            journal = stack.enter_context((directory / _JOURNAL_FILE).open("rb"))
        with suppress(FileNotFoundError):
            if not is_manifest_truncated(directory):
                table = read_table(directory / MANIFEST_FILE, ManifestRow._fields, migration.MIN_COLUMN_COUNT)
                for row in map(ManifestRow._make, table):
                    if row.image and row.settings:  # a spreadsheet may have added blank lines or totals
                        yield migration.upgrade_row(row, extras)
        for line in journal:
            with suppress(ValueError):  # a killed command can leave a partial line
                for cells in migration.upgrade_journal_line(json.loads(line)):
                    yield migration.upgrade_row(ManifestRow(*cells), extras)


def append_rows(directory: Path, rows: Iterable[ManifestRow]) -> None:
    """Append `rows` to the journal."""
    with (
        translate_write_errors(directory / MANIFEST_FILE),
        (directory / _JOURNAL_FILE).open("a", encoding="ascii") as journal,
    ):
        for line_rows in batched(rows, _ROWS_PER_JOURNAL_LINE, strict=False):
            journal.write(f"\n{json.dumps(line_rows)}")


def compact_journal(
    directory: Path, scratch_directory: Path, dropped_names: Iterable[str] = ()
) -> ManifestRows:
    """Merge the journal into the manifest in name order, without `dropped_names`. Return the rows read."""
    rows = ManifestRows(read_rows(directory))
    kept_rows = (rows[name] for name in sorted(set(rows).difference(dropped_names)))
    table = encode_table(ManifestRow._fields, kept_rows)
    write_atomically(directory / MANIFEST_FILE, table, scratch_directory)
    (directory / _JOURNAL_FILE).unlink(missing_ok=True)
    return rows


def remove_records(directory: Path) -> None:
    """Delete the journal, the manifest and run.json."""
    for name in (_JOURNAL_FILE, MANIFEST_FILE, METADATA_FILE):
        (directory / name).unlink(missing_ok=True)
