"""Single-threaded times of scoring, the classical methods, saliency and depth, against baselines."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import higra
import imageio.v3 as iio
from skimage import segmentation

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.methods.classical.watershed import compute_gradient
from qemsp_cli.methods.qem.parameters.presets import COMPACT
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.metrics.bitset import build_point_set, pack_bits
from qemsp_cli.metrics.boundary import MATCH_RADIUS_FRACTION, extract_contours
from qemsp_cli.metrics.matching import find_matched_points
from qemsp_cli.settings import Qem
from tests.benchmarks import common
from tests.benchmarks.peers import import_opencv, run_fast_slic
from tests.metrics.reference import match_with_scipy

IMAGE_COUNT = 30


class Comparison(NamedTuple):
    """A qemsp function and its baseline, which take the same positional arguments."""

    title: str
    baseline_title: str
    function: Callable
    baseline: Callable
    argument_tuples: list[tuple]


def run_higra_watershed(gradient):
    """Return 500 regions of Higra's watershed hierarchy by volume."""
    graph = higra.get_4_adjacency_graph(gradient.shape)
    edge_weights = higra.weight_graph(graph, gradient, higra.WeightFunction.mean)
    tree, altitudes = higra.watershed_hierarchy_by_volume(graph, edge_weights)
    return higra.labelisation_horizontal_cut_from_num_regions(tree, altitudes, 500)


def match_with_qemsp(predicted, truth, radius):
    """Return the matching of two boolean contour maps within `radius` pixels."""
    return find_matched_points(
        build_point_set(pack_bits(predicted)), build_point_set(pack_bits(truth)), radius
    )


def match_annotations(match, predicted, truths):
    """Return the result of `match` for the contours of every annotator."""
    radius = MATCH_RADIUS_FRACTION * math.hypot(*predicted.shape)
    return [match(predicted, truth, radius) for truth in truths]


def generate_scoring_comparisons():
    """Yield the comparisons of the superpixel and boundary scores."""
    examples = common.read_bsds_examples("val", IMAGE_COUNT)
    yield Comparison(
        "Superpixel scores, all annotators",
        "fast-slic",
        lambda image, labels, truths: qemsp_cli.evaluate(labels, truths, image=image),
        lambda image, *_: run_fast_slic(image, 500),
        [(image, qemsp_cli.segment(image), truths) for image, truths in examples],
    )
    contours = []
    for path in common.list_bsds_paths("val")[:IMAGE_COUNT]:
        predicted = extract_contours(qemsp_cli.cluster(iio.imread(path)).segments)
        contours.append((predicted, [annotation.contours for annotation in common.read_annotations(path)]))
    yield Comparison(
        "Boundary matching",
        "SciPy's sparse assignment",
        partial(match_annotations, match_with_qemsp),
        partial(match_annotations, match_with_scipy),
        contours,
    )


def generate_classical_comparisons():
    """Yield the comparisons of the three classical methods."""
    images = common.read_bsds_images("val", IMAGE_COUNT)
    yield Comparison(
        "Felzenszwalb",
        "scikit-image's",
        qemsp_cli.felzenszwalb,
        lambda image: segmentation.felzenszwalb(image, 8, 0.01, 50),
        [(image,) for image in images],
    )
    yield Comparison(
        "Watershed, no prefilter",
        "Higra's, given the gradient",
        lambda image, _: qemsp_cli.watershed(image, 500, 0),
        lambda _, gradient: run_higra_watershed(gradient),
        [(image, compute_gradient(as_image(image), 0)) for image in images],
    )
    yield Comparison(
        "Mean shift",
        "OpenCV's filter alone",
        qemsp_cli.meanshift,
        lambda image: import_opencv().pyrMeanShiftFiltering(image, 5, 4, maxLevel=0),
        [(image,) for image in images],
    )


def generate_application_comparisons():
    """Yield the comparisons of saliency and of RGB-D segmentation."""
    labeled_images = []
    for path in sorted((common.DATA_DIRECTORY / "saliency/ecssd/images").iterdir())[:IMAGE_COUNT]:
        image = iio.imread(path, mode="RGB")
        [(_, labels)] = generate_superpixels(as_image(image), [200], Qem(), parameters=COMPACT)
        labeled_images.append((image, labels))
    yield Comparison(
        "Saliency step, k=200",
        "fast-slic",
        qemsp_cli.saliency,
        lambda image, _: run_fast_slic(image, 200),
        labeled_images,
    )
    nyu = common.DATA_DIRECTORY / "nyuv2"
    for name in ("depth", "depth_raw"):
        yield Comparison(
            f"RGB-D with NYU's {name}",
            "RGB alone",
            lambda image, depth: qemsp_cli.segment(image, depth=depth, threads=1),
            lambda image, _: qemsp_cli.segment(image, threads=1),
            [(iio.imread(nyu / "images" / path.name), iio.imread(path)) for path in (nyu / name).iterdir()],
        )


def time_comparison(comparison):
    """Return the table row of one comparison."""
    functions = {
        "qemsp": lambda arguments: comparison.function(*arguments),
        "baseline": lambda arguments: comparison.baseline(*arguments),
    }
    seconds = common.time_interleaved(functions, comparison.argument_tuples)
    return [
        comparison.title,
        common.format_milliseconds(seconds["qemsp"]),
        comparison.baseline_title,
        common.format_milliseconds(seconds["baseline"]),
        f"{common.compute_speedup(seconds):.2f}×",
    ]


def main():
    generators = (
        generate_scoring_comparisons,
        generate_classical_comparisons,
        generate_application_comparisons,
    )
    rows = [time_comparison(comparison) for generate in generators for comparison in generate()]
    common.print_table(["Step", "ms", "Baseline", "ms", "Speed"], rows)


if __name__ == "__main__":
    main()
