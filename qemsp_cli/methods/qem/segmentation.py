"""The entry point of QEM: validate the inputs and select the fused, tuned or published algorithm."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qemsp_cli.core.color import compute_features
from qemsp_cli.core.image import Image, check_not_volume, check_shape
from qemsp_cli.core.impulses import remove_impulses
from qemsp_cli.core.labeling import as_volume, renumber_labels
from qemsp_cli.core.scaling import attach_band_scaling
from qemsp_cli.core.simd import LANES
from qemsp_cli.core.streaming import StreamedImage
from qemsp_cli.core.threads import choose_thread_count
from qemsp_cli.errors import InputError
from qemsp_cli.methods.qem.features.channels import (
    NO_GUIDES,
    Channels,
    Guides,
    build_channels,
    get_color_channel_names,
    stream_channels,
)
from qemsp_cli.methods.qem.features.guidance import normalize_edges, normalize_features
from qemsp_cli.methods.qem.features.pyramid import Pyramid
from qemsp_cli.methods.qem.features.texture import append_texture
from qemsp_cli.methods.qem.fused import make_fused_plan, run_fused_kernel
from qemsp_cli.methods.qem.grid import create_zero_labels, strip_padding
from qemsp_cli.methods.qem.parameters.groups import PresetParameters
from qemsp_cli.methods.qem.parameters.presets import BEST, select_parameters
from qemsp_cli.methods.qem.partition import Partition, check_capacity
from qemsp_cli.methods.qem.postprocessing.min_size import enforce_min_size
from qemsp_cli.settings import Qem

ProgressCallback = Callable[[float], None]  # receives the completed fraction of the work
_READ_FRACTION = 0.5  # of the work on a streamed image


@dataclass
class Inputs:
    """The validated inputs of one image, which all counts of a sweep share."""

    source: Image | Channels  # the channels replace the image, so that its pixels can be freed
    shape: tuple[int, ...]
    area: int  # the count of valid pixels
    settings: Qem
    parameters: PresetParameters
    guides: Guides
    init: tuple[np.ndarray, int] | None  # labels 1..k within the mask, and k
    threads: int


def generate_superpixels(
    image: Image | StreamedImage,
    counts: Sequence[int],
    settings: Qem,
    guides: Guides = NO_GUIDES,
    threads: int | None = None,
    parameters: PresetParameters | None = None,
    progress: ProgressCallback | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (k, int32 labels of the image's shape) for every k in the descending `counts`.

    `parameters` override the parameters of any preset except `paper`.
    """
    can_fuse = len(counts) == 1 and guides.is_empty and parameters is None
    if can_fuse and (labels := _try_fused_kernel(image, counts[0], settings)) is not None:
        return iter([(counts[0], labels)])
    inputs = prepare_inputs(image, settings, guides, threads, parameters, progress)
    if not inputs.area:
        return ((k, create_zero_labels(inputs.shape)) for k in counts)
    if settings.preset == "paper" and not settings.min_size:
        return zip(counts, _run_paper(inputs, counts)[1], strict=True)
    partitions = iter_partitions(inputs, counts, progress)
    label_maps = (strip_padding(partition.labeling.grid, inputs.shape) for partition in partitions)
    return zip(counts, label_maps, strict=True)


def estimate_scratch_bytes(image: StreamedImage) -> int:
    """Return an upper bound on the peak bytes of the large arrays, including a mask and a sweep."""
    group_count = math.ceil(len(get_color_channel_names(image.read_rows(0, 1))) / LANES)
    # The feature pyramid; labels at two levels and of the previous count; the mask's components.
    return math.prod(image.shape) * (12 * group_count + 18)


def prepare_inputs(
    image: Image | StreamedImage,
    settings: Qem,
    guides: Guides,
    threads: int | None,
    parameters: PresetParameters | None = None,
    progress: ProgressCallback | None = None,
) -> Inputs:
    """Return the inputs with normalized guides, after validating them and reading a streamed image."""
    threads = choose_thread_count(math.prod(image.shape), threads)
    init, _, features, edges = guides
    if settings.preset in ("paper", "learned") and not (features is None and edges is None):
        raise InputError(f"preset {settings.preset!r} takes no features or edges; use 'fast' or 'best'")
    features = None if features is None else normalize_features(features, len(image.shape))
    edges = None if edges is None else normalize_edges(edges, len(image.shape))
    source: Image | Channels
    if isinstance(image, StreamedImage):  # read it first, or `image.area` would read it a second time
        report_progress = progress or (lambda _: None)
        source = stream_channels(image, threads, lambda rows: report_progress(_READ_FRACTION * rows))
    else:
        source = attach_band_scaling(image)
        if settings.preset == "paper":
            check_not_volume(image, "the paper preset")
        if settings.preset == "learned":
            from qemsp_cli.methods import network  # lazy, since it imports Pillow

            network.check_supported(source)
            if network.is_graphic(source):
                settings = replace(settings, preset="best")
    parameters = parameters or select_parameters(
        settings.preset, image.shape, image.channel_count, edges is not None
    )
    guides = guides._replace(features=features, edges=edges)
    initial = None if init is None else _renumber_init(init, image)
    return Inputs(source, image.shape, source.area, settings, parameters, guides, initial, threads)


