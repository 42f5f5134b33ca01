"""Each intrinsic, compared with NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qemsp_cli.core import simd
from qemsp_cli.jit import kernel


def test_lanes_match_float32_arithmetic():
    @kernel
    def run_operations(shorts, floats, output):
        a = simd.load_lanes(shorts, (1, 2))
        b = simd.load_lanes(floats, 3)
        simd.prefetch_element(floats, 0)
        results = (a + b, a - 2, 3 * b, a / b, simd.make_zero_lanes() + a, simd.make_lanes(1, 2.5, 3, 4))
        for row, result in enumerate(results):
            simd.store_vector(output, (row,), result)
        simd.store_vector(output, (6,), simd.select_maximum(a, b))
        simd.store_vector(output, (7,), simd.select_minimum(a, b))
        simd.store_vector(output, (8,), simd.select_lanes(b <= 0.5, 1, 0))
        simd.store_vector(shorts, 0, b * -100)
        return simd.reduce_sum(b)

    generator = np.random.default_rng(0)
    shorts = generator.integers(-3, 3, (2, 8), np.int16)
    floats = generator.random(8, np.float32)
    a, b = shorts[1, 2:6].astype(np.float32), floats[3:7]
    output = np.empty((9, 4), np.float32)
    assert run_operations(shorts, floats, output) == (b[0] + b[2]) + (b[1] + b[3])
    expected = [a + b, a - 2, 3 * b, a / b, a, [1, 2.5, 3, 4], np.maximum(a, b), np.minimum(a, b), b <= 0.5]
    assert np.array_equal(output, expected)
    assert np.array_equal(shorts[0, :4], np.trunc(b * -100))


def test_float64_lanes_keep_large_sums_exact():
    @kernel
    def add_squares(shorts, output):
        value = simd.load_float64_lanes(shorts, 1)
        simd.store_vector(output, 0, value * value + simd.make_float64_lanes(2**50, 1, 2, 3))

    output = np.empty(4)
    add_squares(np.int16([0, 32767, -32767, 1, 5]), output)
    assert output.tolist() == [32767**2 + 2**50, 32767**2 + 1, 3, 28]


def test_row_vector_comparisons_and_selections_match_numpy():
    @kernel
    def run_operations(labels, flags, integers, floats):
        a = simd.load_row_vector(labels, 3)
        b = simd.load_row_vector(labels, (1, 1))
        simd.store_vector(integers, 0, simd.select_lanes((a < b) | (a == 2), a + 1, (b - 1) & 6))
        simd.store_vector(floats, 0, simd.select_lanes(a != b, simd.make_zero_row_vector() + 0.5, 2))
        flag_bits = simd.to_bitmask(simd.load_row_vector(flags, 2) != 0)
        return simd.to_bitmask((a <= b) & (a != 0)), flag_bits, simd.load_scalar(labels, 25)

    generator = np.random.default_rng(0)
    labels = generator.integers(4, size=(2, 20), dtype=np.int32)
    flags = generator.integers(2, size=20, dtype=np.uint8)
    a, b = labels[0, 3:19], labels[1, 1:17]
    integers = np.empty(16, np.int32)
    floats = np.empty(16, np.float32)
    powers = 1 << np.arange(16)
    expected = (powers @ ((a <= b) & (a != 0)), powers @ flags[2:18], labels[1, 5])
    assert run_operations(labels, flags, integers, floats) == expected
    assert np.array_equal(integers, np.where((a < b) | (a == 2), a + 1, (b - 1) & 6))
    assert np.array_equal(floats, np.where(a != b, 0.5, 2))


@kernel
def scan_bits(positions, bits):
    return simd.append_set_bits(positions, 3, bits, 100), simd.count_trailing_zeros(bits << np.uint64(40))


@given(st.integers(1, 2**16 - 1))
def test_bit_scans_find_the_set_bits(bits):
    positions = np.full(3 + 16, 7, np.uint32)
    expected = [bit for bit in range(16) if bits >> bit & 1]
    count, trailing_zeros = scan_bits(positions, np.uint64(bits))
    assert positions[:count].tolist() == [7] * 3 + [100 + bit for bit in expected]
    assert trailing_zeros == 40 + expected[0]
