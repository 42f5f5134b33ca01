"""Requirements on the accuracy and shape of superpixels, on synthetic scenes and public datasets."""

import numpy as np
import pytest

import qemsp_cli
from tests import shapes
from tests.commands import run_qemsp
from tests.helpers import PRESETS, TUNED_PRESETS, assert_same_regions, make_photo

all_presets = pytest.mark.parametrize("preset", PRESETS)
tuned_presets = pytest.mark.parametrize("preset", TUNED_PRESETS)


@pytest.fixture(scope="module")
def patchwork_scores():
    """Return the mean scores on four textured scenes, by preset and score name."""
    scenes = [shapes.make_patchwork(seed) for seed in range(4)]
    scores = {}
    for preset in TUNED_PRESETS:
        rows = []
        for image, truth in scenes:
            labels = qemsp_cli.segment(image, 250, preset)
            rows.append(
                qemsp_cli.evaluate(labels, truth) | {"slivers": shapes.measure_sliver_fraction(labels)}
            )
        scores[preset] = {
            name: np.mean([row[name] for row in rows]) for name in ("asa", "br", "co", "slivers")
        }
    return scores


@pytest.mark.parametrize(
    ("preset", "min_scores", "max_sliver_fraction"),
    [
        ("fast", {"asa": 0.95, "br": 0.98, "co": 0.40}, 0.11),
        ("best", {"asa": 0.97, "br": 0.99, "co": 0.40}, 0.01),
    ],
)
def test_presets_meet_minimum_scores_on_textured_scenes(
    patchwork_scores, preset, min_scores, max_sliver_fraction
):
    """Require 95% of the pixels to be assignable correctly with `fast`, and 97% with `best`.

    The scenes have nearly as many patches as superpixels, which is the worst case for the slivers of `fast`.
    """
    for name, min_score in min_scores.items():
        assert patchwork_scores[preset][name] >= min_score, name
    assert patchwork_scores[preset]["slivers"] <= max_sliver_fraction


def test_best_has_lower_error_than_fast(patchwork_scores):
    assert 1 - patchwork_scores["best"]["asa"] < 0.9 * (1 - patchwork_scores["fast"]["asa"])


@all_presets
@pytest.mark.parametrize(("shape", "k"), [((120, 160), 48), ((321, 481), 500), ((200, 200), 37)])
def test_constant_image_gives_compact_superpixels_of_similar_area(preset, shape, k):
    labels = qemsp_cli.segment(np.full(shape, 90, np.uint8), k, preset)
    areas = shapes.measure_areas(labels)
    assert qemsp_cli.evaluate(labels)["co"] > 0.57  # a disk has π² / 16 = 0.617, and a square 0.785
    assert areas.std() < 0.3 * areas.mean()


@all_presets
def test_compactness_increases_compactness_score(preset):
    image = make_photo(0, (120, 160))
    baseline = qemsp_cli.evaluate(qemsp_cli.segment(image, 60, preset, compactness=1))["co"]
    assert qemsp_cli.evaluate(qemsp_cli.segment(image, 60, preset, compactness=16))["co"] > baseline + 0.02


@tuned_presets
@pytest.mark.parametrize(
    "image",
    [
        shapes.make_gradient(),
        shapes.make_gradient(60, ((40, 80, 200), (250, 200, 120))),
        shapes.make_clouds(20),
    ],
    ids=["gray gradient", "color gradient", "clouds"],
)
def test_smooth_images_give_low_elongation(preset, image):
    default_elongation = shapes.measure_elongation(qemsp_cli.segment(image, 500, preset))
    assert default_elongation <= 2
    compact_elongation = shapes.measure_elongation(qemsp_cli.segment(image, 500, preset, compactness=16))
    assert compact_elongation <= max(0.92 * default_elongation, 1.3)


@pytest.mark.parametrize(("preset", "max_fraction"), [("fast", 0.16), ("best", 0.12)])
def test_clouds_give_few_axis_aligned_boundaries(preset, max_fraction):
    labels = qemsp_cli.segment(shapes.make_clouds(20), 500, preset)
    assert shapes.measure_staircase_fraction(labels) < max_fraction


@tuned_presets
def test_strong_edge_gives_single_boundary(preset):
    image, mask = shapes.make_silhouettes(20)
    assert shapes.measure_outline_ratio(qemsp_cli.segment(image, 500, preset), mask) < 1.35


@tuned_presets
def test_constant_quadrants_are_recovered_exactly_at_any_size(preset):
    for side in range(30, 257):
        image, truth = shapes.make_quadrants(side, seed=side)
        assert_same_regions(qemsp_cli.segment(image, 4, preset), truth)


@all_presets
def test_thin_diagonal_line_is_preserved(preset):
    y, x = np.indices((240, 320))
    line = np.abs(y - 60 - 0.37 * x) < 1.2
    image = np.random.default_rng(0).normal(np.where(line, 40, 190), 3).astype(np.uint8)
    assert shapes.measure_snapped_recall(qemsp_cli.segment(image, 250, preset), line) > 0.9


