"""Exceptions for errors that a user can resolve, and validators of numeric arguments."""

import math
import operator
import reprlib
from numbers import Real
from typing import Any


class QemspError(Exception):
    """The base class of qemsp's exceptions. A message is one line: the cause, then the resolution."""


class InputError(QemspError, ValueError):
    """A file, array or argument is invalid. A batch reports the error and continues."""

    def __init__(self, message: str, path: object = None) -> None:
        super().__init__(message)
        self.path = path  # the invalid file, if known


class UsageError(QemspError):
    """The request is invalid. Raised before any image is processed."""


class OutputError(QemspError):
    """Results cannot be written, as on a full disk. The batch stops, since every image would fail."""


def make_missing_extra_error(feature: str, extra: str) -> UsageError:
    """Return the error for a `feature` whose optional dependencies are not installed."""
    command = f'pip install ".[{extra}]"'
    return UsageError(f"{feature} needs the '{extra}' extra: run {command} in qemsp's source directory")


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int, or raise `InputError` unless it is an integer in the closed range."""
    try:  # `suppress` would add three calls to each argument of a thumbnail's segmentation
        if minimum <= (integer := operator.index(value)) <= maximum:
            return integer
    except TypeError:
        pass
    raise _make_range_error(f"{name} must be an integer", value, minimum, maximum)


def check_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return `value` as a float, or raise `InputError` unless it is a real number in the closed range."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value  # a NumPy scalar or a tensor
    if isinstance(number, Real) and minimum <= float(number) <= maximum:
        return float(number)
    raise _make_range_error(f"{name} must be a number", value, minimum, maximum)


def _make_range_error(requirement: str, value: Any, minimum: float, maximum: float) -> InputError:
    bounds = f"of at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
    return InputError(f"{requirement} {bounds}, not {reprlib.repr(value)}")
