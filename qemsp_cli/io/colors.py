"""Conversion of stored pixel values to sRGB or gray."""

from functools import lru_cache

import numpy as np

from qemsp_cli.errors import InputError
from qemsp_cli.io.metadata import ImageMetadata

_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)  # BT.601


def convert_colors(
    pixels: np.ndarray, alpha: np.ndarray | None, metadata: ImageMetadata, white_point: float = 1
) -> np.ndarray:
    """Return stored (..., C) `pixels` as sRGB or gray. `white_point` is for dtypes that imply none."""
    if metadata.palette is not None:
        pixels = metadata.palette[pixels[..., 0].view(np.uint8) if pixels.dtype == bool else pixels[..., 0]]
    dtype = pixels.dtype
    if metadata.white_level:
        pixels = _to_dtype(pixels * np.float32(_get_full_scale(dtype) / metadata.white_level), dtype)
    if alpha is not None and metadata.alpha and metadata.alpha[1] == "premultiplied":
        opacity = np.where(alpha > 0, alpha / np.float32(_get_full_scale(dtype)), 1)
        pixels = _to_dtype(pixels / opacity[..., np.newaxis], dtype)
    if metadata.color_space == "inverted" and dtype.kind != "f":  # floats are measurements, with no white
        return ~pixels
    if pixels.shape[-1] == 1:
        return pixels
    if metadata.color_space == "ycbcr":
        midpoint = (_get_full_scale(dtype) + 1) // 2
        pixels = _to_dtype((pixels - np.array([0, midpoint, midpoint], np.float32)) @ _YCBCR_TO_RGB, dtype)
    profile = metadata.icc_profile
    if profile and is_profile_effective(profile, metadata.color_space):
        if dtype in (np.uint8, np.uint16):
            return _apply_profile(pixels, profile, metadata.color_space)
        is_finite = np.isfinite(pixels)
        scaled = np.where(is_finite, pixels, 0) * np.float32(65535 / white_point)
        quantized = _to_dtype(scaled, np.dtype(np.uint16))
        srgb = _apply_profile(quantized, profile, metadata.color_space) * np.float32(white_point / 65535)
        return np.where(is_finite[..., :3], _to_dtype(srgb, dtype), pixels[..., :3])
    if metadata.color_space == "cmyk":
        if dtype.kind != "u":
            raise InputError(f"is CMYK with dtype {dtype}, expected unsigned integers; save it as RGB")
        inverted = (~pixels).astype(np.float32)
        return _to_dtype(inverted[..., :3] * inverted[..., 3:4] / _get_full_scale(dtype), dtype)
    return pixels


@lru_cache(16)
def is_profile_effective(profile: bytes, color_space: str) -> bool:
    """Return False for sRGB, and for a malformed or mismatched ICC profile, which viewers ignore too."""
    from imagecodecs import CmsError

    is_cmyk = color_space == "cmyk"
    probe = np.random.default_rng(0).integers(256, size=(32, 32, 4 if is_cmyk else 3), dtype=np.uint8)
    try:
        converted = _apply_profile(probe, profile, color_space)
    except CmsError:
        return False
    return is_cmyk or np.abs(converted.astype(int) - probe).max() > 1


def _apply_profile(pixels: np.ndarray, profile: bytes, color_space: str) -> np.ndarray:
    from imagecodecs import cms_profile, cms_transform

    rows = np.ascontiguousarray(pixels).reshape(-1, *pixels.shape[-2:])
    input_space = "cmyk" if color_space == "cmyk" else "rgb"
    srgb = cms_transform(rows, profile, cms_profile("srgb"), colorspace=input_space, outcolorspace="rgb")
    return srgb.reshape(*pixels.shape[:-1], 3)


def _get_full_scale(dtype: np.dtype) -> float:
    return 1 if dtype.kind in "fb" else np.iinfo(dtype).max


def _to_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values).clip(0, _get_full_scale(dtype))).astype(dtype)
