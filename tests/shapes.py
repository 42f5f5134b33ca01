"""Shape metrics, and synthetic scenes that expose shape defects, for tests, benchmarks and searches."""

import numpy as np
from PIL import Image
from scipy import ndimage


def measure_areas(labels):
    """Return the pixel counts of labels 1..n."""
    return np.bincount(labels.ravel())[1:]


def measure_sliver_fraction(labels):
    """Return the fraction of regions that contain no 3×3 square."""
    center = labels[:, 1:-1]
    is_wide = (labels[:, :-2] == center) & (labels[:, 2:] == center)
    is_tall = (center[:-2] == center[1:-1]) & (center[2:] == center[1:-1])
    is_square = is_wide[:-2] & is_wide[1:-1] & is_wide[2:] & is_tall
    return 1 - np.count_nonzero(measure_areas(center[1:-1][is_square])) / labels.max()


def measure_elongation(labels):
    """Return the regions' median ratio of major to minor axis, from second moments."""
    y, x = np.indices(labels.shape, float).reshape(2, -1)
    areas = measure_areas(labels)

    def average_by_region(values):
        return np.bincount(labels.ravel(), values)[1:] / areas

    mean_y = average_by_region(y)
    mean_x = average_by_region(x)
    variance_y = average_by_region(y * y) - mean_y * mean_y + 1 / 12
    variance_x = average_by_region(x * x) - mean_x * mean_x + 1 / 12
    covariance = average_by_region(y * x) - mean_y * mean_x
    trace = variance_y + variance_x
    eigenvalue_gap = np.hypot(variance_y - variance_x, 2 * covariance)
    return float(np.median(np.sqrt((trace + eigenvalue_gap) / (trace - eigenvalue_gap))))


def measure_staircase_fraction(labels):
    """Return the fraction of boundary edges that start an axis-aligned run of six pixels."""
    run_count = 0
    edge_count = 0
    for rows in (labels, np.ascontiguousarray(labels.T)):
        is_boundary = rows[1:] != rows[:-1]
        run_count += np.logical_and.reduce([is_boundary[:, shift : shift - 6] for shift in range(6)]).sum()
        edge_count += is_boundary.sum()
    return run_count / edge_count


def measure_grid_densities(labels):
    """Return, for periods 1 to 32, the boundary density on every n-th row and column line over the mean.

    The grid bias of a data set is the maximum of their means over its images.
    """
    row_lines = (labels[1:] != labels[:-1]).mean(axis=1)
    column_lines = (labels[:, 1:] != labels[:, :-1]).mean(axis=0)
    densities = [
        np.concatenate([row_lines[period - 1 :: period], column_lines[period - 1 :: period]]).mean()
        for period in range(1, 33)
    ]
    return np.array(densities) / densities[0]


def crop_jpeg_grid(image):
    """Return `image` without 3 rows and 5 columns, so that its JPEG blocks align with no method's grid."""
    return image[3:, 5:].copy()


def snap_mask(labels, mask):
    """Return the mask of the superpixels that have more than half of their area in `mask`."""
    areas = np.bincount(labels.ravel())
    return (2 * np.bincount(labels[mask], minlength=len(areas)) > areas)[labels]


def measure_snapped_iou(labels, mask):
    """Return the intersection over union of `mask` and `snap_mask(labels, mask)`."""
    snapped = snap_mask(labels, mask)
    return (snapped & mask).sum() / (snapped | mask).sum()


def count_misassigned_pixels(labels, mask):
    """Return the count of pixels at which `snap_mask(labels, mask)` differs from `mask`."""
    return np.count_nonzero(snap_mask(labels, mask) != mask)


def measure_snapped_recall(labels, mask):
    """Return the fraction of `mask` that lies in superpixels which are mostly in `mask`."""
    return snap_mask(labels, mask)[mask].mean()


def measure_outline_ratio(labels, mask):
    """Return the boundary length within two pixels of the outline of `mask`, over that outline's length."""
    outline = mask ^ ndimage.binary_erosion(mask, border_value=1)
    is_near = ndimage.binary_dilation(outline, iterations=2)

    def count_boundary_edges(ids):
        horizontal = (ids[1:] != ids[:-1]) & is_near[1:]
        vertical = (ids[:, 1:] != ids[:, :-1]) & is_near[:, 1:]
        return horizontal.sum() + vertical.sum()

    return count_boundary_edges(labels) / count_boundary_edges(mask)


def make_gradient(angle=0, colors=((0, 0, 0), (255, 255, 255)), shape=(321, 481)):
    """Return an RGB image with a linear gradient between two `colors`, at `angle` degrees."""
    y, x = np.indices(shape)
    projection = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    fraction = ((projection - projection.min()) / np.ptp(projection))[..., np.newaxis]
    return np.rint(fraction * colors[1] + (1 - fraction) * colors[0]).astype(np.uint8)


