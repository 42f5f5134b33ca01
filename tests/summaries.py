"""Helpers that run `qemsp evaluate` without the report's plots, which take most of its time."""

from pathlib import Path
from unittest import mock

import numpy as np
from matplotlib.figure import Figure

from qemsp_cli.reports import tables, writer
from tests.commands import run_qemsp
from tests.helpers import make_random_labels, read_csv_rows, save_image


def get_summary_rows(*arguments):
    """Run `evaluate`, and return the summary that it prints: a dict of scores for each run."""
    with mock.patch.object(tables, "format_output", wraps=tables.format_output) as spy:
        run_qemsp("evaluate", *arguments)
    return spy.call_args.args[0].rows


def write_report(*arguments, **options):
    """Run `evaluate -o report` with blank plots. Return the rows of summary.csv and the completed process."""
    with mock.patch.object(writer, "_plot_summary", return_value=Figure((0.1, 0.1))):
        result = run_qemsp("evaluate", *arguments, "-o", "report", **options)
    return read_csv_rows("report/summary.csv"), result


def save_external_runs(region_counts, image_count):
    """Save truth in masks/, and random label maps in each directory that `region_counts` has as a key."""
    for index in range(image_count):
        save_image(Path(f"masks/{index}.png"), make_random_labels(index, (24, 32), 3).astype(np.uint8))
        for seed, (directory, region_count) in enumerate(region_counts.items(), start=1):
            labels = make_random_labels(100 * seed + index, (24, 32), region_count)
            save_image(Path(f"{directory}/{index}.png"), labels.astype(np.uint8))
