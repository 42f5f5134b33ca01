"""The tables and figures of the Makefile's experiments that no single qemsp command produces."""

from functools import partial
from inspect import signature
from pathlib import Path

import click
import imageio.v3 as iio
import numpy as np

import qemsp_cli
from qemsp_cli.batch.discovery import find_images
from qemsp_cli.core.image import as_image
from qemsp_cli.draw.plots import SCORE_TITLES, Curve, plot_curves, plot_precision_recall
from qemsp_cli.io.labels import read_truth
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.methods.qem.parameters.presets import SMOOTH
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.metrics.dataset import find_best_f
from qemsp_cli.reports.writer import encode_figure
from qemsp_cli.runs.manifest import read_metadata, read_rows
from qemsp_cli.settings import Qem
from tests.benchmarks import common
from tests.benchmarks.peers import PEERS
from tests.helpers import PRESETS, read_csv_rows

DEFAULT_CLUSTER_K = 250

main = click.Group()


def parse_cutoff(run_path):
    """Return the cutoff in a run's path, such as 9.2 for clusters/d9.2/labels."""
    return float(next(part[1:] for part in reversed(Path(run_path).parts) if part.startswith("d")))


def build_curve(name, rows):
    """Return the precision-recall curve of report `rows`, one per cutoff."""
    precision = [float(row["precision"]) for row in rows]
    recall = [float(row["recall"]) for row in rows]
    best = find_best_f([parse_cutoff(row["run"]) for row in rows], precision, recall)
    return Curve(f"{name}: F = {best.f:.3f} at {best.setting:.1f}", precision, recall, best)


def segment_for_clustering(image):
    """Return the superpixels that `cluster` computes by default."""
    [(_, labels)] = generate_superpixels(
        as_image(image), [DEFAULT_CLUSTER_K], Qem(), threads=1, parameters=SMOOTH
    )
    return labels


def load_method(run_directory):
    """Return the segmentation function with a run's settings, or the default of `cluster` without a run."""
    metadata = read_metadata(run_directory)
    if metadata is None:
        return segment_for_clustering
    settings = metadata["settings"]
    method = getattr(qemsp_cli, "segment" if settings["method"] == "qem" else settings["method"])
    return partial(
        method, **{name: settings[name] for name in settings.keys() & signature(method).parameters}
    )


def write_hanbury_table(directory, curves, image_paths):
    """Write table.md: the best F-measure, region count and time of every configuration in `curves`."""
    methods = {name: load_method(directory / name / "superpixels") for name in curves}
    seconds = common.time_interleaved(
        methods, [iio.imread(path) for path in image_paths[:20]], repeat_count=1
    )
    rows = []
    for name, curve in curves.items():
        counts = [int(row.k) for row in read_rows(directory / name / "superpixels")] or [DEFAULT_CLUSTER_K]
        validation_curve = build_curve(name, read_csv_rows(directory / name / "val/summary.csv"))
        rows.append(
            [
                name,
                *(f"{score:.3f}" for score in curve.best[:3]),
                f"{curve.best.setting:.1f}",
                f"{validation_curve.best.f:.3f}",
                f"{np.mean(counts):.0f} ({min(counts)} to {max(counts)})",
                common.format_milliseconds(seconds[name], 0),
            ]
        )
    columns = ["Superpixels", "Best F", "Precision", "Recall", "At cutoff", "Best F on val", "Regions", "ms"]
    (directory / "table.md").write_text(common.format_table(columns, rows), encoding="utf-8")


def render_clustering_sheet(directory, image_name, image):
    """Return a contact sheet of one image's clusterings for three configurations and four cutoffs."""
    panels = []
    captions = []
    for name in ("v1000-f3", "meanshift", "qem"):
        for cutoff in (9.2, 18.4, 27.6, 36.8):
            run_directory = directory / name / f"clusters/d{cutoff}"
            row = next(row for row in read_rows(run_directory) if row.image == image_name)
            classes = iio.imread(run_directory / f"clusters/{image_name}.png")
            panels.append(qemsp_cli.render(classes, image, "mean"))
            captions.append(f"{name}, cutoff {cutoff}\n{row.clusters} classes, {row.k} segments")
    return qemsp_cli.sheet(panels, captions)


@main.command("hanbury")
@click.argument("directory", type=Path)
@click.argument("configurations", nargs=-1)
@click.option(
    "--image", "image_name", default="", help="For Figs. 2 and 4, such as val/101085. Default: the first."
)
def write_hanbury_results(directory, configurations, image_name):
    """Write Hanbury's table and Figs. 2 to 4."""
    image_paths = {
        row.image: row.source for row in read_rows(directory / configurations[0] / "clusters/d4.6")
    }
    image_name = image_name or min(image_paths)
    dataset_curves = {}
    image_curves = []
    for name in configurations:
        dataset_curves[name] = build_curve(name, read_csv_rows(directory / name / "all/summary.csv"))
        rows = read_csv_rows(directory / name / "all/per_image.csv")
        image_curves.append(build_curve(name, [row for row in rows if row["image"] == image_name]))
    sheet = render_clustering_sheet(directory, image_name, iio.imread(image_paths[image_name]))
    iio.imwrite(directory / "fig2.png", sheet)
    figure = plot_precision_recall(
        list(dataset_curves.values()), f"{len(image_paths)} images, cutoffs 4.6 to 41.4"
    )
    (directory / "fig3.png").write_bytes(encode_figure(figure))
    (directory / "fig4.png").write_bytes(encode_figure(plot_precision_recall(image_curves, image_name)))
    write_hanbury_table(directory, dataset_curves, list(image_paths.values()))  # last: it is make's target


