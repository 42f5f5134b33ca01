"""Single-threaded times of pooling and graph arrays, and the accuracy of pooled masks on ECSSD."""

from collections import defaultdict

import imageio.v3 as iio
import numpy as np
from scipy import ndimage, sparse

import qemsp_cli
from tests.benchmarks import common
from tests.benchmarks.peers import run_fast_slic

ECSSD_DIRECTORY = common.DATA_DIRECTORY / "saliency" / "ecssd"
IMAGE_SHAPE = (321, 481)


def build_averaging_matrix(labels):
    """Return the sparse (regions, pixels) matrix whose product with pixel values gives region means."""
    ids = labels.ravel() - 1
    weights = (1 / np.bincount(ids)).astype(np.float32)[ids]
    return sparse.csr_array((weights, (ids, np.arange(ids.size))))


def time_pooling(values, cases):
    """Yield a table row per baseline for pooling (H, W, C) `values` over the labels of `cases`."""
    pixels = values.reshape(-1, values.shape[2])
    if values.shape[:2] == IMAGE_SHAPE:
        baselines = {
            "SciPy's sparse product": lambda case: build_averaging_matrix(case["labels"]) @ pixels,
            "The same, with a prebuilt matrix": lambda case: case["matrix"] @ pixels,
        }
    else:
        baselines = {"fast-slic": lambda case: run_fast_slic(case["image"], 500)}
    functions = {"qemsp": lambda case: qemsp_cli.pool(case["labels"], values, axes="YXC")} | baselines
    seconds = common.time_interleaved(functions, cases)
    for name in baselines:
        yield [
            "×".join(map(str, values.shape)),
            common.format_milliseconds(seconds["qemsp"], 2),
            name,
            common.format_milliseconds(seconds[name], 2),
            f"{common.compute_speedup(seconds, baseline=name):.2f}×",
        ]


def print_pooling_table():
    """Print the time of `pool` for a coarse feature map and for 1 to 384 full-resolution channels."""
    cases = []
    for image in common.read_bsds_images("val", 8):
        if image.shape[:2] == IMAGE_SHAPE:
            labels = qemsp_cli.segment(image)
            cases.append({"image": image, "labels": labels, "matrix": build_averaging_matrix(labels)})
    rng = np.random.default_rng(0)
    rows = []
    for shape in ((21, 31, 384), *((*IMAGE_SHAPE, channel_count) for channel_count in (1, 3, 21, 384))):
        rows += time_pooling(rng.random(shape, np.float32), cases)
    common.print_table(["`pool`, k=500", "ms", "Baseline", "ms", "Speed"], rows)


def print_graph_table():
    """Print the time of `graph_arrays` for stacks of 32×32 images."""
    images = common.read_bsds_images("val", 10)
    tiles = [image[:320, :320].reshape(10, 32, 10, 32, 3).swapaxes(1, 2) for image in images]
    crops = np.reshape(tiles, (-1, 32, 32, 3))
    labels = qemsp_cli.segment(crops, 75, axes="NYXC")
    functions = {"qemsp": lambda stacks: qemsp_cli.graph_arrays(*stacks, axes="NYXC")}
    rows = []
    for count in (5_000, 50_000):
        stacks = [np.concatenate([stack] * (count // len(stack))) for stack in (labels, crops)]
        (seconds,) = common.time_interleaved(functions, [stacks], repeat_count=1)["qemsp"]
        rows.append([f"{count:,}", f"{seconds:.2f}", f"{1e6 * seconds / count:.0f}"])
    common.print_table(["`graph_arrays`, 32² images at k=75", "s", "µs per image"], rows)


def compute_iou(predicted, truth):
    """Return the intersection over union of two boolean masks."""
    return (predicted & truth).sum() / (predicted | truth).sum()


def score_coarse_masks(image, truth):
    """Yield (title, IoU after linear upsampling, IoU after pooling) for downsampled copies of `truth`.

    The fraction of every cell that the mask covers simulates a network's output.
    """
    for stride in (16, 32):
        rows, columns = ((2 * np.arange(side) + 1) * -(-side // stride) // (2 * side) for side in truth.shape)
        cells = rows[:, np.newaxis] * (columns[-1] + 1) + columns
        coverage = qemsp_cli.pool(cells, truth).reshape(rows[-1] + 1, -1)
        labels = qemsp_cli.segment(image, 500 * 16 // stride, "best")
        for mask_type, values in (("hard", np.round(coverage)), ("soft", coverage)):
            factors = np.divide(truth.shape, values.shape)
            upsampled = ndimage.zoom(values, factors, order=1, mode="nearest", grid_mode=True)
            pooled = qemsp_cli.paint(labels, qemsp_cli.pool(labels, values))
            title = f"A {mask_type} mask at stride {stride}"
            yield title, compute_iou(upsampled > 0.5, truth), compute_iou(pooled > 0.5, truth)


def score_scribbles(image, truth):
    """Yield (title, fraction before pooling, fraction after) for scribbles on every 40th row and column."""
    y, x = np.indices(truth.shape)
    outline_distance = ndimage.distance_transform_edt(truth) + ndimage.distance_transform_edt(~truth)
    is_scribbled = ((y % 40 == 20) | (x % 40 == 20)) & (outline_distance > 6)
    scribbles = np.uint8(1 + truth) * is_scribbled
    labels = qemsp_cli.segment(image, 200, "best")
    propagated = qemsp_cli.paint(labels, qemsp_cli.pool(labels, scribbles, "majority", ignore=0))
    yield "Scribbles: pixels with a class", is_scribbled.mean(), (propagated != 0).mean()
    yield "Scribbles: of those, correct", 1, (propagated == 1 + truth).sum() / (propagated != 0).sum()


def print_accuracy_table():
    """Print the effect of pooling on coarse masks and scribbles of ECSSD."""
    mask_paths = {path.stem: path for path in ECSSD_DIRECTORY.glob("*/*.png")}
    scores_by_title = defaultdict(list)
    for path in sorted((ECSSD_DIRECTORY / "images").iterdir()):
        image = iio.imread(path, mode="RGB")
        truth = iio.imread(mask_paths[path.stem], mode="L") > 127
        for title, *scores in (*score_coarse_masks(image, truth), *score_scribbles(image, truth)):
            scores_by_title[title].append(scores)
    rows = [
        [title, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0)), len(scores)]
        for title, scores in scores_by_title.items()
    ]
    common.print_table(["ECSSD: IoU, or fraction", "Input", "Pooled over `best`", "Images"], rows)


if __name__ == "__main__":
    print_pooling_table()
    print_graph_table()
    print_accuracy_table()
