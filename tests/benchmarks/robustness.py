"""The `fast` preset against fast-slic on other counts, sizes, dtypes and masks."""

from functools import partial

import numpy as np
from PIL import Image

import qemsp_cli
from tests.benchmarks import common
from tests.benchmarks.peers import run_fast_slic


def generate_quality_cases(examples):
    """Yield (title, k, examples) for other counts and for transformed copies of `examples`."""
    for k in (100, 200, 1000, 2500, 5000):
        yield f"k={k}", k, examples
    yield "Upscaled by 4", 500, common.resize_examples(examples, 4)
    yield "Downscaled by 2", 500, common.resize_examples(examples, 0.5)
    transforms = {
        "Grayscale": lambda image: np.array(Image.fromarray(image).convert("L").convert("RGB")),
        "Darkened to a quarter": lambda image: image // 4,
        "Noise of σ=10": partial(common.add_noise, sigma=10, rng=np.random.default_rng(0)),
    }
    for title, transform in transforms.items():
        yield title, 500, [(transform(image), truths) for image, truths in examples]


def print_quality_table(examples):
    """Print the scores of both methods, and the speedup, for every quality case."""
    rows = []
    for title, k, transformed in generate_quality_cases(examples):
        methods = {
            "qemsp": partial(qemsp_cli.segment, k=k, threads=1),
            "baseline": partial(run_fast_slic, k=k),
        }
        scores, baseline = (common.compute_mean_scores(method, transformed) for method in methods.values())
        score_cells = [f"{scores[name]:.4f} / {baseline[name]:.4f}" for name in ("br", "asa", "co")]
        seconds = common.time_interleaved(methods, [image for image, _ in transformed[::4]])
        rows.append([title, *score_cells, f"{common.compute_speedup(seconds):.2f}×"])
    common.print_table(["Case", "BR", "ASA", "CO", "Speed"], rows)


def make_speed_cases(image):
    """Return, by title, a pair of calls on one variant of `image`. fast-slic gets unmasked 8-bit pixels."""
    y, x = np.indices(image.shape[:2])
    segment = partial(qemsp_cli.segment, threads=1)
    calls = {
        "Within a disc": partial(segment, image, mask=np.hypot(y - y.mean(), x - x.mean()) < 200),
        "float32": partial(segment, image / np.float32(255)),
        "float64": partial(segment, image / 255),
        "12 bits in uint16": partial(segment, image * np.uint16(16) + np.uint16(x % 16)[..., np.newaxis]),
    }
    cases = {title: (call, partial(run_fast_slic, image, 500)) for title, call in calls.items()}
    for side, k in ((64, 100), (32, 75)):
        crop = image[100 : 100 + side, 100 : 100 + side].copy()
        cases[f"{side}×{side}, k={k}"] = (partial(segment, crop, k), partial(run_fast_slic, crop, k))
    return cases


def print_speed_table(images):
    """Print the speedup over fast-slic for masked, non-8-bit and small images."""
    cases_by_image = [make_speed_cases(image) for image in images]
    functions = {"qemsp": lambda calls: calls[0](), "baseline": lambda calls: calls[1]()}
    rows = []
    for title in cases_by_image[0]:
        seconds = common.time_interleaved(
            functions, [cases[title] for cases in cases_by_image], repeat_count=5
        )
        rows.append([title, f"{common.compute_speedup(seconds):.2f}×"])
    common.print_table(["Input", "Speed"], rows)


def measure_hierarchy(examples, preset):
    """Return the table row that compares a cut of `hierarchy` with a direct segmentation."""
    segment = partial(qemsp_cli.segment, preset=preset, threads=1)
    build_tree = partial(qemsp_cli.hierarchy, k=1000, preset=preset, threads=1)
    cut_asa = common.compute_mean_scores(lambda image: build_tree(image).cut(200), examples)["asa"]
    direct_asa = common.compute_mean_scores(partial(segment, k=200), examples)["asa"]
    images = [image for image, _ in examples[::4]]
    seconds = common.time_interleaved({"segment": partial(segment, k=1000), "build": build_tree}, images)
    seconds |= common.time_interleaved({"cut": lambda tree: tree.cut(200)}, list(map(build_tree, images)))
    ratios = [f"{common.compute_speedup(seconds, 'segment', name):.2f}" for name in ("build", "cut")]
    return [preset, f"{cut_asa:.4f}", f"{direct_asa:.4f}", *ratios]


def main():
    examples = common.read_bsds_examples("val")
    print_quality_table(examples)
    print_speed_table([image for image, _ in examples[::4]])
    columns = ["Preset", "ASA at 200, cut from 1000", "Direct", "Building, in segmentations", "A cut"]
    common.print_table(columns, [measure_hierarchy(examples, preset) for preset in ("fast", "best")])


if __name__ == "__main__":
    main()