@main.command("passes")
@click.argument("summary_path", type=Path)
@click.argument("output_path", type=Path)
def plot_swap_passes(summary_path, output_path):
    """Write Dong's Fig. 3, from runs that are named by their number of swap passes."""
    titles = {name: SCORE_TITLES[name] for name in ("br", "asa", "co")}
    points = [
        {"passes": int(Path(row["run"]).name)} | {name: float(row[name]) for name in titles}
        for row in read_csv_rows(summary_path)
    ]
    figure = plot_curves({"paper": points}, "k = 500", titles, ("passes", "Maximum swap passes"))
    output_path.write_bytes(encode_figure(figure))


@main.command("times")
@click.argument("images", type=click.Path(exists=True))
@click.argument("output_directory", type=Path)
def plot_times(images, output_directory):
    """Write Dong's Fig. 7: time against the superpixel count, and against the image scale."""
    sample = [iio.imread(path) for path in list(find_images([images], output_directory).values())[:5]]
    methods = {f"qemsp {preset}": partial(qemsp_cli.segment, preset=preset, threads=1) for preset in PRESETS}
    methods |= PEERS
    plots = [
        ("k", "Requested superpixels", [(k, 1) for k in (100, 200, 500, 1000, 2500)]),
        ("scale", "Scale of each side, at k = 500", [(500, scale) for scale in (0.5, 1, 2, 3)]),
    ]
    for variable, axis_title, cases in plots:
        points = {name: [] for name in methods}
        for k, scale in cases:
            functions = {name: partial(method, k=k) for name, method in methods.items()}
            scaled_images = [common.resize_image(image, scale) for image in sample]
            for name, seconds in common.time_interleaved(functions, scaled_images, repeat_count=1).items():
                points[name].append({"k": k, "scale": scale, "ms": 1000 * np.median(seconds)})
        figure = plot_curves(points, "One thread", {"ms": "Milliseconds per image"}, (variable, axis_title))
        figure.set_figheight(5)
        figure.axes[0].set_yscale("log")
        (output_directory / f"fig7-{variable}.png").write_bytes(encode_figure(figure))


@main.command("sheets")
@click.argument("images", type=click.Path(exists=True))
@click.argument("truth_directory", type=Path)
@click.argument("output_directory", type=Path)
@click.option("--count", default=8, help="Number of images.")
def write_comparison_sheets(images, truth_directory, output_directory, count):
    """Write Dong's Figs. 5 and 8 to 10: every peer next to the presets, at the peer's actual region count."""
    output_directory.mkdir(parents=True, exist_ok=True)
    caption_template = "{0}, k = {k}\nBR {br:.3f}   UE {ue:.3f}   ASA {asa:.3f}"
    for name, path in list(find_images([images], output_directory).items())[:count]:
        image = iio.imread(path)
        truths = [annotation.ids for annotation in read_truth(truth_directory / f"{name}.mat", ReadOptions())]
        zoom = (image.shape[1] // 2 - 60, image.shape[0] // 2 - 40, 120, 80)
        for peer_name, peer in PEERS.items():
            label_maps = {peer_name: peer(image, 500)}
            k = len(np.unique(label_maps[peer_name]))
            label_maps |= {f"qemsp {preset}": qemsp_cli.segment(image, k, preset) for preset in PRESETS}
            panels = [qemsp_cli.render(labels, image) for labels in label_maps.values()]
            captions = [
                caption_template.format(title, **qemsp_cli.evaluate(labels, truths))
                for title, labels in label_maps.items()
            ]
            iio.imwrite(output_directory / f"{name}-{peer_name}.png", qemsp_cli.sheet(panels, captions, zoom))


@main.command("saliency")
@click.argument("dataset_directory", type=Path)
@click.argument("directory", type=Path)
@click.argument("run_names", nargs=-1)
@click.option("--count", default=12, help="Number of images.")
def write_saliency_sheets(dataset_directory, directory, run_names, count):
    """Write Dong's Fig. 14: every image with its mask and the saliency map of every run."""
    (directory / "fig14").mkdir(exist_ok=True)
    for row in list(read_rows(directory / run_names[0]))[:count]:
        mask = iio.imread(dataset_directory / f"masks/{row.image}.png", mode="RGB")
        panels = [iio.imread(row.source, mode="RGB"), mask]
        captions = ["Image", "Mask"]
        for name in run_names:
            saliency = iio.imread(directory / name / row.file, mode="RGB")
            error = qemsp_cli.evaluate_saliency(saliency[..., 0], mask[..., 0])["mae"]
            panels.append(saliency)
            captions.append(f"{name}, MAE {error:.3f}")
        iio.imwrite(directory / f"fig14/{Path(row.image).name}.png", qemsp_cli.sheet(panels, captions))


if __name__ == "__main__":
    main()