@tuned_presets
def test_thin_poles_are_preserved(preset):
    image, poles = shapes.make_poles(20)
    assert shapes.measure_snapped_recall(qemsp_cli.segment(image, 500, preset), poles) >= 0.9


@tuned_presets
@pytest.mark.parametrize("is_vertical", [True, False])
def test_faint_straight_edge_is_followed(preset, is_vertical):
    scenes = [shapes.make_faint_edge(position, is_vertical) for position in range(130, 142)]
    counts = [
        shapes.count_misassigned_pixels(qemsp_cli.segment(image, 200, preset), mask) for image, mask in scenes
    ]
    assert sum(counts) <= 120


@tuned_presets
@pytest.mark.parametrize(("k", "min_recall"), [(400, 0.85), (200, 0.8)])
def test_lines_of_two_pixels_are_preserved_in_any_direction(preset, k, min_recall):
    scenes = shapes.make_wire_scenes([shapes.make_patchwork(seed)[0] for seed in range(3)])
    recalls = [
        shapes.measure_snapped_recall(qemsp_cli.segment(image, k, preset), mask) for image, mask in scenes
    ]
    assert np.mean(recalls) >= min_recall


@tuned_presets
@pytest.mark.parametrize("k", [100, 250])
def test_boundaries_do_not_follow_a_grid(preset, k):
    label_maps = [qemsp_cli.segment(shapes.make_patchwork(seed)[0], k, preset) for seed in range(4)]
    assert np.mean([shapes.measure_grid_densities(labels) for labels in label_maps], axis=0).max() <= 1.25


def test_grid_densities_detect_a_grid():
    y, x = np.indices((96, 128)) // 8
    assert shapes.measure_grid_densities(16 * y + x).max() == pytest.approx(8, rel=0.1)


def test_recall_and_compactness_have_no_drop_as_k_increases():
    scenes = [shapes.make_patchwork(seed) for seed in range(6)]
    scores = []
    for k in range(100, 501, 25):
        rows = [qemsp_cli.evaluate(qemsp_cli.segment(image, k), truth) for image, truth in scenes]
        scores.append([np.mean([row[name] for row in rows]) for name in ("br", "co")])
    recall, compactness = np.transpose(scores)
    assert np.diff(recall).min() >= -0.005  # six scenes are noisier than a data set
    assert (compactness[1:] / compactness[:-1]).min() >= 0.98


@all_presets
@pytest.mark.parametrize("seed", [20, 21])
def test_low_contrast_lesion_is_found_beside_bright_skull(preset, seed):
    image, lesion = shapes.make_phantom(seed)
    assert shapes.measure_snapped_iou(qemsp_cli.segment(image, 150, preset), lesion) >= 0.9


@pytest.mark.parametrize(
    ("options", "score_ranges"),
    [
        ("--preset fast", {"br": (0.945, 1), "asa": (0.9675, 1), "co": (0.31, 1)}),
        ("--preset best", {"br": (0.955, 1), "asa": (0.970, 1), "co": (0.32, 1)}),
        ("--preset learned", {"br": (0.950, 1), "asa": (0.974, 1), "co": (0.36, 1)}),
        ("--preset paper", {"br": (0.922, 0.942), "asa": (0.9634, 0.9654), "co": (0.286, 0.326)}),
        ("--preset paper --iterations 0", {"co": (0.18, 0.20)}),
    ],
)
def test_presets_reach_documented_scores_on_bsds500(
    data_directory, tmp_path, run_evaluate, options, score_ranges
):
    """Require the README's ASA to three decimals. `paper` is a reproduction, so it has upper bounds too."""
    run_qemsp("segment", data_directory / "bsds500/images/val", "-o", tmp_path / "out", *options.split())
    (row,) = run_evaluate(tmp_path / "out", "--truth", data_directory / "bsds500/groundTruth/val")
    assert (float(row["k"]), float(row["disconnected"]), row["images"]) == (500, 0, "100")
    for name, (min_score, max_score) in score_ranges.items():
        assert min_score <= float(row[name]) <= max_score, name


@all_presets
def test_depth_improves_scores_on_nyu(data_directory, tmp_path, run_evaluate, preset):
    dataset = data_directory / "nyuv2"
    command = ("segment", dataset / "images", "--preset", preset)
    run_qemsp(*command, "-o", tmp_path / "rgb")
    run_qemsp(*command, "-o", tmp_path / "rgbd", "--depth", dataset / "depth")
    truth_options = ("--truth", dataset / "labels", "--ignore-truth", 0)
    rgb, rgbd = run_evaluate(tmp_path / "rgb", tmp_path / "rgbd", *truth_options)
    assert float(rgbd["asa"]) >= float(rgb["asa"]) + 0.002
    assert float(rgbd["br"]) >= float(rgb["br"])
