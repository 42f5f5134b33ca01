"""Random training crops of BSDS500 train, with geometric and color augmentation."""

from typing import NamedTuple

import cv2
import imageio.v3 as iio
import numpy as np
from scipy.io import loadmat

CROP_SIDE = 96
_MAX_ANNOTATORS = 8  # one byte per annotator, so that a 64-bit word holds all of a pixel's labels
_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))


class Example(NamedTuple):
    """An image or crop with the label maps of all its annotators."""

    rgb: np.ndarray  # (H, W, 3)
    regions: np.ndarray  # (H, W, _MAX_ANNOTATORS) uint8, zero beyond `annotator_count`
    annotator_count: int


def count_disagreements(first, second):
    """Return the number of annotators whose labels differ between `first` and `second`."""
    return np.bitwise_count((first != second).view(np.uint64)[..., 0])


def read_examples(bsds_directory):
    """Return the examples of BSDS500's train split."""
    examples = []
    for path in sorted((bsds_directory / "images" / "train").glob("*.jpg")):
        rgb = iio.imread(path)
        truth_path = bsds_directory / "groundTruth" / "train" / f"{path.stem}.mat"
        truths = loadmat(truth_path)["groundTruth"][0][:_MAX_ANNOTATORS]
        regions = np.zeros((*rgb.shape[:2], _MAX_ANNOTATORS), np.uint8)
        for annotator, truth in enumerate(truths):
            regions[..., annotator] = truth["Segmentation"][0, 0]
        examples.append(Example(rgb, regions, len(truths)))
    return examples


class CropSampler:
    """A source of randomly augmented crops of `examples`."""

    def __init__(self, examples, rng):
        self.examples = examples
        self.rng = rng
        self.noise = rng.standard_normal((512, 512, 3), np.float32)
        self.boundary_indices = []  # per example, its boundary pixels, repeated once per vote
        for _, regions, _ in examples:
            votes = np.pad(count_disagreements(regions[:-1, :-1], regions[1:, 1:]), (0, 1))
            self.boundary_indices.append(np.repeat(np.arange(votes.size, dtype=np.int32), votes.ravel()))

    def sample_crop(self):
        """Return an augmented crop whose colors are float32 from 0 to 1."""
        crop = self._extract_crop()
        if self.rng.random() < 0.2:
            crop = self._paste_crop(crop)
        return crop._replace(rgb=self._augment_colors(crop.rgb))

    def _extract_crop(self):
        """Return a crop, usually around a boundary. Half are scaled and rotated by an arbitrary angle."""
        rng = self.rng
        index = rng.integers(len(self.examples))
        rgb, regions, annotator_count = self.examples[index]
        size = np.array(rgb.shape[1::-1])
        if rng.random() < 0.85:
            y, x = divmod(rng.choice(self.boundary_indices[index]), size[0])
            center = rng.integers(-CROP_SIDE // 3, CROP_SIDE // 3, 2) + np.array([x, y])
        else:
            center = rng.integers(size)
        if rng.random() < 0.5:
            scale = 2 ** rng.uniform(-0.9, 0.8)
            angle = rng.uniform(0, 2 * np.pi)
            small_angle = rng.normal(0, 0.2)
            interpolation = cv2.INTER_CUBIC
        else:
            scale = 1
            angle = rng.integers(4) * np.pi / 2
            small_angle = 0
            interpolation = cv2.INTER_NEAREST
        angle = small_angle if rng.random() < 0.5 else angle
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rotation[:, 0] *= rng.choice((-1, 1))
        source_side = CROP_SIDE / scale
        center = center.clip(int(source_side / 2), size - int(source_side / 2)) - 0.5

        def warp_array(values, side, interpolation):
            linear_map = rotation * source_side / side
            affine = np.column_stack([linear_map, center - linear_map.sum(axis=1) * (side - 1) / 2])
            flags = interpolation | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(
                values, affine, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT_101
            )

        # Downscaling within the warp would alias.
        rgb = cv2.resize(
            warp_array(rgb, max(CROP_SIDE, round(source_side)), interpolation),
            (CROP_SIDE, CROP_SIDE),
            interpolation=cv2.INTER_AREA,
        )
        regions = warp_array(regions.view(np.uint16), CROP_SIDE, cv2.INTER_NEAREST).view(np.uint8)
        return Example(rgb, regions, annotator_count)

    def _paste_crop(self, background):
        """Return `background` with a second crop pasted in a third one's region, for an exact boundary."""
        foreground = self._extract_crop()
        stencil_regions = self._extract_crop().regions[..., 0]
        stencil = stencil_regions == self.rng.choice(stencil_regions.ravel())
        opacity = cv2.GaussianBlur(stencil.astype(np.float32), (5, 5), self.rng.uniform(0.4, 1))
        annotator_count = min(foreground.annotator_count, background.annotator_count)
        # Inverted labels count down from 255, so they differ from the background's.
        regions = np.where(stencil[..., None], ~foreground.regions, background.regions)
        regions[..., annotator_count:] = 0
        rgb = cv2.blendLinear(foreground.rgb, background.rgb, opacity, 1 - opacity)
        return Example(rgb, regions, annotator_count)

    def _augment_colors(self, rgb):
        """Return uint8 `rgb` as float32 with random gamma, saturation, tint, exposure and noise."""
        rng = self.rng
        gamma = 2 ** rng.normal(0, 0.3)
        color_matrix = np.eye(3)[rng.permutation(3)] if rng.random() < 0.2 else np.eye(3)
        if rng.random() < 0.12:
            color_matrix = _LUMA
        else:
            saturation = 2 ** rng.normal(0, 0.35)
            tint = 2 ** rng.normal(0, 0.1, (3, 1))
            color_matrix = (_LUMA + saturation * (color_matrix - _LUMA)) * tint
        exposure_stops = rng.uniform(-2.5, -0.5) if rng.random() < 0.1 else min(rng.normal(-0.1, 0.3), 0.3)
        tone_curve = (np.linspace(0, 1, 256) ** gamma).astype(np.float32)
        rgb = cv2.transform(cv2.LUT(rgb, tone_curve), color_matrix * 2**exposure_stops)
        if rng.random() < 0.12:
            y, x = rng.integers(len(self.noise) - CROP_SIDE, size=2)
            noise = self.noise[y : y + CROP_SIDE, x : x + CROP_SIDE, : 1 if color_matrix is _LUMA else 3]
            rgb += noise * np.float32(rng.uniform(0, 0.1) * 2**exposure_stops)
        return rgb.clip(0, 1)