def make_smooth_field(seed, shape, sigma):
    """Return Gaussian noise, blurred by `sigma` pixels and scaled to unit standard deviation."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return field / field.std()


def make_clouds(seed=0, shape=(321, 481)):
    """Return an RGB image of clouds, which has no sharp edges."""
    density = make_smooth_field(seed, shape, 30) + 0.3 * make_smooth_field(seed + 1, shape, 10)
    opacity = (1 / (1 + np.exp(-density)))[..., np.newaxis]
    return np.rint(opacity * (235, 235, 240) + (1 - opacity) * (90, 130, 190)).astype(np.uint8)


def make_quadrants(side, seed=0):
    """Return a square RGB image of four constant quadrants, and its ground truth."""
    is_lower, is_right = np.indices((side, side)) >= side // 2
    truth = 2 * is_lower + is_right
    colors = np.array([(200, 40, 40), (40, 160, 60), (50, 70, 200), (230, 220, 90)], np.uint8)
    return np.random.default_rng(seed).permutation(colors)[truth], truth


def make_poles(seed=0, shape=(512, 1024)):
    """Return an RGB image of dark poles, two pixels wide, in front of clouds, and the poles' mask."""
    mask = np.zeros(shape, bool)
    for left in range(37 + seed, shape[1] - 20, 107):
        mask[shape[0] // 8 : -shape[0] // 8, left : left + 2] = True
    sky = make_clouds(seed, shape) + np.random.default_rng(seed).normal(0, 1.5, (*shape, 3))
    return np.where(mask[..., np.newaxis], 35, sky).clip(0, 255).astype(np.uint8), mask


def make_faint_edge(position, is_vertical=True):
    """Return a white image with a dark box and a pale panel up to `position`, and the panel's mask."""
    mask = np.indices((260, 330))[int(is_vertical)] < position
    image = np.where(mask[..., np.newaxis], (238, 241, 246), 255).astype(np.uint8)
    image[170:221, 203:290] = 40
    return image, mask


def make_wires(background, seed=0, line_count=12):
    """Return `background`, paled and blurred, with dark lines two pixels wide, and the lines' mask.

    The lines have evenly spaced angles, which include both axes if `line_count` is even.
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices(background.shape[:2]) - np.reshape(background.shape[:2], (2, 1, 1)) / 2
    mask = np.zeros(y.shape, bool)
    for angle in np.linspace(0, np.pi, line_count, endpoint=False):
        distance = y * np.cos(angle) - x * np.sin(angle) - rng.uniform(-0.4, 0.4) * len(y)
        mask |= (distance >= 0) & (distance < 2)
    pale = 115 + 0.55 * ndimage.gaussian_filter(background.astype(float), (2, 2, 0))
    return np.where(mask[..., np.newaxis], rng.uniform(20, 70), pale).astype(np.uint8), mask


def make_wire_scenes(photographs):
    """Return `make_wires` scenes of 640×640 pixels, with 6 to 14 lines, on the backgrounds `photographs`."""
    backgrounds = [np.array(Image.fromarray(image).resize((640, 640))) for image in photographs]
    return [make_wires(image, seed, 6 + 4 * (seed % 3)) for seed, image in enumerate(backgrounds)]


def make_phantom(seed=0):
    """Return a 256×256 CT slice of a head in Hounsfield units, and the mask of its lesion."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((256, 256))
    radius = np.hypot((y - 128) / 1.15, x - 128)
    center = 128 + rng.uniform(-35, 35, 2)
    lesion = np.hypot(y - center[0], x - center[1]) < 18
    head = np.select([radius > 100, radius > 91, lesion], [-1000, 1100, 70], 35)
    return np.rint(head + rng.normal(0, 5, head.shape)).astype(np.int16), lesion


def make_stars(seed=0, shape=(321, 481), count=400):
    """Return a dark grayscale image with `count` bright single pixels."""
    rng = np.random.default_rng(seed)
    sky = rng.normal(10, 1, shape)
    sky.flat[rng.choice(sky.size, count, replace=False)] = rng.uniform(100, 255, count)
    return sky.astype(np.uint8)


def make_patchwork(seed, shape=(240, 320), count=24):
    """Return an RGB image of shaded patches with similar colors and distinct textures, and its truth."""
    rng = np.random.default_rng(seed)
    truth = np.argmax([make_smooth_field(seed * count + index, shape, 14) for index in range(count)], axis=0)
    colors = rng.normal(128, 14, (count, 3)) + rng.normal(0, 20, (count, 1))
    texture = make_smooth_field(seed + 999, shape, 1.2) * rng.choice([1, 5, 16], count)[truth]
    image = colors[truth] + (texture + 8 * make_smooth_field(seed + 998, shape, 12))[..., np.newaxis]
    blurred = ndimage.gaussian_filter(image, (0.7, 0.7, 0))
    return rng.normal(blurred, 2).clip(0, 255).astype(np.uint8), truth


def make_silhouettes(seed=0, shape=(321, 481)):
    """Return an RGB image of dark shapes on clouds, with a camera's blur and sharpening, and their mask."""
    mask = make_smooth_field(seed + 50, shape, 22) > 0.8
    scene = np.where(mask[..., np.newaxis], 25.0, make_clouds(seed, shape))
    image = ndimage.gaussian_filter(scene, (0.7, 0.7, 0))
    image += 0.4 * (image - ndimage.gaussian_filter(image, (1.2, 1.2, 0)))
    return np.random.default_rng(seed).normal(image, 1).clip(0, 255).astype(np.uint8), mask
