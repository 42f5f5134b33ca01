"""Shape measures that BR, ASA and CO miss: grid bias, continuity in k, faint edges and thin lines."""

from functools import partial

import imageio.v3 as iio
import numpy as np

import qemsp_cli
from qemsp_cli.core.labeling import renumber_labels
from tests import shapes
from tests.benchmarks import common
from tests.benchmarks.peers import PEERS


def measure_grid_bias(segment, images, k):
    """Return the largest mean density of boundaries on periodic lines, relative to all lines."""
    densities = [shapes.measure_grid_densities(segment(shapes.crop_jpeg_grid(image), k)) for image in images]
    return np.mean(densities, axis=0).max()


def format_shape_scores(method, images, large_image, wire_scenes):
    """Return the table cells of one method."""

    def segment(image, k):
        return renumber_labels(method(image, k))[0]

    faint_edges = map(shapes.make_faint_edge, range(150, 162))
    wire_recalls = [
        np.mean([shapes.measure_snapped_recall(segment(image, k), mask) for image, mask in wire_scenes])
        for k in (400, 200)
    ]
    smooth_scenes = (shapes.make_gradient(), shapes.make_clouds(20))
    return [
        f"{measure_grid_bias(segment, images, 500):.2f}",
        f"{measure_grid_bias(segment, [large_image], 5000):.2f}",
        sum(shapes.count_misassigned_pixels(segment(image, 200), mask) for image, mask in faint_edges),
        *(f"{recall:.0%}" for recall in wire_recalls),
        f"{np.mean([shapes.measure_sliver_fraction(segment(image, 500)) for image in images]):.1%}",
        " / ".join(f"{shapes.measure_elongation(segment(scene, 500)):.2f}" for scene in smooth_scenes),
    ]


def print_smallest_steps(examples):
    """Print the smallest changes in the scores of `fast` between consecutive counts."""
    counts = range(200, 1001, 50)
    scores = [common.compute_mean_scores(partial(qemsp_cli.segment, k=k), examples) for k in counts]
    recall, compactness = np.transpose([[row["br"], row["co"]] for row in scores])
    steps = [f"{np.diff(recall).min():+.4f}", f"{(compactness[1:] / compactness[:-1]).min() - 1:+.1%}"]
    common.print_table(["Smallest step of BR, k=200 to 1000", "Of CO"], [steps])


def main():
    examples = common.read_bsds_examples("val")
    images = [image for image, _ in examples]
    inputs = images, iio.imread(common.LARGE_IMAGE_PATH), shapes.make_wire_scenes(images[:12])
    methods = {preset: partial(qemsp_cli.segment, preset=preset) for preset in ("fast", "best", "learned")}
    methods["fast-slic"] = PEERS["fast-slic"]
    rows = [[name, *format_shape_scores(method, *inputs)] for name, method in methods.items()]
    columns = [
        "Method",
        "Grid bias",
        "At 20 MP",
        "Faint edge",
        "Lines, k=400",
        "k=200",
        "Slivers",
        "Elongation",
    ]
    common.print_table(columns, rows)
    print_smallest_steps(examples)


if __name__ == "__main__":
    main()
