"""Times of every command and public function on one photograph at three sizes and two counts per size."""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import click
import imageio.v3 as iio
import numpy as np

import qemsp_cli
from tests.benchmarks import common

FULL_WIDTH = 5470
# (title, width, k)
CASES = [
    ("48×32", 48, 8),
    ("48×32", 48, 200),
    ("481×321", 481, 100),
    ("481×321", 481, 2500),
    ("20 MP", FULL_WIDTH, 500),
    ("20 MP", FULL_WIDTH, 5000),
]
COMMANDS = {
    "segment": "segment image.jpg -k {k}",
    "segment --overlay --regions": "segment image.jpg -k {k} --overlay --regions",
    "segment --graph --polygons": "segment image.jpg -k {k} --graph --polygons",
    "segment --regions --properties": "segment image.jpg -k {k} --regions --properties color,texture,shape",
    "segment --nested": "segment image.jpg -k {k},{half} --nested",
    "segment --edges": "segment image.jpg -k {k} --edges edges.png",
    "segment --mask": "segment image.jpg -k {k} --mask mask.png",
    "segment --depth": "segment image.jpg -k {k} --depth depth.png",
    **{
        f"segment --preset {preset}": f"segment image.jpg -k {{k}} --preset {preset}"
        for preset in ("best", "learned", "paper")
    },
    "segment --method watershed": "segment image.jpg -k {k} --method watershed",
    **{
        f"segment --method {method}": f"segment image.jpg --method {method} --format tif"
        for method in ("meanshift", "felzenszwalb")
    },
    "evaluate": "evaluate labels.png --truth truth.png --images image.jpg",
    "evaluate --metrics boundary": "evaluate labels.png --truth truth.png --metrics boundary",
    "render": "render labels.png --images image.jpg",
    "render --style errors": "render labels.png --images image.jpg --truth truth.png --style errors",
    "pool": "pool labels.png --values image.jpg",
    "pool --reduce majority": "pool labels.png --values truth.png --reduce majority",
    "export": "export labels.png --images image.jpg -o annotations.json",
    "cluster": "cluster image.jpg -k {k}",
    "saliency": "saliency image.jpg -k {k}",
}
SLOW_METHODS = ("paper", "watershed", "meanshift", "felzenszwalb")


def make_auxiliary_inputs(image, k):
    """Return the labels, truth, mask, depth and edges that accompany `image`, by name."""
    height, width = image.shape[:2]
    y, x = np.indices((height, width), sparse=True)
    truth = qemsp_cli.cluster(image, k=30).segments
    return {
        "labels": qemsp_cli.segment(image, k),
        "truth": truth,
        "mask": np.hypot(y - height / 2, x - width / 2) < 0.4 * width,
        "depth": (1000 + 99 * truth).astype(np.uint16),
        "edges": np.uint8(255) * (truth != np.roll(truth, 1, axis=0)),
    }


