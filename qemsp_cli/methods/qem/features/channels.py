"""The named feature channels of an image: color or bands, followed by any guidance."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.color import compute_features, count_feature_channels
from qemsp_cli.core.image import Image, check_not_volume, check_shape
from qemsp_cli.core.impulses import remove_impulses
from qemsp_cli.core.labeling import as_volume
from qemsp_cli.core.regions import POSITION
from qemsp_cli.core.scratch import allocate_array
from qemsp_cli.core.simd import LANES
from qemsp_cli.core.streaming import StreamedImage
from qemsp_cli.methods.qem.features.depth import compute_depth_channel
from qemsp_cli.methods.qem.features.guidance import FEATURE_UNITS, interpolate_into_channels

Spacing = tuple[float, float, float]
# The channels that are normalized by the image's contrast, with their weights in the contrast estimate.
CONTRAST_WEIGHTS = {"lightness": 1.0, "a": 2.0, "b": 2.0, "band": 1.0, "texture": 1.0}
EDGE_UNITS = 100  # feature units per boundary strength of 1


class Guides(NamedTuple):
    """The optional inputs of QEM, in canonical axis order. `features` and `edges` may have any resolution."""

    init: np.ndarray | None = None  # region ids to refine; the other fields become additional channels
    depth: np.ndarray | None = None  # of the image's shape
    features: np.ndarray | None = None  # (..., F); once normalized, a distance of 1 is significant
    edges: np.ndarray | None = None  # the boundary strength; once normalized, from 0 to 1

    @property
    def is_empty(self) -> bool:
        return all(guide is None for guide in self)


NO_GUIDES = Guides()


class Channels(NamedTuple):
    """The features of all pixels, with their geometry."""

    features: np.ndarray  # (Z, H, W, C) int16, 0 outside the mask
    names: tuple[str, ...]  # of the leading channels; the others are padding
    mask: np.ndarray | None  # (Z, H, W)
    area: int  # the count of valid pixels
    spacing: Spacing


def build_channels(
    image: Image, guides: Guides, shading: float, threads: int, display_scaling: bool = False
) -> Channels:
    """Return the channels of an in-memory image and its guides."""
    _, depth, maps, edges = guides
    extra_names = [name for name, values in (("depth", depth), ("edges", edges)) if values is not None]
    if maps is not None:
        extra_names += ["features"] * maps.shape[-1]
    names = (*get_color_channel_names(image), *extra_names)
    features = compute_features(image, threads, len(extra_names), display_scaling=display_scaling)
    features = features.reshape(-1, *features.shape[-3:])
    mask = None if image.mask is None else np.require(as_volume(image.mask), requirements="W")
    if not display_scaling:
        remove_impulses(features[np.newaxis], mask)
    if depth is not None:
        check_not_volume(image, "depth")
        check_shape("depth map", np.shape(depth), image.shape)
        features[..., names.index("depth")] = compute_depth_channel(depth, image.mask, shading)
    if edges is not None:
        interpolate_into_channels(
            features, names.index("edges"), as_volume(edges)[..., np.newaxis], EDGE_UNITS, threads
        )
    if maps is not None:
        maps = maps.reshape(-1, *maps.shape[-3:])
        interpolate_into_channels(features, names.index("features"), maps, FEATURE_UNITS, threads)
    if extra_names and mask is not None:
        features *= mask[..., np.newaxis]
    return Channels(features, names, mask, image.area, to_volume_spacing(image.spacing))


def stream_channels(image: StreamedImage, threads: int, progress: Callable[[float], object]) -> Channels:
    """Return the channels of a streamed image in scratch arrays, reading every strip of rows once."""
    height, width = image.shape
    names = get_color_channel_names(image.read_rows(0, 1))
    features = allocate_array((1, height, width, -(-len(names) // LANES) * LANES), np.int16)
    mask = None
    for top in range(0, height, image.strip_rows):
        bottom = min(top + image.strip_rows, height)
        strip = image.read_rows(top, bottom)
        features[0, top:bottom] = compute_features(strip, threads)
        if strip.mask is not None and mask is None:
            mask = allocate_array((1, height, width), bool)
            mask[0, :top] = True
        if mask is not None:
            mask[0, top:bottom] = True if strip.mask is None else strip.mask
        progress(bottom / height)
    remove_impulses(features[np.newaxis], mask)
    return Channels(features, names, mask, image.area, to_volume_spacing(image.spacing))


def get_color_channel_names(image: Image) -> tuple[str, ...]:
    """Return the names of the channels that come from the image's pixel values."""
    return ("lightness", "a", "b") if image.is_color else ("band",) * count_feature_channels(image)


def to_volume_spacing(spacing: tuple[float, ...]) -> Spacing:
    """Return `spacing` as (z, y, x). A 2-D image gets its larger spacing along z."""
    z, y, x = (max(spacing), *spacing)[-3:]
    return z, y, x


def pack_weights(names: tuple[str, ...], spatial_weight: float, weights: Mapping[str, float]) -> np.ndarray:
    """Return (groups, LANES) weights for position and the channels `names`; 0 for any not in `weights`."""
    table = np.zeros((1 + -(-len(names) // LANES), LANES), np.float32)
    table[POSITION, :3] = spatial_weight
    table[POSITION + 1 :].flat[: len(names)] = [weights.get(name, 0) for name in names]
    return table
