"""Tone curves, which map a channel's values to intensities: 0 for black and 255 for white.

A curve is linear over each segment of common values and over a margin at both ends. Beyond that it rises by
one margin per doubling of the distance, so that outliers keep their order and ratios. The curve is the sum
over its segments, which compresses the gaps between them. It is stored as float64 of shape CURVE_SHAPE: a
header row, then one row per segment.
"""

import sys

import numpy as np
from numpy import float32, uint32

from qemsp_cli.core.sample import Sample, as_readonly_vector
from qemsp_cli.core.simd import approximate_log2
from qemsp_cli.jit import inline, kernel

WHITE = 255
MIN_INTENSITY, MAX_INTENSITY = -2 * WHITE, 3 * WHITE
CHUNK_PIXELS = 512  # a kernel's working set, which fits in the L1 cache

# A code is a quantized intensity, used as a table index.
_CODES_PER_UNIT = 31  # odd, so that the entries of integer intensities spread over the cache
_MIN_CODE = MIN_INTENSITY * _CODES_PER_UNIT
CODE_INTENSITIES = np.arange(_MIN_CODE, MAX_INTENSITY * _CODES_PER_UNIT + 1) / _CODES_PER_UNIT
_ROUNDING_OFFSET = 0.502  # ratios of small integers end in .5, where rounding errors must not decide

_MAX_SEGMENTS = 6
CURVE_SHAPE = (1 + _MAX_SEGMENTS, 5)
# The header's columns: x = (value - origin) * gain, and the sum starts at the offset.
_ORIGIN, _GAIN, _OFFSET, _MARGIN, _SEGMENT_COUNT = range(5)
_LOW, _HIGH = range(2)  # a segment's columns, in units of x

_QUANTILE_COUNT = 64  # values rarer than half a quantile interval fall in the tails
_REPEAT_DIVISOR = 8  # one value, such as a fill value, counts for at most an eighth of the sample
_MIN_SPAN_IN_NOISE_LEVELS = 20  # from black to white
_MARGINS_PER_WIDTH, _MARGINS_PER_MIN_SPAN = 12, 5  # the larger margin applies
_MAX_MARGINS = 1e6  # the distance at which the curve saturates
_MIN_MARGIN = 1e-300
_MAX_UNSCALED_DIFFERENCE = 1e300  # sums of larger values could overflow


def make_linear_curves(black: float, white: float, is_clipped: bool) -> np.ndarray:
    """Return an array of one curve that is linear from `black` to `white`."""
    curves = np.zeros((1, *CURVE_SHAPE))
    curves[0, 0] = black, WHITE / (white - black), 0, 1e-6 if is_clipped else WHITE / _MARGINS_PER_WIDTH, 1
    curves[0, 1, _HIGH] = WHITE
    return curves


