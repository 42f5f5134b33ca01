"""The optional node columns, computed with scikit-image and NumPy."""

import warnings

import numpy as np
from skimage import color, feature, measure

SHAPE_COLUMNS = ["extent", "axis_major_length", "axis_minor_length", "eccentricity", "orientation"]


def compute_reference_properties(labels, image, spacing=None):
    """Return the columns of all groups for positive `labels` and an image with a last channel axis."""
    is_plane = labels.ndim == 2
    channel_count = image.shape[-1]
    intensity = image.sum(axis=-1, dtype=float)
    gradient = np.sqrt(sum(axis**2 for axis in np.gradient(intensity / channel_count, *spacing or ())))
    planes = [gradient[..., np.newaxis]]
    has_lab = channel_count in (1, 3)
    if has_lab:
        planes.append(color.rgb2lab(np.broadcast_to(image, (*labels.shape, 3))))
    moments = measure.regionprops_table(
        labels, np.concatenate(planes, axis=-1), ["intensity_mean", "intensity_std"]
    )
    names = ["intensity_min", "intensity_max", *(SHAPE_COLUMNS if is_plane else SHAPE_COLUMNS[:3])]
    table = measure.regionprops_table(labels, image, names, spacing=spacing)
    columns = {name.replace("intensity_", "").replace("-", "_"): column for name, column in table.items()}
    for statistic in ("mean", "std"):
        columns[f"gradient_{statistic}"] = moments[f"intensity_{statistic}-0"]
        for channel, name in enumerate("lab" if has_lab else "", 1):
            columns[f"lab_{statistic}_{name}"] = moments[f"intensity_{statistic}-{channel}"]
    if is_plane:
        with warnings.catch_warnings(action="ignore"):  # about ties in floating-point images
            codes = feature.local_binary_pattern(intensity, 8, 1, "uniform").astype(int)
        counts = np.bincount((10 * labels + codes).ravel(), minlength=10 * (labels.max() + 1)).reshape(-1, 10)
        counts = counts[1:][counts[1:].any(axis=1)]
        columns |= {f"lbp_{index}": column for index, column in enumerate(counts.T / counts.sum(axis=1))}
    return columns
