"""An image that is too large for memory, whose rows are read on demand."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from qemsp_cli.core.image import Image, Scaling, as_image
from qemsp_cli.core.sample import Strip, sample_strips
from qemsp_cli.core.scaling import IDENTITY_SCALING, fit_scaling, resolve_scaling

_STRIP_BYTES = 1 << 26
_UNREAD = -1


class _UnexpectedMaskError(Exception):
    """Aborts a sampling pass that assumed that all pixels are valid."""


class StreamedImage:
    """An image whose `read(top, bottom)` returns (rows, W[, C]) values without alpha, and a mask or None.

    Each window is scaled as the full image would be in memory. Fitting the scaling needs one pass over the
    rows, or two with a mask; for 8-bit color, the first strip suffices.
    """

    is_volume = False

    def __init__(
        self,
        read: Callable[[int, int], Strip],
        shape: Sequence[int],
        *,
        bands: bool = False,
        spacing: Sequence[float] | None = None,
        value_range: Sequence[float] | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self._read = read
        self._bands = bands
        self._as_image = partial(as_image, axes="YXC", spacing=spacing, value_range=value_range)
        self._row_areas = np.full(self.shape[0], _UNREAD, np.int64)
        self._first_row = row = self._read_unscaled(0, 1)
        self.is_color, self.channel_count, self.spacing = row.is_color, row.channel_count, row.spacing
        # A power of two, like tile heights, so that no tile is decoded twice.
        self.strip_rows = 1 << int(math.log2(max(_STRIP_BYTES / row.values.nbytes, 1)))

    def read_rows(self, top: int, bottom: int) -> Image:
        """Return rows `top:bottom`, with the scalings of the full image."""
        return self._read_unscaled(top, bottom)._replace(scalings=self.scalings)

    @property
    def area(self) -> int:
        """The number of valid pixels. Only strips with unread rows are read to count them."""
        for top in range(0, self.shape[0], self.strip_rows):
            if _UNREAD in self._row_areas[top : top + self.strip_rows]:
                self._read_unscaled(top, top + self.strip_rows)
        return int(self._row_areas.sum())

    @cached_property
    def scalings(self) -> tuple[Scaling, Scaling]:
        """The results of `resolve_scaling` for the full image, without and with display scaling."""
        row = self._first_row
        if row.is_color and row.value_range is not None:
            return resolve_scaling(row), resolve_scaling(row)
        is_rgb8 = row.is_color and row.channel_count == 3 and row.values.dtype == np.uint8
        if is_rgb8 and resolve_scaling(self._read_unscaled(0, self.strip_rows)) is IDENTITY_SCALING:
            return IDENTITY_SCALING, IDENTITY_SCALING
        try:
            read_unmasked = partial(self._iter_strips, allow_mask=False)
            sample = sample_strips(read_unmasked, math.prod(self.shape), self.channel_count)
        except _UnexpectedMaskError:
            sample = sample_strips(self._iter_strips, self.area, self.channel_count)
        return fit_scaling(row, sample, display_scaling=False), fit_scaling(row, sample, display_scaling=True)

    def _iter_strips(self, allow_mask: bool = True) -> Iterator[Strip]:
        for top in range(0, self.shape[0], self.strip_rows):
            strip = self._read_unscaled(top, top + self.strip_rows)
            if strip.mask is not None and not allow_mask:
                raise _UnexpectedMaskError
            yield strip.values, strip.mask

    def _read_unscaled(self, top: int, bottom: int) -> Image:
        values, mask = self._read(top, min(bottom, self.shape[0]))
        values = np.atleast_3d(values)
        bands = self._bands or values.shape[2] == 4  # the reader has already removed alpha
        strip = self._as_image(values, mask, bands, is_window=True)
        areas = self.shape[1] if strip.mask is None else [np.count_nonzero(row) for row in strip.mask]
        self._row_areas[top:bottom] = areas
        return strip
