"""Graph-based segmentation (Felzenszwalb and Huttenlocher 2004), in the variant of Hanbury 2008."""

from threading import Lock

import numpy as np

from qemsp_cli.core.image import Image, fill_masked_pixels
from qemsp_cli.core.scaling import scale_intensities
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.core.union_find import enumerate_sets, make_sets, union_sets
from qemsp_cli.jit import kernel
from qemsp_cli.methods.classical.pixel_graph import LEVEL_STEPS, NO_EDGE, PixelGraph, SortedEdges, find_roots
from qemsp_cli.settings import Felzenszwalb

_MIN_SIGMA = 0.125  # below this, SciPy's Gaussian kernel is one pixel wide
_MAX_THREADS = 3  # each thread segments one channel, using 20 bytes per pixel
_SIZE, _MAX_WEIGHT = 0, 1  # the columns of the component statistics


def segment_felzenszwalb(image: Image, settings: Felzenszwalb, threads: int | None = None) -> np.ndarray:
    """Return (H, W) labels: the intersection of per-channel segmentations, with small regions merged."""
    graph = PixelGraph(image, "felzenszwalb", threads)
    planes = graph.quantize_planes(_smooth_image(image, settings.sigma))
    scale = float(settings.scale * LEVEL_STEPS)
    is_kept = np.ones((*graph.shape, 2), bool)
    lock = Lock()

    def intersect_channels(channels: slice) -> None:
        for channel in range(channels.start, channels.stop):
            labels = _segment_plane(graph, planes[channel : channel + 1], scale)
            with lock:
                is_kept[:, :-1, 0] &= labels[:, :-1] == labels[:, 1:]
                is_kept[:-1, :, 1] &= labels[:-1] == labels[1:]
            del labels

    run_in_parallel(intersect_channels, len(planes), min(len(planes), graph.threads, _MAX_THREADS))
    weights = graph.compute_distances(planes)
    is_kept &= weights != NO_EDGE
    return graph.label_regions(is_kept, weights, settings.min_size)


def _smooth_image(image: Image, sigma: float) -> np.ndarray:
    if sigma < _MIN_SIGMA:
        return scale_intensities(image)
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(
        fill_masked_pixels(scale_intensities(image), image.mask), (sigma, sigma, 0), output=np.float32
    )


def _segment_plane(graph: PixelGraph, plane: np.ndarray, scale: float) -> np.ndarray:
    order = graph.sort_edges(graph.compute_distances(plane))
    parent = make_sets(graph.size)
    stats = np.zeros((graph.size + 1, 2), np.int32)
    stats[:, _SIZE] = 1
    _merge_components(order, scale, parent, stats)
    del order, stats
    return enumerate_sets(parent)[0][1:].reshape(graph.shape)


@kernel
def _merge_components(order: SortedEdges, scale: float, parent: np.ndarray, stats: np.ndarray) -> None:
    """Merge two components if their edge's weight is at most `max_weight + scale / size` for both."""
    stats_rows = stats.view(np.int64)
    for weight in range(len(order.starts) - 1):
        for index in range(order.starts[weight], order.starts[weight + 1]):
            root_a, root_b = find_roots(order, index, parent, stats_rows)
            excess_a = (weight - stats[root_a, _MAX_WEIGHT]) * stats[root_a, _SIZE]
            excess_b = (weight - stats[root_b, _MAX_WEIGHT]) * stats[root_b, _SIZE]
            if root_a != root_b and max(excess_a, excess_b) <= scale:
                root = union_sets(parent, root_a, root_b)
                stats[root, _SIZE] = stats[root_a, _SIZE] + stats[root_b, _SIZE]
                stats[root, _MAX_WEIGHT] = weight
