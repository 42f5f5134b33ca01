"""A summary as terminal, CSV, JSON, Markdown and LaTeX tables. Run labels are escaped in every format."""

import json
import operator
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from qemsp_cli.io.tables import encode_table
from qemsp_cli.metrics.dataset import CONFIDENCE_LEVEL
from qemsp_cli.notices import escape_unprintable
from qemsp_cli.reports.comparison import RunScores
from qemsp_cli.reports.summary import METHOD_COLUMNS, Summary

_LINE_WIDTH = 100
_MAX_COLUMNS_WITH_INLINE_MARGINS = 4  # k and three scores fill a column of a two-column paper
_INTERPOLATION_NOTE = "Interpolated along the sweep."
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")
# pylatexenc has commands for many more characters, but pdfLaTeX's default fonts lack their glyphs.
_LATEX_SYMBOLS = "±ßæÆœŒøØłŁµ°×–—αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_LATEX_OVERRIDES = {"|": r"\textbar{}", "`": r"\textasciigrave{}", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
_COMBINING_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LATEX_ACCENTS = dict(zip(_COMBINING_ACCENTS, "`'^~=u.\"rHvc", strict=True))


class _Cell(NamedTuple):
    score: str
    margin: str  # half the width of the confidence interval; empty if the score does not vary
    is_best: bool


type _Block = list[tuple[RunScores, tuple[_Cell, ...]]]  # the rows between two horizontal rules


def format_output(summary: Summary, output_format: str, is_per_image: bool) -> str:
    """Return the rows of summary.csv or per_image.csv with the visible scores, as a table, CSV or JSON."""
    rows = list(summary.iterate_image_rows()) if is_per_image else summary.rows
    keys = ["run", "image"] if is_per_image else ["run"]
    if output_format == "table":
        return f"{_format_terminal_table(summary, rows, keys)}\n"
    columns = summary.image_columns if is_per_image else list(rows[0])
    columns[len(keys) : len(keys) + len(summary.columns)] = summary.visible_columns
    cells = ([row[name] for name in columns] for row in rows)
    if output_format == "csv":
        return b"".join(encode_table(columns, cells, float_format="")).decode(errors="surrogateescape")
    records = [dict(zip(columns, row, strict=True)) for row in cells]
    return f"{json.dumps(records, indent=2, allow_nan=False)}\n"


def _format_terminal_table(summary: Summary, rows: Sequence[dict[str, Any]], keys: Sequence[str]) -> str:
    """Return `rows` and the caption as plain text. A row's `keys` get separate lines if they do not fit."""
    short_names = {name: column.short_name for name, column in summary.columns.items() if column.short_name}
    names = _select_nonempty_columns(rows, [*summary.visible_columns, "best_f", "best_cutoff"])
    cells = [[short_names.get(name, name) for name in names]]
    cells += [[_format_score(name, row[name]) for name in names] for row in rows]
    table = tabulate(cells, tablefmt="plain", stralign="right", disable_numparse=True)
    score_lines = [f"  {line}" for line in table.splitlines()] if names else [""] * len(cells)
    labels = [" ".join(keys), *(escape_unprintable(" ".join(row[key] for key in keys)) for row in rows)]
    max_label_width = max(_LINE_WIDTH - len(score_lines[0]), len(labels[0]))
    label_width = max(len(label) for label in labels if len(label) <= max_label_width)
    lines = []
    for label, scores in zip(labels, score_lines, strict=True):
        if len(label) > label_width:
            lines += textwrap.wrap(label, _LINE_WIDTH)
            label = ""
        lines.append(label.ljust(label_width) + scores)
    return "\n".join([*lines, "", *textwrap.wrap(summary.caption, _LINE_WIDTH)])


def encode_tables(summary: Summary) -> dict[str, bytes]:
    """Return the report's tables by file name. Without any scored image, there are only CSV tables."""
    interval_columns = ("run", "metric", "mean", "low", "high", "images")
    comparison_columns = ("run", "baseline", "metric", "difference", "low", "high", "p", "images")
    csv_tables = {
        "summary.csv": encode_table(list(summary.rows[0]), map(dict.values, summary.rows)),
        "per_image.csv": encode_table(summary.image_columns, map(dict.values, summary.iterate_image_rows())),
        "intervals.csv": encode_table(interval_columns + METHOD_COLUMNS, summary.iterate_intervals()),
        "comparisons.csv": encode_table(comparison_columns + METHOD_COLUMNS, summary.iterate_comparisons()),
    }
    files = {name: b"".join(chunks) for name, chunks in csv_tables.items()}
    if summary.image_count:
        names = _select_nonempty_columns(summary.rows, summary.visible_columns)
        headers = [summary.columns[name].symbol + summary.columns[name].arrow for name in names]
        blocks = _create_blocks(summary, names)
        caption = f"{summary.caption.capitalize()}."
        if summary.image_count > 1:
            caption += f" ± is half of a {CONFIDENCE_LEVEL:.0%} interval over the images."
        files["summary.md"] = _format_markdown_table(headers, blocks, caption).encode()
        files["summary.tex"] = _format_latex_table(summary, headers, blocks, caption).encode()
    return files


def _select_nonempty_columns(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(row.get(name) is not None for row in rows)]


