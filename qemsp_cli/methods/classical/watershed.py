"""The watershed by volume extinction values (Meyer 2001), on the color gradient that Hanbury 2008 uses."""

from collections.abc import Iterator, Sequence

import numpy as np

from qemsp_cli.core.image import Image, fill_masked_pixels
from qemsp_cli.core.scaling import scale_intensities
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.core.tone_curve import WHITE
from qemsp_cli.core.union_find import make_sets, union_sets
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.classical.leveling import apply_leveling
from qemsp_cli.methods.classical.pixel_graph import LEVEL_STEPS, PixelGraph, SortedEdges, find_roots
from qemsp_cli.settings import Watershed

_QUANTIZED_WHITE = np.float32(WHITE * LEVEL_STEPS)
_MAX_THREADS = 3  # each thread levels one channel, using 13 bytes per pixel
_MAX_HEIGHT = 2**15 - 1  # so that the sum of two heights is a valid edge weight
# `max_volume` is the volume of the largest of the basins that merged at `level`.
_BASIN = np.dtype([("area", np.int32), ("level", np.int32), ("volume", np.int64), ("max_volume", np.int64)])


def segment_watershed(
    image: Image, counts: Sequence[int], settings: Watershed, threads: int | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (k, labels) for each k in `counts`: the k gradient basins with the highest extinction values."""
    graph = PixelGraph(image, "watershed", threads)
    heights = compute_gradient(image, settings.prefilter, threads)
    heights *= _MAX_HEIGHT / max(heights.max(), 1)
    order = graph.sort_edges(graph.sum_endpoints(np.rint(heights, out=heights).astype(np.uint16)))
    return zip(counts, label_basins(graph, order, counts), strict=True)


def compute_gradient(image: Image, prefilter: int, threads: int | None = 1) -> np.ndarray:
    """Return the (H, W) float32 gradient magnitude of `image`, after leveling with radius `prefilter`."""
    graph = PixelGraph(image, "watershed", threads)
    planes = graph.quantize_planes(fill_masked_pixels(scale_intensities(image), image.mask))
    magnitude = np.empty(graph.shape, np.float32)
    is_rgb = image.is_color and len(planes) == 3

    def filter_planes(channels: slice) -> None:
        for plane in planes[channels]:
            plane[:] = apply_leveling(plane, prefilter)

    def measure_strip(rows: slice) -> None:
        top = max(rows.start - 1, 0)
        padded = planes[:, top : rows.stop + 1]
        strip = _compute_color_gradient(padded) if is_rgb else _average_gradients(padded)
        magnitude[rows] = strip[rows.start - top : rows.stop - top]

    if prefilter:
        run_in_parallel(filter_planes, len(planes), min(graph.threads, len(planes), _MAX_THREADS))
    graph.process_strips(measure_strip)
    return magnitude


def _average_gradients(planes: np.ndarray) -> np.ndarray:
    return np.asarray(sum(_compute_local_range(plane) / (_QUANTIZED_WHITE * len(planes)) for plane in planes))


def _compute_color_gradient(planes: np.ndarray) -> np.ndarray:
    """Return the saturation-weighted gradient (Angulo and Serra 2003) of (3, H, W) RGB `planes`."""
    red, green, blue = planes / _QUANTIZED_WHITE
    saturation = np.minimum((planes.max(axis=0) - planes.min(axis=0)) / _QUANTIZED_WHITE, 1)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    half_turns = np.arctan2(3**0.5 / 2 * (green - blue), red - (green + blue) / 2) / np.pi
    hue = np.rint(half_turns * 2**15).astype(np.int32).astype(np.int16)  # int16 wraps around like an angle
    hue_gradient = np.zeros(hue.shape, np.uint16)
    for neighbor in _list_neighbor_views(hue):
        np.maximum(hue_gradient, np.abs(neighbor - hue).view(np.uint16), out=hue_gradient)
    hue_term = saturation * (hue_gradient / np.float32(2**15))
    return hue_term + (1 - saturation) * _compute_local_range(luminance)


def _list_neighbor_views(plane: np.ndarray) -> list[np.ndarray]:
    """Return the nine shifts of `plane` in a 3×3 neighborhood, with edge padding."""
    height, width = plane.shape
    padded = np.pad(plane, 1, mode="edge")
    return [padded[y : y + height, x : x + width] for y in range(3) for x in range(3)]


def _compute_local_range(plane: np.ndarray) -> np.ndarray:
    """Return the morphological gradient: the maximum minus the minimum of each 3×3 neighborhood."""
    maximum, minimum = plane.copy(), plane.copy()
    for neighbor in _list_neighbor_views(plane):
        np.maximum(maximum, neighbor, out=maximum)
        np.minimum(minimum, neighbor, out=minimum)
    return maximum - minimum


def label_basins(graph: PixelGraph, order: SortedEdges, counts: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield labels for each count, cutting the minimum spanning tree at its highest extinction values."""
    is_in_tree = np.zeros(2 * graph.size, bool)
    saddles = np.empty(graph.size, np.uint32)  # untouched pages use no memory
    extinction = np.empty(graph.size, np.int64)
    basins = np.zeros(graph.size + 1, _BASIN)
    saddle_count = _flood_basins(order, make_sets(graph.size), basins, is_in_tree, saddles, extinction)
    del order, basins
    saddles = saddles[extinction[:saddle_count].argsort(kind="stable")[::-1]]
    area = graph.size if graph.mask is None else np.count_nonzero(graph.mask)
    component_count = int(area - np.count_nonzero(is_in_tree))
    for k in counts:
        is_kept = is_in_tree.copy()
        is_kept[saddles[: max(k - component_count, 0)]] = False
        yield graph.label_regions(is_kept)


@kernel
def _flood_basins(
    order: SortedEdges,
    parent: np.ndarray,
    basins: np.ndarray,
    is_in_tree: np.ndarray,
    saddles: np.ndarray,
    extinction: np.ndarray,
) -> int:
    """Return the number of `saddles`, the edges where basins merge. `extinction` gets the smaller volume."""
    saddle_count = 0
    for level in range(len(order.starts) - 1):
        for index in range(order.starts[level], order.starts[level + 1]):
            root_a, root_b = find_roots(order, index, parent, basins)
            if root_a == root_b:
                continue
            basin_a, basin_b = basins[root_a], basins[root_b]
            merged = basins[union_sets(parent, root_a, root_b)]
            _fill_basin(basin_a, level)
            _fill_basin(basin_b, level)
            edge = saddles[saddle_count] = order.edges[index]
            is_in_tree[edge] = True
            extinction[saddle_count] = min(basin_a.max_volume, basin_b.max_volume)
            saddle_count += extinction[saddle_count] > 0
            merged.area = max(basin_a.area, 1) + max(basin_b.area, 1)  # an unflooded pixel has area 0
            merged.volume = basin_a.volume + basin_b.volume
            merged.max_volume = max(basin_a.max_volume, basin_b.max_volume)
    return saddle_count


@inline
def _fill_basin(basin: np.record, level: int) -> None:
    if level > basin.level:
        basin.volume += basin.area * (level - basin.level)
        basin.level = level
        basin.max_volume = basin.volume
