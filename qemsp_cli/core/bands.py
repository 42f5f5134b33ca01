"""Features of multiband images: bands are weighted by smoothness and reduced to principal components."""

import numpy as np
from numpy import float32

from qemsp_cli.core.image import BandProjection
from qemsp_cli.core.sample import Sample
from qemsp_cli.core.simd import LANES, load_scalar
from qemsp_cli.core.tone_curve import WHITE, apply_curve
from qemsp_cli.jit import inline, kernel

PROJECTION_BUFFER_ROWS = 4  # after the features: two for float64 values, the squared norms, the intensities
_MIN_MEAN_GRADIENT = WHITE / 16  # smoother bands have equal weights
_RETAINED_SIGNAL = 0.985
_GAIN_EXPONENT = 0.75  # 1 would equalize the components' mean gradients
_MAX_GAIN = 4
_SIGNAL_AUTOCORRELATION = 0.25  # between neighbors; a component with less is mostly noise
_NOISE_ATTENUATION = 0.25  # not 0, since the sample may have missed a rare object
_BASIS_STEP = 2.0**-16  # far coarser than the differences between linear algebra libraries


def fit_band_projection(curves: np.ndarray, sample: Sample, has_common_unit: bool) -> BandProjection:
    """Return a projection under which all bands together span the range of one grayscale channel."""
    band_count, pair_count = sample.differences.shape
    values = np.ascontiguousarray(sample.values[:, :pair_count])
    pixels, neighbors = intensities = np.empty((2, band_count, pair_count), float32)
    _apply_curves(curves, values, pixels)
    _apply_curves(curves, values + sample.differences, neighbors)
    # Equalizing the mean gradients keeps a band's unit and noise from increasing its weight.
    gradient = np.maximum(np.abs(pixels - neighbors).mean(axis=1), _MIN_MEAN_GRADIENT)
    weights = (np.ones(band_count) if has_common_unit else gradient.min() / gradient) / band_count**0.5
    mean = pixels.mean(axis=1)
    centered = (intensities - mean[:, np.newaxis]) * weights[:, np.newaxis]
    reduction = _find_principal_components(*centered) if band_count > LANES else None
    basis, gains = reduction or (np.eye(band_count), np.ones(band_count))
    components = basis @ centered
    if reduction:
        residuals = np.sqrt(np.abs(np.square(centered).sum(axis=1) - np.square(components).sum(axis=1)))
        components = np.hstack([components, residuals[:, np.newaxis]])
    gains = gains * _compute_noise_attenuation(*components)
    return BandProjection(*(np.ascontiguousarray(array, float32) for array in (mean, weights, basis, gains)))


def _compute_noise_attenuation(components: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return a factor for each of (F, n) components: 1, or less if it is uncorrelated between neighbors."""
    variance = components.var(axis=1)
    semivariance = np.square(components - neighbors).mean(axis=1) / 2
    autocorrelation = 1 - np.divide(semivariance, variance, out=np.zeros_like(variance), where=variance > 0)
    factors = np.clip(autocorrelation / _SIGNAL_AUTOCORRELATION, _NOISE_ATTENUATION, 1)
    return factors / factors.max()


def _find_principal_components(pixels: np.ndarray, neighbors: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return the basis and gains that need the fewest lane groups, or None if no group can be saved."""
    band_count, pair_count = pixels.shape
    span = np.linalg.qr(pixels)[0] if band_count > max(pair_count, 256) else None  # bounds the matrix size
    # Noise does not contribute to the covariance between neighbors.
    covariance = pixels @ neighbors.T if span is None else (span.T @ pixels) @ (span.T @ neighbors).T
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + covariance.T)
    component_count = 1 + int(np.argmax(np.cumsum(eigenvalues[::-1]) >= _RETAINED_SIGNAL * eigenvalues.sum()))
    lane_count = (component_count // LANES + 1) * LANES
    if lane_count >= band_count or lane_count > len(eigenvalues):
        return None
    eigenvectors = eigenvectors[:, :-lane_count:-1]
    basis = (eigenvectors if span is None else span @ eigenvectors).T
    basis[basis @ np.sqrt(np.arange(1, band_count + 1)) < 0] *= -1  # makes the signs reproducible
    basis = np.rint(basis / _BASIS_STEP) * _BASIS_STEP
    gradient = np.abs(basis @ (pixels - neighbors)).mean(axis=1) + 1e-9
    return basis, np.append(np.clip((gradient[0] / gradient) ** _GAIN_EXPONENT, 1, _MAX_GAIN), 1)


@kernel
def _apply_curves(curves: np.ndarray, values: np.ndarray, intensities: np.ndarray) -> None:
    for band in range(len(curves)):
        apply_curve(curves[band], values[band], intensities[band])


@inline
def project_bands(
    pixels: np.ndarray, curves: np.ndarray, projection: BandProjection, buffer: np.ndarray
) -> None:
    """Write the features of a flat chunk of `pixels`, in intensity units, to the first rows of `buffer`."""
    band_count, component_count = len(curves), len(projection.basis)
    width = len(pixels) // band_count
    values = buffer[-4:-2].reshape(-1).view(np.float64)[:width]
    squared_norms = buffer[-2]
    intensities = buffer[-1]
    for lane in range(len(buffer)):
        buffer[lane, :width] = 0
    for band in range(band_count):
        for x in range(width):  # a contiguous copy lets the curve's loops vectorize
            values[x] = load_scalar(pixels, x * band_count + band)
        apply_curve(curves[band], values, intensities)
        mean, weight = projection.mean[band], projection.weights[band]
        for x in range(width):
            intensities[x] = (intensities[x] - mean) * weight
            squared_norms[x] += intensities[x] * intensities[x]
        for lane in range(component_count):
            coefficient, component = projection.basis[lane, band], buffer[lane]
            for x in range(width if coefficient else 0):
                component[x] += coefficient * intensities[x]
    for lane in range(component_count):
        gain, component = projection.gains[lane], buffer[lane]
        for x in range(width):
            squared_norms[x] -= component[x] * component[x]
            component[x] *= gain
    if component_count < len(projection.gains):
        gain, residual = projection.gains[component_count], buffer[component_count]
        for x in range(width):
            residual[x] = gain * np.sqrt(abs(squared_norms[x]))
