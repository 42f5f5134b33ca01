"""Process-wide options for speed. A library must not set them, so only the command's processes do."""

import gc
import logging
import os
import sys
import warnings
from ctypes import CDLL

_M_TRIM_THRESHOLD = -1  # mallopt parameters, from glibc's malloc.h
_M_MMAP_THRESHOLD = -3
_MMAP_THRESHOLD = 8 << 20  # larger arrays return to the system when freed, which lowers the peak
_TRIM_THRESHOLD = 32 << 20


def configure_process() -> None:
    """Set the options. Never call this in a Dask worker, which runs other programs too."""
    for library in ("OPENBLAS", "MKL", "OMP"):  # no computation benefits from their threads
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    warnings.simplefilter("ignore")  # from the decoders
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(200_000)  # scanning Numba's many new objects slows startup
    # Reuse freed memory: page faults can take as long as an image's segmentation.
    if sys.platform == "linux" and (mallopt := getattr(CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD)
