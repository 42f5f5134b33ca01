"""Tune a preset's parameters, starting from those in presets.py, and print them after every round.

python -m tests.experiments.search fast|best|learned|smooth|compact|fast-depth|fast-guided|...

A trial segments one example with parameters sampled around the current ones. Every score is modeled as a
quadratic in the log parameters, and a round steps to the nearby point with the lowest predicted loss.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import attrgetter
from typing import NamedTuple

import click
import imageio.v3 as iio
import numpy as np
from scipy.optimize import minimize

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.methods import network
from qemsp_cli.methods.qem.features.channels import Guides
from qemsp_cli.methods.qem.parameters import presets
from qemsp_cli.methods.qem.parameters.groups import PresetParameters
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.metrics.boundary import compute_boundary_counts
from qemsp_cli.metrics.dataset import compute_f_measure
from qemsp_cli.metrics.superpixel import compute_superpixel_scores
from qemsp_cli.metrics.truth import Truth
from qemsp_cli.settings import Qem
from tests import shapes
from tests.benchmarks.common import DATA_DIRECTORY, list_bsds_paths, read_annotations, read_bsds_images


def list_fields(group, *excluded):
    """Return the dotted names of the parameters in `group`, except `excluded`."""
    return tuple(f"{group}.{name}" for name in getattr(presets.BEST, group)._fields if name not in excluded)


# The lightness weights are the unit of the others. The schedule is set manually, as are the parameters that
# would overfit: `diagonal_weight` sets the isotropy, a high `offset` suppresses dark images, and photographs
# barely show the defects that `mixture_weight` and `guidance_variance` remove.
COLOR_FIELDS = (
    *list_fields("merge", "edge_weight", "guidance_variance"),
    *list_fields("swap", "edge_weight", "diagonal_weight", "guidance_variance"),
    *list_fields("slivers", "mixture_weight"),
    *list_fields("contrast", "offset"),
    *list_fields("lightness", "merge_weight", "swap_weight"),
    *list_fields("a"),
    *list_fields("b"),
)
DEPTH_FIELDS = ("shading", *list_fields("depth"))
GUIDANCE_FIELDS = ("merge.edge_weight", "swap.edge_weight", *list_fields("features"))
DEFAULT_SIGMA = 0.35  # the standard deviation of a log parameter among the trials
SIGMAS = {"merge.size_exponent": 0.08}
# Limits on shape scores, as (limit, penalty weight). ASA alone would sacrifice them, and CO rewards stairs.
LOWER_LIMITS = {"poles": (0.94, 0.01), "lesion": (0.96, 0.01), "wires": (0.9, 0.003)}
UPPER_LIMITS = {
    "slivers": (0.0085, 0.8),
    "stairs": (0.13, 0.05),
    "ramp": (1.85, 0.003),
    "clouds": (1.9, 0.005),
    "cloud_stairs": (0.13, 0.02),
    "outlines": (1.3, 0.002),
    "faint_edge": (5, 1e-5),
    "grid_bias": (1.25, 0.004),
}


class Dataset(NamedTuple):
    """Examples, and a function that returns the scores of (parameters, *example)."""

    load_examples: Callable[[], list[tuple]]
    score_example: Callable[..., dict]
    trials_per_round: int


class Objective(NamedTuple):
    """The parameters to tune, and the loss to minimize as a function of the mean scores."""

    initial: PresetParameters
    fields: tuple[str, ...]
    datasets: list[Dataset]
    compute_loss: Callable[[dict], float]
    loss_scale: float  # the decrease in loss that justifies a step of one sigma in one parameter


def memoize_network():
    """Make the network run once per image, since no tuned parameter affects its prediction."""
    predict_guidance = network.predict_guidance
    predictions = {}

    def predict_once(image, superpixel_side, threads):
        key = hash(image.values.tobytes())
        if key not in predictions:
            predictions[key] = predict_guidance(image, superpixel_side, threads)
        return predictions[key]

    network.predict_guidance = predict_once


def segment_image(parameters, image, k=500, preset="fast", **guides):
    results = generate_superpixels(as_image(image), [k], Qem(preset), Guides(**guides), 1, parameters)
    return next(results)[1]


def load_bsds():
    return [
        (iio.imread(path), [Truth(truth.ids, contours=truth.contours) for truth in read_annotations(path)])
        for path in list_bsds_paths("train")
    ]


def load_guided_bsds():
    return [
        (image, truths, *network.predict_guidance(as_image(image), 18, 1)) for image, truths in load_bsds()
    ]


def load_augmented(directory, subdirectories, selection=slice(None)):
    """Return four shifted and mirrored versions of every example, which averages out the block alignment."""
    listings = (sorted((DATA_DIRECTORY / directory / name).iterdir())[selection] for name in subdirectories)
    examples = zip(*listings, strict=True)
    views = (np.s_[:], np.s_[3:, :1:-1], np.s_[:4:-1, 5:], np.s_[:0:-1, :3:-1])
    return [[iio.imread(path)[view].copy() for path in paths] for paths in examples for view in views]


def generate_scenes():
    """Return the synthetic examples for `score_shapes`."""
    rng = np.random.default_rng(0)
    scenes = []
    for seed in range(12):
        ramp = shapes.make_gradient(rng.choice([0, 90, rng.uniform(0, 90)]), rng.integers(256, size=(2, 3)))
        crops = [image[:160, :240].copy() for image in (ramp, shapes.make_clouds(seed))]
        poles = shapes.make_poles(seed, (256, 512))
        scenes.append(
            (*crops, *poles, *shapes.make_phantom(seed), *shapes.make_silhouettes(seed, (240, 320)))
        )
    return scenes


def score_photo(parameters, image, truths, features=None, edges=None, preset="fast"):
    labels = segment_image(parameters, image, preset=preset, features=features, edges=edges)
    scores = compute_superpixel_scores(labels, None, truths)
    shape_scores = {
        "slivers": shapes.measure_sliver_fraction(labels),
        "stairs": shapes.measure_staircase_fraction(labels),
    }
    return {name: scores[name] for name in ("br", "asa", "co")} | shape_scores


def score_shapes(parameters, ramp, clouds, poles, pole_mask, phantom, lesion_mask, silhouettes, object_mask):
    cloud_labels = segment_image(parameters, clouds, 125)
    return {
        "ramp": shapes.measure_elongation(segment_image(parameters, ramp, 125)),
        "clouds": shapes.measure_elongation(cloud_labels),
        "cloud_stairs": shapes.measure_staircase_fraction(cloud_labels),
        "poles": shapes.measure_snapped_recall(segment_image(parameters, poles, 125), pole_mask),
        "outlines": shapes.measure_outline_ratio(segment_image(parameters, silhouettes, 250), object_mask),
        "lesion": shapes.measure_snapped_iou(segment_image(parameters, phantom, 150), lesion_mask),
    }


def generate_detail_scenes():
    """Return the examples for `score_details`: wires on photographs, and faint edges at varying positions."""
    wires = shapes.make_wire_scenes(read_bsds_images("train", 24))
    return [(*scene, *shapes.make_faint_edge(100 + index, index < 12)) for index, scene in enumerate(wires)]


def score_details(parameters, wires, wire_mask, panel, panel_mask):
    return {
        "wires": shapes.measure_snapped_recall(segment_image(parameters, wires, 300), wire_mask),
        "faint_edge": shapes.count_misassigned_pixels(segment_image(parameters, panel, 200), panel_mask),
    }


def score_grid(parameters, image):
    """Return the grid bias at a count for which all blocks are 4×4, which is the worst case."""
    parameters = replace(
        parameters, schedule=parameters.schedule._replace(blocks_per_region=19, min_block_area=16)
    )
    densities = shapes.measure_grid_densities(segment_image(parameters, shapes.crop_jpeg_grid(image), 800))
    return {"grid_bias": densities[7::8].mean()}


def score_clusters(parameters, image, truths):
    segments = qemsp_cli.cluster(image, 14, labels=segment_image(parameters, image, 250)).segments
    counts = compute_boundary_counts(segments, truths, None)
    return {
        "correct": counts.matched_predicted_count,
        "predicted": counts.predicted_count,
        "recalled": counts.matched_truth_count,
        "true": counts.truth_count,
    }


def score_saliency(parameters, image, mask):
    saliency = qemsp_cli.saliency(image, segment_image(parameters, image, 200))
    return {"mae": qemsp_cli.evaluate_saliency(saliency, np.atleast_3d(mask)[..., 0])["mae"]}


def score_depth(parameters, image, depth, truth):
    scores = qemsp_cli.evaluate(segment_image(parameters, image, depth=depth), truth, ignore_truth=0)
    return {name: scores[name] for name in ("br", "asa")}


def make_asa_loss(min_br, min_co, **upper_limits):
    """Return a loss of -ASA plus softplus penalties for the scores that violate their limits."""
    lower = {"br": (min_br, 1), "co": (min_co, 0.2)} | LOWER_LIMITS

    def compute_loss(scores):
        violations = [
            sign * weight * (scores[name] - limit)
            for sign, limits in ((-1, lower), (1, UPPER_LIMITS | upper_limits))
            for name, (limit, weight) in limits.items()
            if name in scores
        ]
        return 1e-4 * np.logaddexp(0, np.multiply(violations, 1e4)).sum() - scores["asa"]

    return compute_loss


def compute_depth_loss(scores):
    return -scores["asa"] - 0.05 * scores["br"]


def compute_cluster_loss(counts):
    return -compute_f_measure(counts["correct"] / counts["predicted"], counts["recalled"] / counts["true"])


GENERAL = [
    Dataset(load_bsds, score_photo, 2000),
    Dataset(generate_scenes, score_shapes, 120),
    Dataset(generate_detail_scenes, score_details, 96),
    Dataset(lambda: [(image,) for image in read_bsds_images("train", 50)], score_grid, 200),
]
GUIDED = [Dataset(load_guided_bsds, score_photo, 600)]
CLUSTERS = [Dataset(load_bsds, score_clusters, 600)]
ECSSD = [
    Dataset(lambda: load_augmented("saliency/ecssd", ("images", "masks"), np.s_[::2]), score_saliency, 1500)
]
NYU = [Dataset(lambda: load_augmented("nyuv2", ("images", "depth", "labels")), score_depth, 300)]
OBJECTIVES = {
    "fast": Objective(
        presets.FAST, COLOR_FIELDS, GENERAL, make_asa_loss(0.9555, 0.3215, stairs=(0.1, 0.05)), 1e-4
    ),
    "best": Objective(
        presets.BEST, COLOR_FIELDS + list_fields("texture"), GENERAL, make_asa_loss(0.9655, 0.325), 6e-5
    ),
    "learned": Objective(
        presets.LEARNED,
        (
            *COLOR_FIELDS,
            *GUIDANCE_FIELDS,
            "contrast.offset",
            "lightness.merge_weight",
            "lightness.swap_weight",
        ),
        [Dataset(load_bsds, partial(score_photo, preset="learned"), 1400)],
        make_asa_loss(0.9645, 0.376, slivers=(0.017, 0.2)),
        1e-5,
    ),
    "smooth": Objective(presets.SMOOTH, COLOR_FIELDS, CLUSTERS, compute_cluster_loss, 5e-4),
    "compact": Objective(presets.COMPACT, COLOR_FIELDS, ECSSD, lambda scores: scores["mae"], 5e-4),
}
for name, initial in (("fast", presets.FAST), ("best", presets.BEST)):
    OBJECTIVES[f"{name}-depth"] = Objective(initial, DEPTH_FIELDS, NYU, compute_depth_loss, 2e-5)
    guided_initial = presets.select_parameters(name, (321, 481), 3, has_edges=True)
    OBJECTIVES[f"{name}-guided"] = Objective(
        guided_initial, GUIDANCE_FIELDS, GUIDED, make_asa_loss(0.955, 0.3, slivers=(0.02, 0.2)), 2e-5
    )


def make_parameters(objective, point):
    """Return the parameters at `point`, which is the log ratio to the initial ones in units of sigma."""
    parameters = objective.initial
    for field, coordinate in zip(objective.fields, point, strict=True):
        value = attrgetter(field)(parameters) * np.exp(coordinate * SIGMAS.get(field, DEFAULT_SIGMA))
        value = float(f"{value:.3g}")
        group, _, member = field.partition(".")
        if member:
            value = getattr(parameters, group)._replace(**{member: value})
        parameters = replace(parameters, **{group: value})
    return parameters


def expand_quadratic(steps):
    """Return the linear and quadratic terms of `steps`, scaled so that one ridge penalty suits them all."""
    first, second = np.triu_indices(steps.shape[1], 1)
    return np.hstack([steps, 0.25 * steps**2, 0.08 * steps[:, first] * steps[:, second]])


class ResponseSurface:
    """A quadratic model of one dataset's scores, fitted to all trials so far."""

    def __init__(self, objective, dataset, rng):
        self.objective = objective
        self.dataset = dataset
        self.examples = dataset.load_examples()
        self.rng = rng
        self.trials = []  # (example index, point, scores)

    def compute_mean_scores(self, point):
        """Return the scores at `point`, averaged over all examples."""
        parameters = make_parameters(self.objective, point)
        rows = [self.dataset.score_example(parameters, *example) for example in self.examples]
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def fit_model(self, center, means):
        """Run one round of trials, and return a function that predicts the `means` a step from `center`."""
        for _ in range(self.dataset.trials_per_round // 2):
            index = len(self.trials) // 2 % len(self.examples)
            step = self.rng.normal(size=len(center))
            for point in (center + step, center - step):
                row = self.dataset.score_example(
                    make_parameters(self.objective, point), *self.examples[index]
                )
                self.trials.append((index, point, [float(score) for score in row.values()]))
        indices, points, scores = map(np.array, zip(*self.trials, strict=True))
        steps = points - center
        weights = np.minimum(1, 2 * len(center) / np.square(steps).sum(axis=1))[:, np.newaxis] ** 2
        terms = expand_quadratic(steps)
        for index in np.unique(indices):  # centering per example removes differences in difficulty
            for table in (terms, scores):
                table[indices == index] -= np.average(
                    table[indices == index], 0, weights[indices == index, 0]
                )
        terms *= weights
        scores *= weights
        solution = np.linalg.solve(terms.T @ terms + len(center) * np.eye(terms.shape[1]), terms.T @ scores)
        return lambda step: dict(
            zip(means, (expand_quadratic(step[np.newaxis]) @ solution)[0] + [*means.values()], strict=True)
        )


def find_best_step(objective, models):
    """Return the step that minimizes the predicted loss plus a quadratic penalty on the step."""

    def compute_cost(step):
        scores = reduce(dict.__or__, (model(step) for model in models))
        return objective.compute_loss(scores) / objective.loss_scale + step @ step / 2

    size = len(objective.fields)
    return minimize(compute_cost, np.zeros(size), method="L-BFGS-B", bounds=[(-1.5, 1.5)] * size).x


@click.command()
@click.argument("name", type=click.Choice(list(OBJECTIVES)))
@click.option("--rounds", default=12)
def main(name, rounds):
    """Tune the parameters of the objective NAME."""
    memoize_network()
    objective = OBJECTIVES[name]
    rng = np.random.default_rng(0)
    surfaces = [ResponseSurface(objective, dataset, rng) for dataset in objective.datasets]
    center = np.zeros(len(objective.fields))
    history = []
    for index in range(rounds + 1):
        if index == rounds:  # averaging the later iterates reduces the sampling noise
            center = np.mean(history[rounds // 2 :], axis=0)
        means = {surface: surface.compute_mean_scores(center) for surface in surfaces}
        scores = reduce(dict.__or__, means.values())
        loss = objective.compute_loss(scores)
        print(index, f"{loss:.5f}", *(f"{metric} {value:.4f}" for metric, value in scores.items()))
        print(make_parameters(objective, center), flush=True)
        if index < rounds:
            models = [surface.fit_model(center, means[surface]) for surface in surfaces]
            center = center + find_best_step(objective, models)
            history.append(center)


if __name__ == "__main__":
    main()
