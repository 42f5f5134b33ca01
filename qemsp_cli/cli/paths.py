"""Path parameters that may be streams: a pipe as an input, and one file or a stream as -o."""

import os
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from qemsp_cli.io import streams, suffixes
from qemsp_cli.runs.layout import SingleOutput

_FILE_LIKE_SUFFIXES = suffixes.IMAGES | suffixes.TEXT | {".gpkg", ".geojson", ".json"}

spooled_streams: dict[str, str] = {}  # the current command's input streams, by the path of their copy


class InputPath(click.Path):
    """An existing path. A stream is copied to a temporary file, since readers seek and reopen their file."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        path: Any = super().convert(value, param, ctx)
        if ctx.resilient_parsing or os.path.isdir(path) or not streams.is_stream(str(path)):
            return path
        root_context = ctx.find_root()  # closed even if a later parameter is invalid
        directory = root_context.with_resource(TemporaryDirectory(prefix="qemsp-"))
        spooled_path = str(streams.copy_stream(str(path), Path(directory)))
        spooled_streams[spooled_path] = str(path)
        root_context.call_on_close(spooled_streams.clear)
        return self.coerce_path_result(spooled_path)


def restore_stream_names(text: str) -> str:
    """Return `text` with the path of each temporary copy replaced by the path of its stream."""
    for spooled_path, stream_path in spooled_streams.items():
        text = text.replace(spooled_path, stream_path)
    return text


def parse_output(file_suffixes: Collection[str], ctx: click.Context, _: Any, value: str | None) -> Any:
    """Return -o as a path, and set the parameter `single_output`, which is None for a directory."""
    if value is None:  # during shell completion
        return None
    path = "/dev/stdout" if value == "-" else value
    suffix = suffixes.get_suffix(path)
    file_format = {".tiff": "tif"}.get(suffix, suffix[1:]) if suffix in file_suffixes else None
    is_stream = streams.is_stream(path)
    is_single_file = (file_format or is_stream) and not os.path.isdir(path)
    ctx.params["single_output"] = SingleOutput(path, file_format, is_stream) if is_single_file else None
    suffix_list = ", ".join(file_suffixes)
    if not is_single_file and os.path.isfile(path):
        raise click.BadParameter(
            f"{path} is a file; expected a directory, or a name ending in {suffix_list}."
        )
    if not is_single_file and suffix in _FILE_LIKE_SUFFIXES and not os.path.exists(path):
        click.echo(f"-o {path} names a directory, since this command writes only {suffix_list}.", err=True)
    return Path(path)
