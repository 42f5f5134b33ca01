"""Run labels with special characters stay literal text in every table format."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.summaries import write_report

pytestmark = pytest.mark.usefixtures("working_directory")
MARKUP_LABEL = "[a]_b & 100% $x^2$ {#~} \\input|<i>--`"
UNICODE_LABEL = "*é ő ű β Λ 日本 ð " + "long " * 30


@pytest.fixture
def terminal_table(working_directory):
    """The standard output of an `evaluate` command that also writes report/."""
    run_qemsp("segment", "photos", "-o", "out", "-k", 20)
    _, result = write_report("out", "truth", "--truth", "truth", "--names", f"{MARKUP_LABEL},{UNICODE_LABEL}")
    return result.stdout


def test_terminal_table_fits_100_columns(terminal_table):
    assert max(map(len, terminal_table.splitlines())) <= 100
    assert terminal_table.count("tolerance") == 1
    assert MARKUP_LABEL in terminal_table


@pytest.mark.usefixtures("terminal_table")
def test_markdown_table_escapes_markup():
    row = Path("report/summary.md").read_text(encoding="utf-8").splitlines()[3]
    assert " ".join(row.split()).startswith(r"| \[a\]\_b \& 100% \$x^2\$ {#\~} \\input\|\<i\>--\` | 20 |")


@pytest.mark.usefixtures("terminal_table")
def test_latex_table_escapes_markup_and_missing_glyphs():
    latex = Path("report/summary.tex").read_text(encoding="utf-8")
    assert r"{[a]\_b \& 100\% \$x" in latex
    assert r"{\textbackslash}input\textbar{}\ensuremath{<}i\ensuremath{>}-{}-{}\textasciigrave{}}" in latex
    assert r"{*\'{e} \H{o} \H{u} \ensuremath{\beta} \ensuremath{\Lambda} [U+65E5][U+672C] [U+00F0]" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("terminal_table")
def test_latex_table_compiles():
    source = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{report/summary}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", source], check=True, stdin=subprocess.DEVNULL)
