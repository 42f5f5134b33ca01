"""The `qemsp segment` command."""

from importlib.util import find_spec
from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.options import input_option, make_setting_option, option
from qemsp_cli.cli.param_types import make_list_type, make_setting_type
from qemsp_cli.errors import make_missing_extra_error
from qemsp_cli.settings import AREA_RANGE, DEFAULT_COUNT, METHODS, Qem

_EXAMPLES = options.format_examples(
    "segment photos -o out -k 500 --overlay",
    "segment a.jpg -o labels.png -k 300",
    "segment photos -o sweep -k 200,500,1000 --preset best",
    "segment scene.tif -o out --size 400 --bands 4,3,2 --polygons",
    "segment digits.npy -o out --axes NYX -k 75 --graph",
)
_QEM_OPTIONS = [make_setting_option(Qem, name) for name in Qem.get_declarations()]
_CLASSICAL_OPTIONS = [
    make_setting_option(settings_class, name, help_prefix=f"{method}: ")
    for method, settings_class in METHODS.items()
    for name in settings_class.get_declarations()
    if name not in Qem.get_declarations()
]


@options.command(epilog=_EXAMPLES)
@options.inputs
@options.make_output_option(*options.LABEL_SUFFIXES)
@option(
    *options.COUNT_FLAGS,
    type=make_list_type(click.IntRange(1)),
    default=str(DEFAULT_COUNT),
    metavar="K[,K...]",
    help="Number of superpixels. A list creates a sweep.",
)
@option(
    "--size",
    type=make_list_type(make_setting_type(AREA_RANGE)),
    metavar="AREA[,AREA...]",
    help="Mean superpixel area in pixels, instead of -k.",
)
@options.overlay
@options.compose_decorators(*_QEM_OPTIONS)
@input_option("--depth", help="Depth maps in any unit, paired by name.")
@input_option("--init", metavar="RUN", help="Initial labels to refine by swapping, instead of merging.")
@input_option("--edges", help="Boundary strength maps, from 0 to 1 or over the range of an integer type.")
@input_option("--features", help="Feature maps to use in addition to color. Smaller ones are upsampled.")
@options.flag("--nested", help="Nest each level of a sweep within the next coarser level.")
@options.label_file_options
@options.line_options
@options.mask
@options.input_options
@option(
    "--method",
    type=click.Choice(list(METHODS)),
    default="qem",
    help="slic is scikit-image's baseline. The last three follow Hanbury 2008.",
)
@options.compose_decorators(*_CLASSICAL_OPTIONS)
@options.batch_options
def segment(method: str, **params: Any) -> int:
    """Segment images into superpixels.

    INPUT is an image, a directory (searched recursively), a pipe such as /dev/stdin that holds one image,
    or - for a list of paths on standard input. Labels are written to DIR/labels.
    A rerun skips the outputs that are up to date.
    """
    from qemsp_cli.batch.jobs import SegmentJob

    variable_name = "size" if params["size"] else "k"
    values = sorted(set(params[variable_name]))
    _check_options(method, len(values), params)
    has_count = "k" in METHODS[method].accepted_inputs and not params["init"]
    job = resolve.create_job(
        SegmentJob,
        params,
        {"method": method, "format": params["label_format"], "nested": values if params["nested"] else None},
        settings=resolve.create_settings(METHODS[method], params),
        variable=(variable_name, values) if has_count else None,
        extras=resolve.list_extra_outputs(params),
        extra_options=resolve.create_extra_options(params),
    )
    return resolve.run_job(job, params)


def _check_options(method: str, level_count: int, params: resolve.Params) -> None:
    """Raise a usage error for an option that has no effect, or that requires a missing extra."""
    accepted = {name: {*cls.get_declarations(), *cls.accepted_inputs} for name, cls in METHODS.items()}
    resolve.reject_options(set().union(*accepted.values()) - accepted[method], f"with --method {method}")
    if params["init"]:
        resolve.reject_options(["k", "size"], "with --init, whose labels set the count")
    if params["size"]:
        resolve.reject_options(["k"], "with --size")
    if not params["depth"]:
        resolve.reject_options(["depth_weight"], "without --depth")
    if level_count < 2:
        resolve.reject_options(["nested"], "without a list for -k or --size")
    if params["preset"] in ("learned", "paper"):
        resolve.reject_options(["edges", "features"], f"with --preset {params['preset']}")
    if params["preset"] == "learned" and not params["scheduler"] and not find_spec("onnxruntime"):
        raise make_missing_extra_error("--preset learned (Python 3.14 only)", "learned")
    if method == "slic" and not params["scheduler"] and not find_spec("skimage"):
        raise make_missing_extra_error("--method slic", "baselines")
