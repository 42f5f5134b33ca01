"""Slow reference implementations of the classical methods."""

import numpy as np
from scipy import ndimage
from skimage.measure import label


def segment_graph(image, scale, min_size):
    """Return the Felzenszwalb labels of an (H, W, C) image: per channel, intersected, then size-filtered."""
    image = image.astype(float)
    height, width = shape = image.shape[:2]
    edges = [
        ((y, x), neighbor)
        for y, x in np.ndindex(shape)
        for neighbor in ((y, x + 1), (y + 1, x))
        if neighbor[0] < height and neighbor[1] < width
    ]
    channel_labels = []
    for plane in image.transpose(2, 0, 1):
        labels = np.arange(plane.size).reshape(shape)
        max_weight = np.zeros(plane.size)
        weights = {(first, second): abs(plane[first] - plane[second]) for first, second in edges}
        for first, second in sorted(edges, key=weights.get):
            weight = weights[first, second]
            label_a, label_b = labels[first], labels[second]
            thresholds = [max_weight[value] + scale / np.sum(labels == value) for value in (label_a, label_b)]
            if label_a != label_b and weight <= min(thresholds):
                labels[labels == label_b] = label_a
                max_weight[label_a] = weight
        channel_labels.append(labels)
    intersection_ids = np.ravel_multi_index(channel_labels, [height * width] * len(channel_labels))
    labels = label(intersection_ids + 1, connectivity=1)

    def compute_rms_weight(edge):
        return round(256 * np.mean((image[edge[0]] - image[edge[1]]) ** 2) ** 0.5)

    for first, second in sorted(edges, key=compute_rms_weight):
        if min(np.sum(labels == labels[first]), np.sum(labels == labels[second])) < min_size:
            labels[labels == labels[second]] = labels[first]
    return labels


def compute_color_gradient(image):
    """Return the saturation-weighted gradient of an (H, W, 3) uint8 image."""
    red, green, blue = image.transpose(2, 0, 1) / 255
    hue = np.arctan2(np.sqrt(3) * (green - blue), 2 * red - green - blue)
    hue_gradient = ndimage.generic_filter(
        hue, lambda window: np.arccos(np.cos(window - window[4])).max() / np.pi, 3, mode="nearest"
    )
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    luminance_gradient = ndimage.morphological_gradient(luminance, 3, mode="nearest")
    saturation = np.ptp(image, axis=2) / 255
    return saturation * hue_gradient + (1 - saturation) * luminance_gradient


def find_modes(colors, spatial_bandwidth, range_bandwidth):
    """Return each pixel's mode, with EDISON's rule that similar pixels on a path inherit its mode."""
    shape = colors.shape[:2]
    points = np.dstack([*np.indices(shape) / spatial_bandwidth, colors / range_bandwidth])
    modes = {}
    for start in np.ndindex(shape):
        if start in modes:
            continue
        point = points[start]
        path = [start]
        mode = None
        for _ in range(100):
            squares = (points - point) ** 2
            is_in_window = (squares[..., :2].sum(2) <= 1) & (squares[..., 2:].sum(2) <= 1)
            shift = (points - point)[is_in_window].mean(axis=0)
            point = point + shift
            nearest_pixel = tuple((point[:2] * spatial_bandwidth + 0.501).astype(int).tolist())
            if shift @ shift < 0.01:
                break
            if ((points[nearest_pixel] - point)[2:] ** 2).sum() < 0.5:
                if (mode := modes.get(nearest_pixel)) is not None:
                    break
                path.append(nearest_pixel)
        modes |= dict.fromkeys(path, point[2:] * range_bandwidth if mode is None else mode)
    return np.array([modes[pixel] for pixel in np.ndindex(shape)]).reshape(colors.shape)
