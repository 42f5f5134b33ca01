"""Tiled inference on ONNX Runtime. docs/learned.md describes the network, and `make train` trains it."""

import os
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qemsp_cli.core.image import fill_masked_pixels
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.errors import make_missing_extra_error

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

EMBEDDING_CHANNELS = 8
STRIDE = 16  # of the coarsest layer
_TILE_SIZE = 768
_TILE_PADDING = 96  # pixels further away have too little influence to cause a seam


class Prediction(NamedTuple):
    """The float32 outputs of the network, at the resolution of its input."""

    embedding: np.ndarray  # (H, W, 8); distance increases with the probability of a boundary between pixels
    edges: np.ndarray  # (H, W) boundary strength, from 0 to 1


@cache
def load_network() -> InferenceSession:
    """Return a single-threaded CPU inference session for the bundled weights."""
    # ONNX Runtime uploads telemetry and stores a device identifier unless this is set before its import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise make_missing_extra_error("the learned preset (Python 3.14 only)", "learned") from None

    if os.environ["ORT_DISABLE_TELEMETRY"] == "1":
        onnxruntime.disable_telemetry_events()  # covers Windows tracing, and an earlier import by the caller
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # threads process separate tiles, so their count changes no sum
    weights = files(__package__).joinpath("weights.onnx").read_bytes()
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])


def run_network(network: InferenceSession, pixels: np.ndarray) -> Prediction:
    """Return the prediction for (H, W, C) uint8 gray or RGB `pixels`, in one pass."""
    height, width, channel_count = pixels.shape
    padded = np.pad(pixels, ((0, -height % STRIDE), (0, -width % STRIDE), (0, 0)), "reflect")
    rgb = padded if channel_count == 3 else padded.repeat(3, axis=2)
    embedding, edges = network.run(None, {"rgb": rgb[np.newaxis]})
    return Prediction(embedding[0, :height, :width], edges[0, :height, :width])


def predict_tiled(
    predict: Callable[[np.ndarray], Prediction], pixels: np.ndarray, mask: np.ndarray | None, threads: int
) -> Prediction:
    """Return `predict` applied in tiles that depend only on the image size. Fully masked tiles are 0."""
    shape = pixels.shape[:2]
    tiles = [tile for tile in product(*map(_split_axis, shape)) if mask is None or mask[tile].any()]

    def predict_tile(tile: tuple[slice, ...]) -> Prediction:
        padded = tuple(slice(max(span.start - _TILE_PADDING, 0), span.stop + _TILE_PADDING) for span in tile)
        spans = zip(tile, padded, strict=True)
        crop = tuple(slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in spans)
        # Unfilled, the masked pixels would produce an edge along the mask boundary.
        embedding, edges = predict(fill_masked_pixels(pixels[padded], None if mask is None else mask[padded]))
        return Prediction(embedding[crop], edges[crop])

    if len(tiles) == 1 and max(shape) <= _TILE_SIZE:  # avoids a copy
        return predict_tile(tiles[0])
    output = Prediction(np.zeros((*shape, EMBEDDING_CHANNELS), np.float32), np.zeros(shape, np.float32))

    def fill_tiles(chunk: slice) -> None:
        for tile in tiles[chunk]:
            output.embedding[tile], output.edges[tile] = predict_tile(tile)

    run_in_parallel(fill_tiles, len(tiles), threads)
    return output


def _split_axis(length: int) -> list[slice]:
    """Return nearly equal slices that start at multiples of STRIDE, so that all tiles have the same grid."""
    tile_count = -(-length // _TILE_SIZE)
    step = -(-length // (tile_count * STRIDE)) * STRIDE
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
