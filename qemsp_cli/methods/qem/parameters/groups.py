"""The groups of parameters that define a tuned preset. docs/algorithm.md explains their symbols."""

from dataclasses import dataclass
from typing import NamedTuple


class ChannelWeights(NamedTuple):
    """A channel's weight w and variance damping δ, in the merge cost and in the swap cost."""

    merge_weight: float
    merge_damping: float
    swap_weight: float
    swap_damping: float


class MergeParameters(NamedTuple):
    """The coefficients of the merge cost."""

    spatial_weight: float  # λ
    slope_weight: float  # μ: the increase of λ on a smooth gradient
    variance_weight: float  # τ: the weight of a difference in variance, relative to one in mean
    difference_damping: float  # ρ: the fraction of the squared difference of means that counts as variance
    edge_weight: float  # ε: the cost of a boundary strength of 1
    size_exponent: float  # p: above 1, it favors uniform sizes
    length_exponent: float  # q: favors long shared borders
    guidance_variance: float = 0  # χ: the weighted color variation at which guidance has half its weight


class SwapParameters(NamedTuple):
    """The coefficients of the swap cost."""

    spatial_weight: float  # λ
    slope_weight: float  # μ
    variance_penalty: float  # π: the weight of the Gaussian log-variance term
    reward: float  # β: the cost reduction for a pixel whose neighbors are all in its region
    diagonal_weight: float  # a factor on the weights of diagonal neighbors
    reward_decay: float  # the exponent by which β decreases at coarse levels
    reward_variance: float  # φ: the damped variance at which a region gets half of β
    edge_weight: float  # γ: a boundary strength of 1 divides β by exp(γ)
    penalty_growth: float = 0  # π₂: the increase of π with the log variance
    guidance_variance: float = 0  # χ: the damped color variance at which guidance has half its weight


class ContrastParameters(NamedTuple):
    """The coefficients of an image's contrast estimate and of its blocks' slopes."""

    offset: float  # c₀, in squared CIELAB units: smaller differences are imperceptible
    peak_weight: float  # θ: the influence of the strongest edges
    noise_weight: float  # ν: the weight of the variance within blocks, in the swap
    slope_scale: float  # s₀: the gradient cost at which the slope is 0.5


class SliverParameters(NamedTuple):
    """The coefficients of the area discount for slivers."""

    width: float  # in cells: a region this wide and of intermediate color retains half its area
    thin_structure_weight: float  # the fraction of the discount waived for a one-sided region
    contrast_weight: float  # κ: the increase of thinness on a strong edge
    mixture_weight: float  # η: its increase for a mixture of two uniform colors


class Schedule(NamedTuple):
    """The parameters that determine the run time. They are set manually, for the preset's target speed."""

    blocks_per_region: float
    min_block_area: float  # in pixels; applies when superpixels are small
    quad_fraction: float  # the fraction of 2×2 groups of blocks that start as one region
    merge_fraction: float  # the borders that a merge round tries, per region
    surplus_fraction: float  # the fraction of k that the first merge leaves to the second
    coarse_passes: int  # at every level between blocks and pixels
    early_passes: int  # before the second merge
    pixel_passes: int
    second_merge_cells: float  # it runs at the first level with this many cells per superpixel side
    refit_interval: int  # passes between updates of the region statistics, or 0 for no updates
    line_passes: int = 0  # extra pixel passes in an image with many thin lines


@dataclass(frozen=True, eq=False)
class PresetParameters:
    """All parameters of one preset. Instances hash by identity, which keeps cache lookups cheap."""

    schedule: Schedule
    merge: MergeParameters
    swap: SwapParameters
    slivers: SliverParameters
    contrast: ContrastParameters
    lightness: ChannelWeights  # also applies to bands
    a: ChannelWeights
    b: ChannelWeights
    depth: ChannelWeights
    shading: float  # the log depth added to a surface that faces the light
    features: ChannelWeights
    texture: ChannelWeights | None = None

    def __post_init__(self) -> None:
        # An int among the coefficients would compile another signature of every kernel.
        for name in ("merge", "swap", "slivers", "contrast"):
            coefficients = getattr(self, name)
            vars(self)[name] = coefficients._make(map(float, coefficients))
