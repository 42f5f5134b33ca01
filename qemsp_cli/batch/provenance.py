"""Verify, before a job reads a run's map, that the image it was made from is unchanged."""

import os
import stat
from contextlib import suppress

from qemsp_cli.batch.tasks import Source, Task
from qemsp_cli.runs.digests import InputHasher
from qemsp_cli.runs.migration import is_source_image


def verify_sources(task: Task) -> Task:
    """Return `task` with each map's verified image, and with an error on each file that must not be read."""
    hasher = InputHasher()
    image_path = task.sources["images"][0].path if "images" in task.sources else ""
    verified_sources = {
        role: tuple([_verify_source(source, image_path, hasher) for source in sources])
        for role, sources in task.sources.items()
    }
    return task if verified_sources == task.sources else task._replace(sources=verified_sources)


def _verify_source(source: Source, image_path: str, hasher: InputHasher) -> Source:
    """Return `source` verified. `image_path` may be another image, such as a composite to draw on."""
    if source.error:
        return source
    with suppress(OSError):  # the file's reader reports the error
        mode = os.stat(source.path).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            return source._replace(error="is a pipe or a device, not a file; save it to a file first")
    pooling = source.pooling
    path = pooling.superpixels.path if pooling else ""
    if pooling and os.path.isfile(path) and not hasher.is_same_image(path, pooling.superpixel_digest):
        return source._replace(error=f"its superpixels {path} have changed; repeat the pool command")
    if not source.provenance:
        return source
    row, directory, auxiliary_paths = source.provenance
    level = (source.read_options and source.read_options.level) or 0
    recorded_paths = list(filter(os.path.isfile, row.list_source_paths(directory)))
    for path in filter(os.path.isfile, [*recorded_paths, image_path]):
        if row.source_digest:
            is_match = hasher.has_same_pixels(path, row.source_digest, level)
        else:
            is_match = is_source_image(path, row, directory, auxiliary_paths, hasher)
        if is_match:
            return source._replace(image_path=path)
    if not recorded_paths:
        return source
    if row.source_digest:
        return source._replace(error=f"its image {recorded_paths[0]} has changed; repeat the run's command")
    return source._replace(
        error=f"this map, its image {recorded_paths[0]} or an auxiliary input has changed since qemsp "
        f"{row.version} wrote it; repeat the run's command, or read a copy of the map from outside the run"
    )
