"""Quality and time of the presets and peers on BSDS500 val at k=500, interleaved on one thread."""

from functools import partial
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

import qemsp_cli
from qemsp_cli.draw.plots import SCORE_TITLES, get_line_style
from tests.benchmarks import common
from tests.benchmarks.peers import PEERS

K = 500


def plot_scores_against_time(scores, seconds, path):
    """Write a figure of every method's ASA, BR and CO against its median time to `path`."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, column in zip(figure.subplots(1, 3), ("asa", "br", "co"), strict=True):
        for index, name in enumerate(scores):
            style = get_line_style(index) | {"linestyle": "", "markersize": 8}
            axes.semilogx(1000 * np.median(seconds[name]), scores[name][column], label=name, **style)
        axes.set(title=SCORE_TITLES[column], xlabel="Milliseconds per image")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(color="0.9")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=130)


def calibrate_peer(peer, images):
    """Return `peer` bound to the k from 400 to 1200 whose mean region count on `images` is nearest to K."""

    def count_regions(k):
        return np.mean([len(np.unique(peer(image, k))) for image in images])

    low = 400
    high = 1200
    while high - low > 8:
        middle = (low + high) // 2
        if count_regions(middle) < K:
            low = middle
        else:
            high = middle
    return partial(peer, k=min(low, high, key=lambda k: abs(count_regions(k) - K)))


@click.command()
@click.option("--plot", "plot_path", type=Path, help="Write a plot of quality against time to this file.")
def main(plot_path):
    examples = common.read_bsds_examples("val")
    images = [image for image, _ in examples]
    methods = {
        f"qemsp {preset}": partial(qemsp_cli.segment, k=K, preset=preset, threads=1)
        for preset in ("fast", "best", "learned", "paper")
    }
    methods |= {name: calibrate_peer(peer, images[::20]) for name, peer in PEERS.items()}
    # The speed baselines are uncalibrated, which costs them no more time than the calibrated k.
    baselines = {f"{name} at {K}": partial(PEERS[name], k=K) for name in ("fast-slic", "slic")}
    seconds = common.time_interleaved(methods | baselines, images[::2])
    scores = {name: common.compute_mean_scores(method, examples) for name, method in methods.items()}
    rows = []
    for name in methods:
        score_cells = [f"{scores[name][column]:.4f}" for column in ("br", "asa", "ue", "co")]
        speedups = [f"{common.compute_speedup(seconds, name, baseline):.2f}×" for baseline in baselines]
        milliseconds = common.format_milliseconds(seconds[name])
        rows.append([name, f"{scores[name]['k']:.0f}", *score_cells, milliseconds, *speedups])
    columns = ["Method", "k", "BR", "ASA", "UE", "CO", "ms", "Speed against fast-slic", "Against slic"]
    common.print_table(columns, rows)
    if plot_path:
        plot_scores_against_time(scores, seconds, plot_path)


if __name__ == "__main__":
    main()
