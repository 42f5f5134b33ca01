"""Discovery of the files that accompany a raster: georeferencing, masks, overviews, headers and sources."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache

from qemsp_cli.io import suffixes

_ENVI_DATA_SUFFIXES = ("", ".dat", ".raw", *sorted(suffixes.ENVI))
_OVERVIEW_SUFFIXES = (".ovr", ".OVR", ".msk.ovr", ".aux")
_SQLITE_LOG_SUFFIXES = ("-wal", "-journal")
# GDAL, ArcGIS and SQLite append these to the full name of the main file.
_APPENDED_SUFFIXES = (".msk", ".MSK", ".ovr.aux.xml", ".vat.dbf", ".vat.cpg", "-shm", *_SQLITE_LOG_SUFFIXES)
_MAX_SCANNED_BYTES = 1 << 18  # up to this size, a substring search is cheaper than parsing a TIFF

# The directories that were listed before the batch, and contained only bitmaps.
directories_without_sidecars = ContextVar[frozenset[str]]("directories_without_sidecars", default=frozenset())


def may_have_sidecars(path: str) -> bool:
    """Return whether the search for the sidecars of `path`, which takes eight system calls, is necessary."""
    return path.rpartition(os.sep)[0] not in directories_without_sidecars.get()


def find_georeference_sidecars(path: str) -> list[str]:
    """Return the existing world files, RPC files and GDAL .aux.xml of the raster at `path`."""
    stem, suffix = suffixes.split_suffix(path)
    return _find_existing(stem, _list_georeference_suffixes(suffix)) + _find_existing(path, [".aux.xml"])


@lru_cache
def _list_georeference_suffixes(suffix: str) -> tuple[str, ...]:
    candidates = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]
    if suffix in suffixes.TIFF:
        candidates += [".rpb", "_rpc.txt"]
    return (*candidates, *map(str.upper, candidates))


def find_pixel_files(path: str) -> list[str]:
    """Return the mask, ENVI and VRT source files that `path` depends on, recursively."""
    files_by_real_path: dict[str, str] = {}
    pending = _find_direct_dependencies(path)
    while pending:
        dependency = pending.pop()
        real_path = os.path.realpath(dependency)
        if real_path not in files_by_real_path and not os.path.samefile(dependency, path):
            files_by_real_path[real_path] = dependency
            pending += _find_direct_dependencies(dependency)
    return sorted(files_by_real_path.values())


def _find_direct_dependencies(path: str) -> list[str]:
    suffix = suffixes.get_suffix(path)
    candidates: list[str | None] = [*_find_existing(path, [".msk"])]
    if suffix == ".vrt":
        try:
            candidates += iter_vrt_sources(path)
        except OSError, SyntaxError, ValueError:  # the decoder reports a corrupt VRT
            return []
    elif suffix not in suffixes.BITMAPS:
        candidates.append(find_envi_data(path) if suffix == ".hdr" else find_envi_header(path))
    return [candidate for candidate in candidates if candidate and os.path.isfile(candidate)]


def find_secondary_pixel_files(path: str, level: int) -> list[str]:
    """Return the other files of an OME data set and, if `level` is over 0, the external overviews."""
    files = find_ome_members(path) if suffixes.get_suffix(path) in suffixes.TIFF else []
    if level:  # a VRT uses the overviews of its sources
        for raster in (path, *find_pixel_files(path)):
            files += _find_overviews(raster)
    return files


def find_ome_members(path: str) -> list[str]:
    """Return the other files that the OME-XML of `path` references, or [] if it has no readable OME-XML."""
    if not os.path.isfile(path):
        return []
    with suppress(Exception), open(path, "rb", buffering=0) as file:  # the decoder reports a corrupt file
        prefix = file.read(_MAX_SCANNED_BYTES)
        if len(prefix) == _MAX_SCANNED_BYTES or b"FileName" in prefix:
            from xml.etree import ElementTree

            from tifffile import TiffFile

            with TiffFile(path) as tiff:
                root = ElementTree.fromstring(tiff.ome_metadata or "<OME/>")
            directory = os.path.dirname(os.path.realpath(path))  # as tifffile resolves it
            members = {
                os.path.normpath(os.path.join(directory, name))
                for element in root.iterfind(".//{*}TiffData/{*}UUID")
                # A renamed file still lists its former name, under the root's UUID.
                if element.text != root.get("UUID") and (name := element.get("FileName"))
            }
            return sorted(members - {os.path.realpath(path)})
    return []


def find_output_sidecars(path: str) -> list[str]:
    """Return the existing files that other programs would apply to any file named `path`."""
    return find_georeference_sidecars(path) + _find_overviews(path) + _find_existing(path, _APPENDED_SUFFIXES)


def has_sidecar_candidates(directory: str) -> bool:
    """Return whether any name in `directory` has a sidecar's suffix, such as a world file's final "w"."""
    candidates = ("w", ".wld", ".rpb", "_rpc.txt", ".aux.xml", ".rrd", *_OVERVIEW_SUFFIXES)
    return any(name.lower().endswith(candidates + _APPENDED_SUFFIXES) for name in os.listdir(directory))


def is_sqlite_log(path: str) -> bool:
    """Return whether `path` is a log that is only valid together with its GeoPackage."""
    return path.endswith(_SQLITE_LOG_SUFFIXES)


def has_logged_edits(path: str) -> bool:
    """Return whether the GeoPackage at `path` has changes that are still in SQLite's write-ahead log."""
    return path.endswith(".gpkg") and any(map(os.path.getsize, _find_existing(path, ["-wal"])))


def find_envi_data(header_path: str) -> str | None:
    """Return the path of the data file that an ENVI header describes, or None."""
    stem = os.path.splitext(header_path)[0]
    return next(filter(os.path.isfile, _find_existing(stem, _ENVI_DATA_SUFFIXES)), None)


def find_envi_header(data_path: str) -> str | None:
    """Return the path of a data file's ENVI header, or None. A self-describing format never has one."""
    stem, suffix = suffixes.split_suffix(data_path)
    if suffix in suffixes.IMAGES and suffix not in _ENVI_DATA_SUFFIXES:
        return None
    return next(iter(_find_existing(data_path, [".hdr"]) or _find_existing(stem, [".hdr"])), None)


def is_nifti_header(path: str) -> bool:
    """Return whether a .hdr file is the binary header of a NIfTI pair, rather than an ENVI text header."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) in suffixes.SIGNATURES[".nii"]


def iter_vrt_sources(path: str) -> Iterator[str]:
    """Yield every source name in the VRT at `path`, including those that are not local files."""
    from xml.etree import ElementTree

    directory = os.path.dirname(os.path.realpath(path))
    for element in ElementTree.parse(path).iter():
        if element.tag.lower() in ("sourcefilename", "sourcedataset"):
            is_relative = ("relativetovrt", "1") in [(name.lower(), value) for name, value in element.items()]
            yield os.path.join(directory if is_relative else "", element.text or "")


def _find_overviews(path: str) -> list[str]:
    stem = suffixes.split_suffix(path)[0]
    return _find_existing(path, _OVERVIEW_SUFFIXES) + _find_existing(stem, [".aux", ".rrd"])


def _find_existing(prefix: str, candidates: Iterable[str]) -> list[str]:
    # os.access takes a third of the time of os.path.exists.
    return [prefix + suffix for suffix in candidates if os.access(prefix + suffix, os.F_OK)]
