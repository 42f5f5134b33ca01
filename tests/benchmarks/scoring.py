"""Time of the Berkeley boundary scores on dense ground truth, at two image areas a factor of ten apart."""

import numpy as np
from scipy import ndimage

import qemsp_cli
from tests.benchmarks import common

SIDES = (400, 1265)
REGION_AREA = 300


def make_voronoi_labels(seed, side, mean_area):
    """Return a (side, side) label map of random Voronoi cells with `mean_area` pixels on average."""
    markers = np.zeros((side, side), np.int32)
    centers = np.random.default_rng(seed).integers(0, side, (2, side * side // mean_area))
    markers[tuple(centers)] = np.arange(1, centers.shape[1] + 1)
    nearest = ndimage.distance_transform_edt(markers == 0, return_distances=False, return_indices=True)
    return markers[tuple(nearest)]


def main():
    functions = {"qemsp": lambda example: qemsp_cli.evaluate_boundaries(*example)}
    rows = []
    for annotator_count, truth_area in ((1, 3000), (1, 1000), (1, 400), (1, 300), (3, 3000), (3, 1000)):
        examples = []
        for side in SIDES:
            truths = [make_voronoi_labels(1 + index, side, truth_area) for index in range(annotator_count)]
            examples.append((make_voronoi_labels(0, side, REGION_AREA), truths))
        small_ms, large_ms = 1000 * common.time_interleaved(functions, examples)["qemsp"]
        timing_cells = [f"{small_ms:.1f}", f"{large_ms:.0f}", f"{large_ms / small_ms:.0f}×"]
        rows.append([annotator_count, truth_area, *timing_cells])
    area_column = f"Truth cell area, against {REGION_AREA} pixels"
    common.print_table(["Annotators", area_column, *(f"{side}², ms" for side in SIDES), "Growth"], rows)


if __name__ == "__main__":
    main()
