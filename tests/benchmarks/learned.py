"""The `learned` preset against `best`. Arguments select tables: curve, transfer, uses, speed."""

import sys
from functools import partial

import imageio.v3 as iio
import numpy as np
from PIL import Image

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.methods.network import predict_guidance
from qemsp_cli.metrics.boundary import compute_boundary_counts
from qemsp_cli.metrics.dataset import aggregate_boundary_counts, find_best_f
from qemsp_cli.metrics.truth import Truth
from tests.benchmarks import common
from tests.benchmarks.peers import run_slic

PRESETS = ("learned", "best")
CUTOFFS = (9.2, 13.8, 18.4, 23)


def score_preset(examples, preset, k=500, ignore_truth=None):
    """Return the mean scores of `preset` on (image, truth) `examples`."""
    segment = partial(qemsp_cli.segment, k=k, preset=preset, threads=1)
    return common.compute_mean_scores(segment, examples, ignore_truth=ignore_truth)


def read_dataset(name, truth_directory_name):
    """Return the (image, truth) examples of a dataset under the data directory."""
    directory = common.DATA_DIRECTORY / name
    return [
        (iio.imread(path), iio.imread(next((directory / truth_directory_name).glob(f"{path.stem}.*"))))
        for path in sorted((directory / "images").iterdir())
    ]


def read_saliency_dataset(name):
    """Return the (image, boolean mask) examples of a saliency dataset."""
    examples = read_dataset(f"saliency/{name}", "masks")
    return [(image, np.atleast_3d(mask)[..., 0] > 127) for image, mask in examples]


def generate_transfer_datasets():
    """Yield (title, examples, ignored truth label) for data that differs from the training set."""
    yield "NYU Depth V2, without depth", read_dataset("nyuv2", "labels"), 0
    yield "ECSSD masks", read_saliency_dataset("ecssd"), None
    yield "MSRA10K masks", read_saliency_dataset("msra10k"), None
    yield "Stained tissue, nuclei", read_dataset("science/nuclei_he", "truth"), None
    yield "Fluorescent nuclei", read_dataset("science/nuclei_fluo", "truth"), None
    examples = common.read_bsds_examples("val")
    yield "Val downscaled by 2", common.resize_examples(examples, 0.5), None
    yield "Val upscaled by 4", common.resize_examples(examples, 4), None
    rng = np.random.default_rng(0)
    transforms = {
        "Val in grayscale": lambda image: np.array(Image.fromarray(image).convert("L")),
        "Val darkened to a quarter": lambda image: image // 4,
        "Val with noise of σ=10": partial(common.add_noise, sigma=10, rng=rng),
        "Val with noise of σ=25": partial(common.add_noise, sigma=25, rng=rng),
    }
    for title, transform in transforms.items():
        yield title, [(transform(image), truths) for image, truths in examples], None


def compute_clustering_f(segment, examples):
    """Return the best boundary F-measure over CUTOFFS of clustering the superpixels of `segment`."""
    counts = {cutoff: [] for cutoff in CUTOFFS}
    for image, truths in examples:
        for cutoff, clustering in qemsp_cli.cluster_sweep(image, CUTOFFS, labels=segment(image, 250)):
            counts[cutoff].append(compute_boundary_counts(clustering.segments, truths, None))
    scores = [aggregate_boundary_counts(counts[cutoff]) for cutoff in CUTOFFS]
    return find_best_f(CUTOFFS, [row["precision"] for row in scores], [row["recall"] for row in scores]).f


def compute_saliency_error(segment, examples):
    """Return the mean absolute error of saliency computed from the superpixels of `segment`."""
    errors = []
    for image, mask in examples:
        saliency = qemsp_cli.saliency(image, segment(image, 200))
        errors.append(qemsp_cli.evaluate_saliency(saliency, mask)["mae"])
    return np.mean(errors)


def print_curve_table():
    """Print the scores of both presets on BSDS500 val at four counts."""
    examples = common.read_bsds_examples("val")
    rows = []
    for k in (200, 300, 500, 1000):
        learned, best = (score_preset(examples, preset, k) for preset in PRESETS)
        rows.append([k, *(f"{learned[name]:.4f} / {best[name]:.4f}" for name in ("br", "asa", "co"))])
    common.print_table(["k, learned / best", "BR", "ASA", "CO"], rows)


def print_transfer_table():
    """Print the ASA of both presets on data that differs from the training set."""
    rows = []
    for title, examples, ignore_truth in generate_transfer_datasets():
        learned, best = (
            score_preset(examples, preset, ignore_truth=ignore_truth)["asa"] for preset in PRESETS
        )
        error_change = (best - learned) / (1 - best)
        rows.append([title, len(examples), f"{learned:.4f}", f"{best:.4f}", f"{error_change:+.0%}"])
    common.print_table(["At k=500", "Images", "ASA, `learned`", "ASA, `best`", "Change in error"], rows)


def print_application_table():
    """Print the scores of `cluster` and `saliency` with their default and with learned superpixels."""
    methods = {"The command's default": lambda image, k: None}
    for compactness in (1, 16, 100):
        title = f"`learned`, compactness {compactness}"
        methods[title] = partial(qemsp_cli.segment, preset="learned", compactness=compactness)
    bsds_examples = []
    for path in common.list_bsds_paths("val"):
        truths = [Truth(truth.ids, contours=truth.contours) for truth in common.read_annotations(path)]
        bsds_examples.append((iio.imread(path), truths))
    saliency_datasets = [read_saliency_dataset(name) for name in ("ecssd", "msra10k")]
    rows = []
    for title, segment in methods.items():
        errors = [f"{compute_saliency_error(segment, examples):.3f}" for examples in saliency_datasets]
        rows.append([title, f"{compute_clustering_f(segment, bsds_examples):.3f}", *errors])
    columns = ["Superpixels", "`cluster`: best F on val", "`saliency`: MAE on ECSSD", "On MSRA10K"]
    common.print_table(columns, rows)


def print_speed_table():
    """Print the times of both presets, of the network alone and of scikit-image's SLIC."""
    presets = {preset: partial(qemsp_cli.segment, k=500, preset=preset, threads=1) for preset in PRESETS}
    others = {
        "network": lambda image: predict_guidance(as_image(image), 17.6),
        "slic": partial(run_slic, k=500),
    }
    seconds_by_size = {
        "val": common.time_interleaved(presets | others, common.read_bsds_images("val", 10)),
        "20 MP": common.time_interleaved(presets, [iio.imread(common.LARGE_IMAGE_PATH)], repeat_count=1),
    }
    rows = []
    for size, seconds in seconds_by_size.items():
        for name, durations in seconds.items():
            ratio = common.compute_speedup(seconds, "learned", name)
            rows.append([f"{name}, {size}", common.format_milliseconds(durations, 0), f"{ratio:.2f}"])
    common.print_table(["One thread, k=500", "ms", "Against learned's time"], rows)


TABLES = {
    "curve": print_curve_table,
    "transfer": print_transfer_table,
    "uses": print_application_table,
    "speed": print_speed_table,
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