def iter_partitions(
    inputs: Inputs, counts: Sequence[int], progress: ProgressCallback | None = None
) -> Iterator[Partition]:
    """Yield the partition for every count. The counts share one feature pyramid."""
    area, settings, init = inputs.area, inputs.settings, inputs.init
    if settings.preset == "paper":
        yield from _iter_paper_partitions(inputs, counts)
        return
    pyramids: dict[int, Pyramid] = {}  # the latest, by the factor by which the network downsamples the image
    completed = _READ_FRACTION if isinstance(inputs.source, Channels) else 0.0
    increment = (1 - completed) / len(counts)

    def report_level(fraction: float) -> None:
        if progress:
            progress(completed + increment * fraction)

    for k in counts:
        region_count = min(k, area) if init is None else init[1]
        check_capacity(area, region_count, settings)
        side = (area / region_count) ** 0.5
        reduction = 1
        if settings.preset == "learned":
            from qemsp_cli.methods import network

            reduction = network.choose_downsampling_factor(area, side)
        if reduction not in pyramids:
            pyramids = {reduction: _build_pyramid(inputs, side)}
        partition = Partition(pyramids[reduction], region_count, inputs.parameters, settings)
        if init is None:
            partition.segment_blocks(report_level, keep_levels=k != counts[-1])
        else:
            partition.refine_labels(as_volume(init[0]), region_count, settings.iterations)
        enforce_min_size(partition)
        completed += increment
        yield partition


def _build_pyramid(inputs: Inputs, side: float) -> Pyramid:
    """Return a tuned preset's pyramid. Only `learned` depends on the superpixel `side`, in pixels."""
    source, parameters, threads = inputs.source, inputs.parameters, inputs.threads
    if isinstance(source, Channels):
        channels = source
    elif inputs.settings.preset == "learned":
        from qemsp_cli.methods import network

        embedding, edges = network.predict_guidance(source, side, threads)
        guides = inputs.guides._replace(features=embedding, edges=edges)
        channels = build_channels(source, guides, parameters.shading, threads)
    else:
        channels = build_channels(source, inputs.guides, parameters.shading, threads)
    if parameters.texture:
        channels = append_texture(channels, threads)
    if inputs.settings.preset != "learned":
        inputs.source = channels
    return Pyramid(channels, threads)


def _iter_paper_partitions(inputs: Inputs, counts: Sequence[int]) -> Iterator[Partition]:
    """Yield the `paper` labels as partitions with the costs of `best`, for a minimum size or a hierarchy."""
    channels, label_maps = _run_paper(inputs, counts)
    pyramid = Pyramid(channels, inputs.threads)
    for labels in label_maps:
        region_count = int(labels.max())
        check_capacity(inputs.area, region_count, inputs.settings)
        partition = Partition(pyramid, region_count, BEST, inputs.settings)
        partition.set_labels(as_volume(labels), region_count)
        if inputs.settings.min_size:
            enforce_min_size(partition)
        yield partition


def _run_paper(inputs: Inputs, counts: Sequence[int]) -> tuple[Channels, Iterator[np.ndarray]]:
    """Return the channels of the `paper` preset, and an iterator over its (H, W) labels for `counts`."""
    from qemsp_cli.methods.qem.paper.algorithm import refine_as_published, segment_as_published

    settings, init = inputs.settings, inputs.init
    assert isinstance(inputs.source, Image)
    check_capacity(inputs.area, min(counts[0], inputs.area) if init is None else 1, settings)
    channels = build_channels(inputs.source, inputs.guides, 0, inputs.threads, display_scaling=True)
    if init is None:
        return channels, segment_as_published(channels, settings, counts)
    return channels, (refine_as_published(channels, settings, init[0].copy(), init[1]) for _ in counts)


def _renumber_init(init: np.ndarray, image: Image | StreamedImage) -> tuple[np.ndarray, int]:
    """Return the initial label map as labels 1..k within the image's mask, and k."""
    assert isinstance(image, Image)
    check_shape("initial label map", np.shape(init), image.shape)
    return renumber_labels(init, image.mask)


def _try_fused_kernel(image: Image | StreamedImage, k: int, settings: Qem) -> np.ndarray | None:
    """Return (H, W) labels from the fused kernel, or None if the image needs the general pipeline."""
    plan = make_fused_plan(image.shape, image.channel_count, image.spacing, k, settings)
    if plan is None or not isinstance(image, Image) or image.mask is not None:
        return None
    image = attach_band_scaling(image)
    labels = np.empty((1, *image.shape), np.int32)
    features = compute_features(image)[np.newaxis]
    remove_impulses(features[np.newaxis])
    is_undersized = run_fused_kernel(features, get_color_channel_names(image), plan, labels)
    return None if is_undersized[0] else labels[0]
