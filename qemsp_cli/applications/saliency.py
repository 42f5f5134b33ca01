"""Saliency from robust background detection (Zhu, Liang, Wei and Sun 2014)."""

import numpy as np
from numpy import float32
from scipy.sparse import coo_array, diags_array, linalg

from qemsp_cli.applications import geodesic
from qemsp_cli.applications.geodesic import WeightedEdges, approximate_gaussian
from qemsp_cli.applications.superpixels import measure_superpixels
from qemsp_cli.core.adjacency import compute_adjacency
from qemsp_cli.core.image import Image, check_not_volume
from qemsp_cli.errors import InputError
from qemsp_cli.jit import kernel
from qemsp_cli.methods.qem.parameters.presets import COMPACT
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.settings import Qem, Saliency

# Tuned on half of ECSSD. Zhu et al. use 7, 10 and 0.1 where these are 6, 7 and 0.01.
GEODESIC_SIGMA = 6  # CIELAB units
CONNECTIVITY_SIGMA = 1
SPATIAL_SIGMA = 0.4  # as a fraction of the image's sides
SMOOTHNESS_SIGMA = 7  # CIELAB units
MIN_SMOOTHNESS = 0.01
BACKGROUND_WEIGHT = 5

_MAX_SUPERPIXELS = 100_000
_MAX_BORDER_SUPERPIXELS = 2_000  # they form a clique
_MAX_BACKGROUND_SAMPLES = 2048  # superpixels against which contrast is measured


def compute_saliency(
    image: Image, settings: Saliency, labels: np.ndarray | None = None, threads: int | None = None
) -> np.ndarray:
    """Return the (H, W) float32 contrast, from 0 to 1, with the regions connected to the image border."""
    check_not_volume(image, "saliency")
    if labels is None:
        check_superpixel_count(min(settings.k, image.area))
        results = generate_superpixels(image, [settings.k], Qem(), threads=threads, parameters=COMPACT)
        _, labels = next(results)
    labels, regions = measure_superpixels(image, labels, threads)
    count = len(regions.area)
    check_superpixel_count(count)
    values = np.zeros(count + 1, float32)
    if count > 1:
        border = _find_border_nodes(labels, image.mask)
        edges, noise = _build_edges(labels, border, regions.color)
        background = _estimate_background(edges, noise, border, count)
        positions = regions.centroid / np.array(image.shape, float32)
        foreground = _estimate_foreground(regions.color, positions, background)
        values[1:] = _normalize_range(_minimize_energy(edges, BACKGROUND_WEIGHT * background, foreground))
    return values.take(labels)


def check_superpixel_count(count: int, limit: int = _MAX_SUPERPIXELS, noun: str = "superpixels") -> None:
    """Raise InputError if `count` reaches `limit`."""
    if count >= limit:
        raise InputError(f"saliency got {count:,} {noun}; use fewer than {limit:,} by lowering k")


