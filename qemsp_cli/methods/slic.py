"""The SLIC baseline (Achanta et al. 2012), computed by scikit-image."""

import math

import numpy as np
from skimage.segmentation import slic

from qemsp_cli.core.image import Image
from qemsp_cli.core.labeling import label_components
from qemsp_cli.core.scaling import scale_intensities
from qemsp_cli.resources import check_pairwise_memory
from qemsp_cli.settings import Slic

_LIGHTNESS_RANGE = 100  # of CIELAB, the unit of the compactness


def segment_slic(image: Image, k: int, settings: Slic) -> np.ndarray:
    """Return the labels of about `k` connected superpixels, from 1, with 0 outside the mask."""
    is_valid = np.ones(image.shape, bool) if image.mask is None else image.mask
    k = min(k, image.area)
    # With a mask, scikit-image derives the grid step from the distances between seeds, so it needs two.
    ids = _compute_ids(image, k, settings.compactness) if k > 1 else 0
    # It also leaves id 0 on mask components that are small or far from every seed.
    return label_components(np.multiply(ids + 1, is_valid, dtype=np.int32, order="C"))[0]


def _compute_ids(image: Image, k: int, compactness: float) -> np.ndarray:
    if image.mask is not None:
        check_pairwise_memory(k)
    is_rgb = image.is_color and image.channel_count == 3
    if not is_rgb:  # scikit-image leaves these in 0..1, where the same compactness gives a plain grid
        compactness *= math.sqrt(image.channel_count) / _LIGHTNESS_RANGE
    spacing = np.divide(image.spacing, min(image.spacing))
    values = scale_intensities(image)
    return slic(values, k, compactness, spacing=spacing, convert2lab=is_rgb, mask=image.mask)