def make_api_calls(image, k, labels, truth, mask, depth, edges):
    """Return a zero-argument call of every public function, by title."""
    rendered = qemsp_cli.render(labels, image)
    gray = image[..., 0].copy()
    float_image = image / np.float32(255.5)
    features = np.random.default_rng(0).random((21, 31, 384), np.float32)
    means = qemsp_cli.pool(labels, image)
    tree = qemsp_cli.hierarchy(image, k)
    box = (0, 0, image.shape[1] // 8, image.shape[0] // 8)
    return {
        "segment": lambda: qemsp_cli.segment(image, k),
        "segment, mask": lambda: qemsp_cli.segment(image, k, mask=mask),
        "segment, depth": lambda: qemsp_cli.segment(image, k, depth=depth),
        "segment, init": lambda: qemsp_cli.segment(image, init=labels),
        "segment, float image": lambda: qemsp_cli.segment(float_image, k),
        "segment, best": lambda: qemsp_cli.segment(image, k, "best"),
        "segment, edges": lambda: qemsp_cli.segment(image, k, edges=edges),
        "segment, learned": lambda: qemsp_cli.segment(image, k, "learned"),
        "segment_sweep, k and k/2": lambda: list(qemsp_cli.segment_sweep(image, [k, k // 2])),
        "hierarchy": lambda: qemsp_cli.hierarchy(image, k),
        "Hierarchy.cut": lambda: tree.cut(k // 2),
        "segment, paper": lambda: qemsp_cli.segment(image, k, "paper"),
        "watershed": lambda: qemsp_cli.watershed(image, k),
        "meanshift": lambda: qemsp_cli.meanshift(image),
        "felzenszwalb": lambda: qemsp_cli.felzenszwalb(image),
        "evaluate": lambda: qemsp_cli.evaluate(labels, truth, image=image),
        "evaluate_boundaries": lambda: qemsp_cli.evaluate_boundaries(labels, truth),
        "evaluate_saliency": lambda: qemsp_cli.evaluate_saliency(gray, mask),
        "render": lambda: qemsp_cli.render(labels, image),
        "render, mean": lambda: qemsp_cli.render(labels, image, "mean"),
        "render, errors": lambda: qemsp_cli.render(labels, image, "errors", truths=truth),
        "render, zoom": lambda: qemsp_cli.render(labels, image, zoom=box),
        "sheet": lambda: qemsp_cli.sheet([rendered, rendered], ["a", "b"]),
        "region_graph": lambda: qemsp_cli.region_graph(labels, image),
        "graph_arrays": lambda: qemsp_cli.graph_arrays(labels, image),
        "region_graph, properties": lambda: qemsp_cli.region_graph(
            labels, image, properties=["color", "texture", "shape"]
        ),
        "polygons, tolerance": lambda: qemsp_cli.polygons(labels, tolerance=1.5),
        "polygons": lambda: qemsp_cli.polygons(labels),
        "pool": lambda: qemsp_cli.pool(labels, image),
        "pool, 21×31×384": lambda: qemsp_cli.pool(labels, features, axes="YXC"),
        "pool, majority": lambda: qemsp_cli.pool(labels, truth, "majority"),
        "paint": lambda: qemsp_cli.paint(labels, means.astype(np.uint8)),
        "cluster": lambda: qemsp_cli.cluster(image, labels=labels),
        "saliency": lambda: qemsp_cli.saliency(image, labels),
    }


def measure_function(function, needs_warm_up):
    """Return the table cell of the minimum milliseconds of three calls, or of fewer beyond 3 seconds."""
    if needs_warm_up:
        function()
    durations = []
    while len(durations) < 3 and sum(durations) < 3:
        durations.append(common.time_call(function))
    decimals = 1 if min(durations) < 0.1 else 0
    return f"{1000 * min(durations):,.{decimals}f}"


def write_inputs(directory, image, auxiliary_inputs):
    """Write the files that COMMANDS read to `directory`."""
    iio.imwrite(directory / "image.jpg", image, quality=90)
    for name, pixels in auxiliary_inputs.items():
        iio.imwrite(directory / f"{name}.png", pixels if name == "edges" else pixels.astype(np.uint16))


def measure_command(template, k, directory):
    """Return the table cell of the seconds and peak megabytes of one of COMMANDS."""
    tokens = template.format(k=k, half=k // 2).split()
    arguments = [directory / token if "." in token else token for token in tokens]
    if tokens[0] not in ("evaluate", "export"):
        arguments += ["-o", directory / "output"]
    seconds, megabytes = common.time_command([*common.QEMSP_COMMAND, *arguments, "-q"])
    shutil.rmtree(directory / "output", ignore_errors=True)
    return f"{seconds:.1f} / {megabytes:,.0f}"


@click.command(help=__doc__)
@click.option("--quick", "is_quick", is_flag=True, help="At 20 MP, skip the smaller k and the slow methods.")
@click.option("--functions", "skip_commands", is_flag=True, help="Time only the functions.")
def main(is_quick, skip_commands):
    photo = iio.imread(common.LARGE_IMAGE_PATH)
    cases = [case for case in CASES if not is_quick or case[1:] != (FULL_WIDTH, 500)]
    function_cells = defaultdict(list)
    command_cells = defaultdict(list)
    for _, width, k in cases:
        skipped = SLOW_METHODS if is_quick and width == FULL_WIDTH else ()
        image = common.resize_image(photo, width / photo.shape[1])
        auxiliary_inputs = make_auxiliary_inputs(image, k)
        needs_warm_up = width < FULL_WIDTH  # the smaller images come first, and compile the kernels
        for title, function in make_api_calls(image, k, **auxiliary_inputs).items():
            cell = "-" if title.endswith(skipped) else measure_function(function, needs_warm_up)
            function_cells[title].append(cell)
        if skip_commands:
            continue
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), image, auxiliary_inputs)
            for title, template in COMMANDS.items():
                cell = "-" if title.endswith(skipped) else measure_command(template, k, Path(directory))
                command_cells[title].append(cell)
    columns = [f"{title}, k={k}" for title, _, k in cases]
    for heading, cells in (("Function, ms", function_cells), ("Command, s / peak MB", command_cells)):
        if cells:
            common.print_table([heading, *columns], [[f"`{title}`", *row] for title, row in cells.items()])


if __name__ == "__main__":
    main()
