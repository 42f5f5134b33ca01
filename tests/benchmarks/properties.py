"""Single-threaded times of the region properties beside scikit-image, and the effect of simplification."""

import numpy as np
import shapely
from shapely.geometry import shape

import qemsp_cli
from tests.applications.property_reference import compute_reference_properties
from tests.benchmarks import common

FUNCTIONS = {
    "qemsp": lambda case: qemsp_cli.region_graph(*case, properties="color,texture,shape"),
    "baseline": lambda case: compute_reference_properties(*case),
}


def print_property_table():
    """Print the time of all three groups. qemsp's includes the default columns and the edge table."""
    rows = []
    for factor, k, image_count in ((1, 500, 4), (1, 5000, 2), (4, 500, 1), (4, 5000, 1)):
        images = [common.resize_image(image, factor) for image in common.read_bsds_images("val", image_count)]
        cases = [(qemsp_cli.segment(image, k), image) for image in images]
        seconds = common.time_interleaved(FUNCTIONS, cases)
        pixel_count = cases[0][0].size
        rows.append(
            [
                f"{pixel_count / 1e6:.2f}",
                k,
                common.format_milliseconds(seconds["qemsp"]),
                f"{1e9 * np.median(seconds['qemsp']) / pixel_count:.0f}",
                common.format_milliseconds(seconds["baseline"], 0),
                f"{common.compute_speedup(seconds):.0f}×",
            ]
        )
    common.print_table(["Megapixels", "k", "ms", "ns per pixel", "scikit-image, ms", "Speed"], rows)


def print_simplification_table():
    """Print the fraction of the vertices that remain at a tolerance of 1.5 pixels."""
    images = common.read_bsds_images("val", 10)
    rows = []
    for k in (100, 500, 2000):
        fractions = []
        valid_count = 0
        for labels in (qemsp_cli.segment(image, k) for image in images):
            exact, simplified = (
                list(map(shape, qemsp_cli.polygons(labels, tolerance=tolerance).values()))
                for tolerance in (0, 1.5)
            )
            fractions.append(shapely.count_coordinates(simplified) / shapely.count_coordinates(exact))
            valid_count += shapely.coverage_is_valid(simplified) and shapely.is_valid(simplified).all()
        rows.append([k, f"{np.mean(fractions):.1%}", f"{max(fractions):.1%}", f"{valid_count}/{len(images)}"])
    common.print_table(["k", "Mean vertices kept", "Maximum", "Valid coverages"], rows)


if __name__ == "__main__":
    print_property_table()
    print_simplification_table()