def shift_curve(curve: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a copy of `curve` for each offset, which it subtracts from the values first."""
    curves = np.repeat(curve[np.newaxis], len(offsets), axis=0)
    curves[:, 0, _ORIGIN] += offsets
    return curves


def fit_curves(sample: Sample, curve_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles and the tone curves: one per channel, or one for all channels together."""
    values = np.sort(sample.values.reshape(curve_count, -1))
    differences = np.sort(np.abs(sample.differences).reshape(curve_count, -1))
    quantiles = np.empty((curve_count, _QUANTILE_COUNT))
    curves = np.zeros((curve_count, *CURVE_SHAPE))
    unit = 2.0**20 if differences[:, -1].max() > _MAX_UNSCALED_DIFFERENCE else 1
    _fit_sorted_rows(values / unit, np.minimum(differences, sys.float_info.max) / unit, quantiles, curves)
    curves[:, 0, _ORIGIN] *= unit
    curves[:, 0, _GAIN] /= unit
    return quantiles * unit, curves


@kernel
def _fit_sorted_rows(
    values: np.ndarray, differences: np.ndarray, quantiles: np.ndarray, curves: np.ndarray
) -> None:
    for row in range(len(curves)):
        _compute_quantiles(values[row], quantiles[row])
        _fit_curve(quantiles[row], _MIN_SPAN_IN_NOISE_LEVELS * _estimate_noise(differences[row]), curves[row])


@inline
def _compute_quantiles(values: np.ndarray, quantiles: np.ndarray) -> None:
    """Fill `quantiles` from sorted `values`, from which excess repeats are first removed in place."""
    count = max_repeats = max(len(values) // _REPEAT_DIVISOR, 1)
    for i in range(max_repeats, len(values)):
        if values[i] != values[count - max_repeats]:
            values[count] = values[i]
            count += 1
    for i in range(_QUANTILE_COUNT):
        quantiles[i] = values[(2 * i + 1) * count // (2 * _QUANTILE_COUNT)]
    if quantiles[0] == quantiles[-1]:
        quantiles[0], quantiles[-1] = values[0], values[count - 1]


@inline
def _estimate_noise(differences: np.ndarray) -> float:
    """Return the mean of sorted `differences`, clipped at the upper quartile or the first nonzero one."""
    clip_index = 3 * len(differences) // 4
    while clip_index < len(differences) - 1 and differences[clip_index] == 0:
        clip_index += 1
    total = differences[clip_index] * (len(differences) - clip_index)
    for i in range(clip_index):
        total += differences[i]
    return total / len(differences)


@inline
def _find_gap_threshold(quantiles: np.ndarray, min_span: float) -> tuple[float, float]:
    """Return the largest gap within a segment and the segments' total width, under half of the next gap."""
    limit = np.inf
    result = (np.inf, quantiles[-1] - quantiles[0])
    for _ in range(_MAX_SEGMENTS):
        max_gap = width = 0.0
        split_count = 0
        for i in range(1, _QUANTILE_COUNT):
            gap = quantiles[i] - quantiles[i - 1]
            split_count += gap >= limit
            if gap < limit:
                max_gap = max(max_gap, gap)
                width += gap
        if width == 0 or split_count >= _MAX_SEGMENTS:
            break
        if limit > 2.001 * max(width, min_span):
            result = max_gap, width
        limit = max_gap
    return result


@inline
def _fit_curve(quantiles: np.ndarray, min_span: float, curve: np.ndarray) -> None:
    header, segments = curve[0], curve[1:]
    max_gap, width = _find_gap_threshold(quantiles, min_span)
    margin = max(width / _MARGINS_PER_WIDTH, min_span / _MARGINS_PER_MIN_SPAN)
    if not margin > _MIN_MARGIN:  # a constant channel is mid-gray
        header[_ORIGIN], header[_GAIN], header[_OFFSET] = quantiles[0], 1, 128
        header[_MARGIN], header[_SEGMENT_COUNT] = WHITE / _MARGINS_PER_WIDTH, 1
        return
    count = start = 0
    for end in range(1, _QUANTILE_COUNT + 1):
        if end == _QUANTILE_COUNT or quantiles[end] - quantiles[end - 1] > max_gap:
            # An isolated extreme value is a fill value, which belongs to a tail.
            is_fill = quantiles[start] == quantiles[end - 1] and (start == 0) != (end == _QUANTILE_COUNT)
            if not is_fill:
                segments[count, _LOW], segments[count, _HIGH] = quantiles[start], quantiles[end - 1]
                count += 1
            start = end
    black, white = segments[0, _LOW], segments[count - 1, _HIGH]
    lower_tails = upper_tails = 0.0
    for i in range(count):
        lower_tails += margin * _approximate_log2p1(min((segments[i, _LOW] - black) / margin, _MAX_MARGINS))
        upper_tails += margin * _approximate_log2p1(min((white - segments[i, _HIGH]) / margin, _MAX_MARGINS))
    gain = WHITE / max(lower_tails + width + upper_tails, min_span)
    header[_ORIGIN], header[_GAIN], header[_OFFSET] = black, gain, lower_tails * gain
    header[_MARGIN], header[_SEGMENT_COUNT] = margin * gain, count
    for i in range(count):
        for end in (_LOW, _HIGH):
            segments[i, end] = min((segments[i, end] - black) * gain, _MAX_MARGINS * _MAX_MARGINS)


@inline
def _approximate_log2p1(value: float32) -> float32:
    return approximate_log2(float32(1) + float32(value))


@inline
def get_common_range(curve: np.ndarray) -> tuple[float, float]:
    """Return the values at the start of the first segment and at the end of the last."""
    origin, gain = curve[0, _ORIGIN], curve[0, _GAIN]
    return origin, origin + curve[int(curve[0, _SEGMENT_COUNT]), _HIGH] / gain


@inline
def apply_curve(curve: np.ndarray, values: np.ndarray, intensities: np.ndarray) -> None:
    """Write the intensities of `values` to the start of `intensities`. NaN maps far below black."""
    origin, gain, offset = curve[0, _ORIGIN], curve[0, _GAIN], float32(curve[0, _OFFSET])
    margin, tail_gain = float32(curve[0, _MARGIN]), float32(0.5 / curve[0, _MARGIN])
    high = float32(curve[1, _HIGH])
    for i in range(len(values)):
        x = float32((values[i] - origin) * gain)
        intensities[i] = offset + _evaluate_segment(x, float32(0), high, margin, tail_gain)
    for row in range(2, 1 + int(curve[0, _SEGMENT_COUNT])):
        low, high = float32(curve[row, _LOW]), float32(curve[row, _HIGH])
        for i in range(len(values)):
            x = float32((values[i] - origin) * gain)
            intensities[i] += _evaluate_segment(x, low, high, margin, tail_gain)


@inline
def _evaluate_segment(
    x: float32, low: float32, high: float32, margin: float32, tail_gain: float32
) -> float32:
    clipped = x if x > low - margin else low - margin
    clipped = clipped if clipped < high + margin else high + margin
    distance = abs(x - clipped) * tail_gain
    distance = distance if distance < float32(_MAX_MARGINS) else float32(_MAX_MARGINS)
    tail = margin * _approximate_log2p1(distance)
    return (clipped - low) + (tail if x > low else -tail)


@inline
def find_codes(curve: np.ndarray, values: np.ndarray, buffer: np.ndarray, codes: np.ndarray) -> None:
    """Write the index in CODE_INTENSITIES of each value's intensity to `codes`."""
    origin, gain, offset = curve[0, _ORIGIN], curve[0, _GAIN], float32(curve[0, _OFFSET])
    margin, high = float32(curve[0, _MARGIN]), float32(curve[1, _HIGH])
    if curve[0, _SEGMENT_COUNT] == 1:  # a fast path for the usual case, with all values in the linear part
        is_linear = True
        for i in range(len(values)):
            x = float32((values[i] - origin) * gain)
            is_linear &= bool((x >= -margin) & (x <= high + margin))
            codes[i] = _to_code(offset + x)
        if is_linear:
            return
    apply_curve(curve, values, buffer)
    for i in range(len(values)):
        intensity = buffer[i] if buffer[i] > float32(MIN_INTENSITY) else float32(MIN_INTENSITY)
        codes[i] = _to_code(intensity if intensity < float32(MAX_INTENSITY) else float32(MAX_INTENSITY))


@inline
def _to_code(intensity: float32) -> uint32:
    code = np.int32(np.floor(intensity * float32(_CODES_PER_UNIT) + float32(_ROUNDING_OFFSET)))
    return uint32(code - _MIN_CODE)


def map_values(values: np.ndarray, curves: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the float32 `table` entry for the code of each value. `curves` cycle over the last axis."""
    result = np.empty(values.shape, float32)
    buffer = np.empty((2, CHUNK_PIXELS), float32)
    _map_chunks(as_readonly_vector(values), curves, table, result.reshape(-1), buffer)
    return result


@kernel
def _map_chunks(
    values: np.ndarray, curves: np.ndarray, table: np.ndarray, result: np.ndarray, buffer: np.ndarray
) -> None:
    codes = buffer[1].view(uint32)
    for start in range(0, len(values), CHUNK_PIXELS * len(curves)):
        for channel in range(len(curves)):
            chunk = slice(start + channel, start + CHUNK_PIXELS * len(curves), len(curves))
            find_codes(curves[channel], values[chunk], buffer[0], codes)
            output = result[chunk]
            for i in range(len(output)):
                output[i] = table[codes[i]]
