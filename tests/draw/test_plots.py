"""Score plots."""

import pytest
from matplotlib import rc_context
from matplotlib.text import Text

from qemsp_cli.draw.plots import plot_curves
from qemsp_cli.reports.writer import encode_figure


def test_legend_shows_run_names_literally():
    names = ["$\\oops{$", "_hidden"]
    figure = plot_curves({name: [{"k": 5, "br": 0.5}] for name in names}, "subtitle")
    assert encode_figure(figure).startswith(b"\x89PNG")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names


def test_layout_ignores_automatic_layout_setting():
    def encode_plot():
        return encode_figure(plot_curves({"A": [{"k": 5, "br": 0.5}]}))

    expected = encode_plot()
    with rc_context({"figure.autolayout": True}):
        assert encode_plot() == expected


@pytest.mark.parametrize(("names", "expected_width"), [(["br"], 3.25), (["br", "ue", "asa"], 6.75)])
def test_curves_have_confidence_bands_and_are_legible_at_printed_size(names, expected_width):
    scores = {
        name + suffix: value for name in names for suffix, value in (("", 0.5), ("_low", 0.4), ("_high", 0.7))
    }
    figure = plot_curves(
        {"A": [scores | {"k": 100}, scores | {"k": 400}], "long name " * 20: [scores | {"k": 200}]}
    )
    pdf = encode_figure(figure, "pdf")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert figure.get_figwidth() == expected_width
    assert figure.get_tightbbox().x1 <= expected_width
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 8
    band, error_bar = figure.axes[0].collections
    for collection in (band, error_bar):
        assert set(collection.get_paths()[0].vertices[:, 1]) == {0.4, 0.7}
