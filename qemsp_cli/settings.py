"""Each method's parameters, with their defaults, allowed values and help texts, declared once.

The command line, validation, run.json and the memory estimate read these classes. Imports no NumPy.
"""

import math
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from qemsp_cli.errors import InputError, check_integer, check_number

Preset = Literal["fast", "best", "learned", "paper"]
Linkage = Literal["average", "complete", "single", "ward", "weighted"]

DEFAULT_COUNT = 500
DEFAULT_CUTOFF = 18.4
_CLASSICAL_MIN_SIZE = 50  # Hanbury's value
_SLIC_COMPACTNESS = 10.0  # scikit-image's default


class IntRange(NamedTuple):
    """A closed range of integers."""

    minimum: int
    maximum: float = math.inf

    def validate(self, name: str, value: Any) -> int:
        return check_integer(name, value, self.minimum, self.maximum)


class FloatRange(NamedTuple):
    """A closed range of real numbers."""

    minimum: float
    maximum: float = math.inf

    def validate(self, name: str, value: Any) -> float:
        return check_number(name, value, self.minimum, self.maximum)


class Choice(NamedTuple):
    """A set of allowed strings."""

    names: tuple[str, ...]

    def validate(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.names:
            raise InputError(f"{name} must be one of {', '.join(map(repr, self.names))}, not {value!r}")
        return value


Constraint = IntRange | FloatRange | Choice
AREA_RANGE = FloatRange(1, 1e18)  # the mean area of a superpixel, in pixels
DISTANCE_RANGE = FloatRange(0)  # between colors, in CIELAB units
_COMPACTNESS_RANGE = FloatRange(1e-3, 1e6)


class Setting(NamedTuple):
    """The declaration of one parameter."""

    default: Any  # None lets the method choose; no other parameter accepts None
    allowed: Constraint
    help: str
    metavar: str | None


def _make_field(default: Any, allowed: Constraint, help: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"setting": Setting(default, allowed, help, metavar)})


@dataclass(frozen=True)
class Settings:
    """A method's parameters, which are validated and converted to built-in types on construction."""

    accepted_inputs: ClassVar[tuple[str, ...]] = ()  # in addition to an image and a mask
    bytes_per_pixel: ClassVar[int]  # at the peak, including the decoded image and the outputs

    @classmethod
    @cache
    def get_declarations(cls) -> dict[str, Setting]:
        """Return the declaration of each parameter, by name."""
        return {parameter.name: parameter.metadata["setting"] for parameter in fields(cls)}

    def __post_init__(self) -> None:
        values = vars(self)
        for name, setting in self.get_declarations().items():
            if values[name] is not setting.default:
                values[name] = setting.allowed.validate(name, values[name])

    def to_record(self) -> dict[str, Any]:
        """Return the entries for run.json. Default a new parameter to None, which outdates no stored run."""
        return dict(vars(self))

    def estimate_memory(self, pixel_count: int) -> int:
        """Return the peak memory for one image, in bytes."""
        return pixel_count * self.bytes_per_pixel

    @property
    def can_stream(self) -> bool:
        """Whether the method supports a raster that is larger than memory."""
        return False


@dataclass(frozen=True)
class Qem(Settings):
    """The parameters of quadratic error minimization."""

    accepted_inputs = ("k", "size", "init", "depth", "features", "edges", "nested")
    preset: Preset = _make_field(
        "fast",
        Choice(get_args(Preset)),
        "best is more accurate; learned, guided by a network, is the most accurate on photographs; "
        "paper is the algorithm as published.",
    )
    compactness: float = _make_field(
        1.0,
        _COMPACTNESS_RANGE,
        f"Higher gives rounder regions. For slic, in CIELAB units and by default {_SLIC_COMPACTNESS:g}.",
        "FACTOR",
    )
    iterations: int | None = _make_field(
        None, IntRange(0), "Maximum number of swap passes, overriding the preset. 0 disables swapping.", "N"
    )
    depth_weight: float = _make_field(1.0, FloatRange(0, 1e3), "Relative weight of the depth map.", "FACTOR")
    min_size: int | None = _make_field(
        None,
        IntRange(1),
        "Minimum superpixel area. By default a sixteenth of the mean area, none for paper, "
        f"and {_CLASSICAL_MIN_SIZE} for meanshift and felzenszwalb.",
        "PIXELS",
    )

    def estimate_memory(self, pixel_count: int) -> int:
        return pixel_count * {"fast": 30, "best": 35, "learned": 75, "paper": 200}[self.preset]

    @property
    def can_stream(self) -> bool:
        return self.preset in ("fast", "best")


@dataclass(frozen=True)
class Watershed(Settings):
    """The parameters of the volume-extinction watershed."""

    accepted_inputs = ("k", "size")
    bytes_per_pixel = 75
    prefilter: int = _make_field(3, IntRange(0, 100), "Radius of the leveling filter, in pixels.", "SIZE")


@dataclass(frozen=True)
class MeanShift(Settings):
    """The parameters of mean shift segmentation."""

    bytes_per_pixel = 40
    spatial_bandwidth: float = _make_field(5.0, FloatRange(1, 100), "Spatial window radius.", "PIXELS")
    range_bandwidth: float = _make_field(4.0, FloatRange(0.01, 1000), "Window radius in L*u*v*.", "UNITS")
    min_size: int = _make_field(_CLASSICAL_MIN_SIZE, IntRange(1), "Minimum superpixel area.", "PIXELS")


@dataclass(frozen=True)
class Felzenszwalb(Settings):
    """The parameters of Felzenszwalb and Huttenlocher's graph-based segmentation."""

    bytes_per_pixel = 75
    scale: float = _make_field(8.0, FloatRange(0, 1e12), "Higher gives fewer regions.", "K")
    sigma: float = _make_field(0.01, FloatRange(0, 100), "Standard deviation of the smoothing.", "PIXELS")
    min_size: int = _make_field(_CLASSICAL_MIN_SIZE, IntRange(1), "Minimum superpixel area.", "PIXELS")


@dataclass(frozen=True)
class Slic(Settings):
    """The parameters of scikit-image's SLIC."""

    accepted_inputs = ("k", "size")
    bytes_per_pixel = 140
    compactness: float = _make_field(_SLIC_COMPACTNESS, _COMPACTNESS_RANGE, "Higher gives rounder regions.")


@dataclass(frozen=True)
class Cluster(Settings):
    """The parameters of hierarchical clustering of superpixels."""

    bytes_per_pixel = 35
    k: int = _make_field(250, IntRange(1), "Without --labels: the number of smooth QEM superpixels.", "K")
    linkage: Linkage = _make_field("average", Choice(get_args(Linkage)), "Cluster distance measure.")


@dataclass(frozen=True)
class Saliency(Settings):
    """The parameters of salient object detection."""

    bytes_per_pixel = 35
    k: int = _make_field(200, IntRange(1), "Without --labels: the number of compact QEM superpixels.", "K")


METHODS: dict[str, type[Settings]] = {
    method.__name__.lower(): method for method in (Qem, Slic, Watershed, MeanShift, Felzenszwalb)
}