def _format_score(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name in ("k", "disconnected", "best_cutoff"):
        return f"{value:.1f}".removesuffix(".0") if value >= 1 or not value else f"{value:.2g}"
    return f"{value:.4f}" if abs(value) < 10 else f"{value:.1f}"


def _create_blocks(summary: Summary, names: Sequence[str]) -> list[_Block]:
    """Return a block per group of comparable runs. Consecutive runs without a match share a block."""
    blocks: list[_Block] = []
    for is_unmatched, groups in groupby(summary.groups, lambda group: len(group) == 1):
        for index, group in enumerate(groups):
            if index == 0 or not is_unmatched:
                blocks.append([])
            columns = (_create_column(group, name, summary.columns[name].direction) for name in names)
            blocks[-1] += zip(group, zip(*columns, strict=True), strict=True)
    return blocks


def _create_column(group: Sequence[RunScores], name: str, direction: int) -> list[_Cell]:
    """Return the cells of score `name`. Runs that tie as printed are all best, unless every run ties."""
    estimates = [run.intervals.get(name) for run in group]
    scores = [_format_score(name, estimate.value if estimate else None) for estimate in estimates]
    ranking = sorted(set(scores) - {"-"}, key=lambda score: direction * float(score))
    best_score = ranking[-1] if direction and len(ranking) > 1 else None
    cells = []
    for estimate, score in zip(estimates, scores, strict=True):
        margin = estimate.high - estimate.value if direction and estimate and estimate.high is not None else 0
        decimals = len(score.partition(".")[2])
        if round(margin, decimals) == 0:
            decimals += 1
        cells.append(_Cell(score, f"{margin:.{decimals}f}" if margin > 1e-9 else "", score == best_score))
    return cells


def _has_interpolation(blocks: Sequence[_Block]) -> bool:
    return any(run.endpoints for block in blocks for run, _ in block)


def _format_markdown_table(headers: Sequence[str], blocks: Sequence[_Block], caption: str) -> str:
    rows = []
    for run, cells in (row for block in blocks for row in block):
        rows.append([_MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_unprintable(run.info.label))])
        for cell in cells:
            score = f"**{cell.score}**" if cell.is_best else cell.score
            rows[-1].append(f"{score} ± {cell.margin}" if cell.margin else score)
    table = tabulate(
        rows, ["Run", *headers], "pipe", stralign="right", colalign=["left"], disable_numparse=True
    )
    note = f" @: {_INTERPOLATION_NOTE}" if _has_interpolation(blocks) else ""
    return f"{table}\n\n{caption}{note}\n"


def _format_latex_table(
    summary: Summary, headers: Sequence[str], blocks: Sequence[_Block], caption: str
) -> str:
    """Return a `tabular`. With many columns, each margin is below its score, so that it fits a page."""
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *textwrap.wrap(_escape_latex(caption), _LINE_WIDTH, initial_indent="% ", subsequent_indent="% "),
        r"{\footnotesize\setlength{\tabcolsep}{2pt}%",
        rf"\begin{{tabular}}{{@{{}}l{'r' * len(headers)}@{{}}}}",
        r"\toprule",
        " & ".join(["Method", *(_escape_latex(header).replace(" ", r"\,") for header in headers)]) + r" \\",
    ]
    for block in blocks:
        lines.append(r"\midrule")
        for run, cells in block:
            label = run.info.sweep if "k" in summary.columns else run.info.label
            label = _escape_latex(summary.strip_common_directory(label))
            # Without braces, a label's leading [ or * would be an option of the preceding line break.
            label = f"{{{label}}}" + (r"$^\dagger$" if run.endpoints else "")
            scores = [rf"\textbf{{{cell.score}}}" if cell.is_best else cell.score for cell in cells]
            margins = [rf"{{\scriptsize$\pm${cell.margin}}}" if cell.margin else "" for cell in cells]
            if len(headers) <= _MAX_COLUMNS_WITH_INLINE_MARGINS or not any(margins):
                lines.append(" & ".join([label, *map(operator.add, scores, margins, strict=True)]) + r" \\")
            else:
                lines.append(" & ".join([label, *scores]) + r" \\[-2pt]")
                lines.append(" & ".join(["", *margins]) + r" \\[1pt]")
    lines.append(r"\bottomrule")
    if _has_interpolation(blocks):
        lines.append(rf"\multicolumn{{{len(headers) + 1}}}{{@{{}}l}}{{$^\dagger${_INTERPOLATION_NOTE}}}")
    return "\n".join([*lines, r"\end{tabular}}", ""])


def _escape_latex(text: str) -> str:
    """Return `text` as LaTeX. A character without a glyph would stop pdfLaTeX, so it becomes [U+XXXX]."""
    parts = []
    for character in unicodedata.normalize("NFC", escape_unprintable(text)):
        letter, *accents = list(unicodedata.normalize("NFD", character))
        if character.isascii() or character in _LATEX_SYMBOLS or character in _LATEX_OVERRIDES:
            parts.append(_LATEX_OVERRIDES.get(character) or unicode_to_latex(character))
        elif letter.isascii() and letter.isalpha() and (accent := _LATEX_ACCENTS.get("".join(accents))):
            parts.append(f"\\{accent}{{{letter}}}")
        else:
            parts.append(f"[U+{ord(character):04X}]")
    return "".join(parts).replace("-", "-{}")  # prevents the ligatures -- and ---
