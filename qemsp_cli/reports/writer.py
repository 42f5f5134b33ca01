"""Writing the report directory. Heavy imports are lazy, because input discovery imports the file names."""

import hashlib
import io
from pathlib import Path
from typing import TYPE_CHECKING

from qemsp_cli.errors import UsageError
from qemsp_cli.io.atomic import create_scratch_directory, make_scratch_path, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qemsp_cli.reports.summary import Summary

REQUIRED_REPORT_FILES = frozenset({"per_image.csv", "summary.csv"})  # present in every report
_PLOT_FILES = {"curves.png", "curves.pdf", "precision_recall.png", "precision_recall.pdf"}
_VERSION_0_1_FILES = REQUIRED_REPORT_FILES | _PLOT_FILES
REPORT_FILES = _VERSION_0_1_FILES | {"intervals.csv", "comparisons.csv", "summary.md", "summary.tex"}
_CHECKSUM_FILE = ".report.sha256"  # in the format of sha256sum; version 0.1 wrote none


def check_report_directory(directory: Path) -> None:
    """Raise an error if `directory` is not writable, or a report would overwrite a user's file there."""
    _verify_existing_files(directory)
    with create_scratch_directory(make_scratch_path(directory)):
        pass


def write_report(directory: Path, summary: Summary) -> None:
    """Write the tables and plots of `summary` to `directory`, replacing an earlier report."""
    from qemsp_cli.reports.tables import encode_tables

    files = encode_tables(summary)
    if summary.image_count and (figure := _plot_summary(summary)):
        stem = "curves" if summary.metrics == "superpixel" else "precision_recall"
        files |= {f"{stem}.{suffix}": encode_figure(figure, suffix) for suffix in ("png", "pdf")}
    checksums = b"".join(_format_checksum(name, data) for name, data in files.items())
    with create_scratch_directory(scratch := make_scratch_path(directory)):
        # Recording old and new checksums first keeps an interrupted report replaceable.
        write_atomically(directory / _CHECKSUM_FILE, _verify_existing_files(directory) + checksums, scratch)
        for name in REPORT_FILES - files.keys():  # an earlier report's plot would not match the tables
            (directory / name).unlink(missing_ok=True)
        for name, data in files.items():
            write_atomically(directory / name, data, scratch)
        write_atomically(directory / _CHECKSUM_FILE, checksums, scratch)


def encode_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Return `figure` as a 300 dpi PNG, or as a PDF with the TrueType fonts that publishers require."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42, "figure.autolayout": False}):
        if engine := figure.get_layout_engine():  # otherwise each format repeats the layout, and draws twice
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format=file_format, dpi=300, metadata={"CreationDate": None})
    return buffer.getvalue()


def _plot_summary(summary: Summary) -> Figure | None:
    """Return superpixel scores against k (None without any), or else a precision-recall plot."""
    from qemsp_cli.draw.plots import SCORE_TITLES, Curve, plot_curves, plot_precision_recall
    from qemsp_cli.metrics.dataset import SALIENCY_BETA_SQUARED, BestF, average_curves, compute_f_measure
    from qemsp_cli.reports.summary import find_best_f

    sweeps = {summary.strip_common_directory(sweep): members for sweep, members in summary.sweeps.items()}
    if summary.metrics == "superpixel":
        points = {
            run: {
                name + suffix: value
                for name, estimate in run.intervals.items()
                for suffix, value in zip(("", "_low", "_high"), estimate[:3], strict=True)
            }
            for run in summary.runs
        }
        names = set().union(*points.values()) & SCORE_TITLES.keys()
        titles = {name: SCORE_TITLES[name] for name in summary.visible_columns if name in names}
        sweep_points = {sweep: [points[run] for run in members] for sweep, members in sweeps.items()}
        return plot_curves(sweep_points, titles=titles) if titles else None
    curves = []
    if summary.metrics == "boundary":
        for sweep, members in sweeps.items():
            best = find_best_f(members)
            label = f"{sweep}: F = {best.f:.3f}" + (f" at {best.setting:.1f}" if len(members) > 1 else "")
            precisions, recalls = ([run.means[name] for run in members] for name in ("precision", "recall"))
            curves.append(Curve(label, precisions, recalls, best))
        return plot_precision_recall(curves)
    for run in summary.runs:
        mae, precision, recall = average_curves(run.results)
        f = compute_f_measure(precision, recall, SALIENCY_BETA_SQUARED)
        best = BestF(f.max(), precision[f.argmax()], recall[f.argmax()], int(f.argmax()))
        label = f"{summary.strip_common_directory(run.info.label)}: F = {best.f:.3f}, MAE = {mae:.3f}"
        curves.append(Curve(label, list(precision), list(recall), best))
    return plot_precision_recall(curves, beta_squared=SALIENCY_BETA_SQUARED)


def _verify_existing_files(directory: Path) -> bytes:
    """Return the checksum lines of the report files in `directory`. Raise UsageError for a modified one."""
    files = {
        name: (directory / name).read_bytes() for name in sorted(REPORT_FILES) if (directory / name).exists()
    }
    checksum_path = directory / _CHECKSUM_FILE
    recorded = checksum_path.read_bytes() if checksum_path.exists() else b""
    header = files.get("summary.csv", b"").partition(b"\n")[0]
    is_version_0_1 = not recorded and header.startswith(b"run,") and b",images" in header
    checksums = {name: _format_checksum(name, data) for name, data in files.items()}
    for name, checksum in checksums.items():
        if files[name] and checksum not in recorded and not (is_version_0_1 and name in _VERSION_0_1_FILES):
            raise UsageError(
                f"{directory / name} is not from an earlier report, or was modified; "
                "move it, or choose another directory with -o"
            )
    return b"".join(checksums.values())


def _format_checksum(name: str, data: bytes) -> bytes:
    return f"{hashlib.sha256(data).hexdigest()}  {name}\n".encode()