def _find_border_nodes(labels: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return the nodes (labels - 1) that touch the image border or the edge of `mask`."""
    border_labels = [labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    if mask is not None:
        for rows, is_masked in ((labels, ~mask), (labels.T, ~mask.T)):
            border_labels += [rows[1:][is_masked[:-1]], rows[:-1][is_masked[1:]]]
    return np.flatnonzero(np.bincount(np.concatenate(border_labels))[1:])


def _build_edges(labels: np.ndarray, border: np.ndarray, colors: np.ndarray) -> tuple[WeightedEdges, float32]:
    """Return the edges between neighbors and among border nodes, and the mean nearest-neighbor distance."""

    def measure_edges(first: np.ndarray, second: np.ndarray) -> WeightedEdges:
        differences = colors.take(first, axis=0) - colors.take(second, axis=0)
        return WeightedEdges(first, second, np.sqrt(np.einsum("ij,ij->i", differences, differences)))

    check_superpixel_count(len(border), _MAX_BORDER_SUPERPIXELS + 1, "superpixels on the image border")
    adjacent = measure_edges(*(endpoints.astype(np.int64) - 1 for endpoints in compute_adjacency(labels)[:2]))
    min_distances = np.full(len(colors), np.inf, float32)
    for endpoints in adjacent[:2]:
        np.minimum.at(min_distances, endpoints, adjacent.length)
    noise = min_distances[np.isfinite(min_distances)].mean() if len(adjacent.length) else 0
    clique = measure_edges(*(border[indices] for indices in np.triu_indices(len(border), 1)))
    is_interior = np.bincount(border, minlength=len(colors)) == 0
    is_new = is_interior[adjacent.first] | is_interior[adjacent.second]
    columns = (np.append(adjacent[index][is_new], column) for index, column in enumerate(clique))
    return WeightedEdges(*columns), float32(noise)


def _estimate_background(edges: WeightedEdges, noise: float32, border: np.ndarray, count: int) -> np.ndarray:
    """Return background probabilities: near 1 where border length is large against the root of the area."""
    weights = np.array([np.ones(count), np.bincount(border, minlength=count)])
    lengths = np.maximum(edges.length - noise, 0) / GEODESIC_SIGMA
    area, border_length = geodesic.sum_geodesic_gaussians(edges._replace(length=lengths), weights)
    return 1 - _evaluate_gaussian(border_length / np.sqrt(area), CONNECTIVITY_SIGMA)


def _estimate_foreground(colors: np.ndarray, positions: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return every node's color contrast with nearby background, from 0 to 1, and 0 below the mean."""
    weights = geodesic.subsample_weights(background, _MAX_BACKGROUND_SAMPLES)
    contrast, squares = np.zeros((2, len(weights)), float32)
    inputs = (colors.T, positions.T / SPATIAL_SIGMA, weights)
    _accumulate_contrast(*(np.ascontiguousarray(array, float32) for array in inputs), squares, contrast)
    contrast = _normalize_range(contrast)
    return np.where(contrast < contrast.mean(), 0, contrast)


@kernel
def _accumulate_contrast(
    colors: np.ndarray, positions: np.ndarray, weights: np.ndarray, squares: np.ndarray, contrast: np.ndarray
) -> None:
    for sample, weight in enumerate(weights):
        if weight == 0:
            continue
        squares[:] = 0
        for channel in range(len(colors)):
            values = colors[channel]
            sample_value = values[sample]
            for node in range(len(values)):
                squares[node] += (values[node] - sample_value) * (values[node] - sample_value)
        y = positions[0, sample]
        x = positions[1, sample]
        for node in range(len(contrast)):
            dy = positions[0, node] - y
            dx = positions[1, node] - x
            contrast[node] += weight * np.sqrt(squares[node]) * approximate_gaussian(dy * dy + dx * dx)


def _minimize_energy(edges: WeightedEdges, background: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return the s that minimizes Σ background·s² + Σ foreground·(s - 1)² + Σ smoothness·(sᵢ - sⱼ)²."""
    nodes = np.arange(len(foreground))
    smoothness = np.tile(_evaluate_gaussian(edges.length.astype(float), SMOOTHNESS_SIGMA) + MIN_SMOOTHNESS, 2)
    rows = np.concatenate([edges.first, edges.second, nodes], dtype=np.int32)
    columns = np.concatenate([edges.second, edges.first, nodes], dtype=np.int32)
    diagonal = np.bincount(rows[: len(smoothness)], smoothness, len(nodes)) + background + foreground
    matrix = coo_array((np.concatenate([-smoothness, diagonal]), (rows, columns))).tocsr()
    # Conjugate gradients, since the border clique would cause fill-in in a factorization.
    return linalg.cg(matrix, foreground.astype(float), rtol=1e-5, M=diags_array(1 / diagonal))[0]


def _evaluate_gaussian(distance: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(np.maximum(-0.5 * (distance / sigma) ** 2, -30))  # clamped, since subnormals are slow


def _normalize_range(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / max(np.ptp(values), 1e-3)
