"""Arguments and options that several commands share, as decorators."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import click
from click import Choice, IntRange

from qemsp_cli.applications import PROPERTY_GROUPS
from qemsp_cli.cli import param_types
from qemsp_cli.cli.help import SectionedCommand
from qemsp_cli.cli.param_types import DIRECTORY, EXISTING_PATH, FiniteFloat, make_list_type
from qemsp_cli.cli.paths import InputPath, parse_output
from qemsp_cli.core.axes import check_axes, check_spacing, check_value_range
from qemsp_cli.io.options import MAX_PIXELS, PNG_MAX_LABEL
from qemsp_cli.settings import Settings

type Decorator = Callable[[Any], Any]
LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".nii", ".nii.gz", ".csv")
COUNT_FLAGS = ("-k", "--superpixels", "k")


class _Option(click.Option):
    """An option whose help omits its range, which the error for an invalid value states."""

    def get_help_extra(self, ctx: click.Context) -> Any:
        return {key: value for key, value in super().get_help_extra(ctx).items() if key != "range"}


command = partial(click.command, cls=SectionedCommand)
option = partial(click.option, cls=_Option)
flag = partial(option, is_flag=True)
input_option = partial(option, type=EXISTING_PATH, metavar="DIR")  # an auxiliary input


def format_examples(*commands: str) -> str:
    """Return a help epilog that lists `commands`, marked so that Click does not rewrap it."""
    return "\n".join(["\b", "Examples:", *(f"  qemsp {command}" for command in commands)])


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking `decorators` in this order."""
    return partial(reduce, lambda function, decorator: decorator(function), decorators[::-1])


def make_setting_option(settings_class: type[Settings], name: str, help_prefix: str = "") -> Decorator:
    """Return the option for the setting `name`, with the default, range and help that its class declares."""
    default, constraint, help_text, metavar = settings_class.get_declarations()[name]
    flags = COUNT_FLAGS if name == "k" else [f"--{name.replace('_', '-')}"]
    param_type = param_types.make_setting_type(constraint)
    return option(*flags, type=param_type, default=default, metavar=metavar, help=help_prefix + help_text)


def make_output_option(*file_suffixes: str, help: str = "") -> Decorator:
    """Return -o for a command whose main output can be one file with any of `file_suffixes`."""
    return output_option(
        required=True,
        type=click.Path(allow_dash=True, readable=False),
        callback=partial(parse_output, file_suffixes),
        metavar="DIR|FILE|-",
        help=help
        or f"Output directory. For one image, also a file ({', '.join(file_suffixes)}), with any other "
        "outputs beside it, or - for standard output.",
    )


_INPUT_PATH = InputPath(exists=True, allow_dash=True, readable=False)
inputs = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...", type=_INPUT_PATH)
run_paths = click.argument("run_paths", nargs=-1, required=True, metavar="RUN...", type=EXISTING_PATH)
output_option = partial(option, "-o", "--out", "output_directory", type=DIRECTORY, metavar="DIR")
output_directory = output_option(required=True, help="Output directory.")
mask = input_option("--mask", help="Masks, paired by name. Pixels where the mask is zero are excluded.")
labels = input_option("--labels", metavar="RUN", help="Existing superpixels, from qemsp or any other tool.")
images = input_option("--images", help="Source images, if they are not at the paths that the run recorded.")
names = option(
    "--names", type=make_list_type(click.STRING), metavar="A,B,...", help="A display name per RUN."
)
line_options = compose_decorators(
    option(
        "--color",
        type=param_types.check_color,
        metavar="COLOR",
        show_default="yellow, blue or magenta, by image",
        help="Color of boundary lines: a name or #rrggbb.",
    ),
    option(
        "--width",
        type=IntRange(1, 100),
        metavar="PIXELS",
        show_default="1; more on large images",
        help="Width of boundary lines.",
    ),
)
overlay = flag("--overlay", help="Also draw the boundaries on each image.")
truth_options = compose_decorators(
    input_option("--truth", help="Ground truth, paired by name."),
    option("--tolerance", type=IntRange(0), default=2, metavar="PIXELS", help="Maximum boundary offset."),
    option("--ignore-truth", type=int, metavar="VALUE", help="Void label. Detected for VOC and import-nyu."),
)
simplify = option(
    "--simplify",
    type=FiniteFloat(0),
    metavar="PIXELS",
    help="Simplify polygons by this tolerance, such as 1.5, without gaps or overlaps.",
)
label_file_options = compose_decorators(
    option(
        "--format",
        "label_format",
        type=Choice(["png", "tif", "npy", "nii.gz", "csv"]),
        help="Label file format. By default, one that preserves the image's axes and coordinates, or png, "
        f"which stores at most {PNG_MAX_LABEL:,} labels.",
    ),
    flag("--regions", help="Also write tables of the regions and their borders."),
    flag("--graph", help="Also write graph arrays for torch_geometric or networkx."),
    flag("--polygons", help="Also write polygons, as GeoPackage or GeoJSON."),
    simplify,
    option(
        "--properties",
        type=make_list_type(Choice(PROPERTY_GROUPS)),
        metavar="GROUP,...",
        help=f"More columns for --regions, --graph and --polygons: {', '.join(PROPERTY_GROUPS)}.",
    ),
)
max_pixels = option(
    "--max-pixels",
    type=IntRange(1, 2**31 - 2),
    default=MAX_PIXELS,
    metavar="N",
    help="Reject larger images, unless they can be streamed.",
)
layout_options = compose_decorators(
    option(
        "--axes",
        type=check_axes,
        metavar="AXES",
        help="Axis order, if the file declares none: Y, X, Z for slices, C for channels and N for "
        "separate images, as in ZYX or NYXC.",
    ),
    option(
        "--spacing",
        type=make_list_type(FiniteFloat(), check_spacing),
        metavar="Z,Y,X",
        help="Voxel size. Overrides the file's metadata.",
    ),
    option(
        "--orientation",
        type=Choice(["upright", "stored"]),
        help="Whether masks and truth without an EXIF orientation match the upright or the stored image.",
    ),
    option(
        "--mask-values",
        type=Choice(["stored", "brightness"]),
        help="Use the stored values of masks and truth without validation, or threshold a mask's brightness.",
    ),
)
input_options = compose_decorators(
    layout_options,
    option(
        "--bands",
        type=param_types.parse_bands,
        metavar="N[,N...]|all",
        help="Bands to use as data, without color space or alpha. Numbered from 1: 4,3,2 or 1-30,36-60.",
    ),
    option(
        "--range",
        "value_range",
        type=make_list_type(FiniteFloat(), check_value_range),
        metavar="LOW,HIGH",
        help="Intensity window, such as soft tissue in CT.",
    ),
    option("--level", type=IntRange(0), metavar="N", help="Pyramid level; 0 has the highest resolution."),
    max_pixels,
)
execution_options = compose_decorators(
    option(
        "-j", "--jobs", type=IntRange(1), metavar="N", show_default="all, within memory", help="CPU cores."
    ),
    option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    flag("-q", "--quiet", help="Print only results, warnings and errors."),
    flag("-v", "--verbose", help="Print each image's errors and warnings, also if many share a cause."),
)
batch_options = compose_decorators(
    flag("--force", help="Recompute all outputs, and replace results that have different settings."),
    flag("--sync", help="Make DIR match this command: redo what differs and delete the rest, except edits."),
    option("--shard", type=param_types.parse_shard, metavar="I/N", help="Process only shard I of N."),
    execution_options,
)
