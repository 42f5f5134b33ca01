"""Content digests that identify a run's settings, inputs and outputs."""

import hashlib
import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from qemsp_cli.io.sidecars import (
    find_georeference_sidecars,
    find_pixel_files,
    find_secondary_pixel_files,
    may_have_sidecars,
)
from qemsp_cli.io.suffixes import BITMAPS

_MIN_INPUTS_TO_LIST = 64  # per directory; one listing replaces about ten `stat` calls per input


def hash_file(path: str) -> bytes:
    """Return the SHA-256 of a regular file. Never raises or blocks: the file's reader reports errors."""
    digest = hashlib.sha256()
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            # The built-in `open` would take as long as reading a thumbnail.
            descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:
                while block := os.read(descriptor, min(status.st_size + 1, 1 << 20)):
                    digest.update(block)
            finally:
                os.close(descriptor)
    return digest.digest()


def format_digest(digest: bytes) -> str:
    """Return the stored form of `digest`. Its prefix keeps spreadsheets from parsing it as a number."""
    return f"h{digest[:8].hex()}"


def hash_settings(settings: Mapping[str, Any]) -> str:
    """Return the stored digest of `settings`, in which 1 equals 1.0."""
    text = json.dumps(json.loads(json.dumps(settings), parse_int=float), sort_keys=True)
    return f"s{hashlib.sha256(text.encode()).hexdigest()[:11]}"


def find_directories_without_sidecars(paths: Iterable[str]) -> frozenset[str]:
    """Return the directories that contain many of `paths` and only bitmap files."""
    directories = set()
    for directory, input_count in Counter(path.rpartition(os.sep)[0] for path in paths).items():
        if input_count >= _MIN_INPUTS_TO_LIST:
            with suppress(OSError):
                if all(name[name.rfind(".") :].lower() in BITMAPS for name in os.listdir(directory)):
                    directories.add(directory)
    return frozenset(directories)


class InputHasher:
    """Hashes the inputs of one task, which are read at pyramid `level`. Each file is read once."""

    def __init__(self, hash_function: Callable[[str], bytes] = hash_file, level: int = 0) -> None:
        self._hash_function = hash_function
        self._level = level
        self._cache: dict[tuple[Any, ...], Any] = {}

    def concatenate_digests(self, paths: Sequence[str]) -> bytes:
        """Return the digests of the files at `paths`, in order."""
        return b"".join([self._call_cached(self._hash_function, path) for path in paths])

    def hash_image(self, path: str) -> str:
        """Return the digest of the pixels: "PRIMARY", or "PRIMARY+SECONDARY" if there are secondary files.

        It excludes the statistics that viewers save in sidecars.
        """
        digests = self._hash_primary_files(path), self._hash_secondary_files(path, self._level)
        return "+".join(filter(None, digests))

    def hash_inputs(self, paths: Sequence[str]) -> str:
        """Return the fingerprint of `paths` with their data files and sidecars."""
        all_paths = list(paths)
        for path in filter(may_have_sidecars, paths):
            all_paths += self._call_cached(find_pixel_files, path)
            all_paths += find_georeference_sidecars(path)
            all_paths += self._call_cached(find_secondary_pixel_files, path, self._level)
        return self._hash_files(all_paths)

    def is_same_image(self, path: str, source_digest: str) -> bool:
        """Return whether `path` is the recorded image, even if its secondary files have changed."""
        return self._hash_primary_files(path) == source_digest.partition("+")[0]

    def has_same_pixels(self, path: str, source_digest: str, level: int) -> bool:
        """Return whether every file that `source_digest` covers is unchanged."""
        secondary = source_digest.partition("+")[2]
        is_same_image = self.is_same_image(path, source_digest)
        return is_same_image and (not secondary or secondary == self._hash_secondary_files(path, level))

    def _call_cached(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = function, arguments
        if key not in self._cache:
            self._cache[key] = function(*arguments)
        return self._cache[key]

    def _hash_files(self, paths: Sequence[str]) -> str:
        return format_digest(hashlib.sha256(self.concatenate_digests(paths)).digest())

    def _hash_primary_files(self, path: str) -> str:
        data_paths = self._call_cached(find_pixel_files, path) if may_have_sidecars(path) else []
        return self._hash_files([path, *data_paths])

    def _hash_secondary_files(self, path: str, level: int) -> str:
        paths = may_have_sidecars(path) and self._call_cached(find_secondary_pixel_files, path, level)
        return self._hash_files(paths) if paths else ""
