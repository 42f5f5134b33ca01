"""A stand-in for an array that is too large to hold in memory."""

from collections.abc import Callable

import numpy as np


class LazyArray:
    """An array whose slices along the first axis are computed on demand."""

    def __init__(self, shape: tuple[int, ...], compute_window: Callable[[slice], np.ndarray]) -> None:
        self.shape = shape
        self._compute_window = compute_window

    def __getitem__(self, window: slice) -> np.ndarray:
        return self._compute_window(window)
