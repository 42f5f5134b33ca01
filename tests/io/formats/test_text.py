"""Label maps in text files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.text import parse_table
from qemsp_cli.io.options import ReadOptions
from tests.rasters import read_labels, write_bytes

READ_OPTIONS = ReadOptions(10**6)
IDS = np.array([[1, 1, 20], [-3, 0, 20]])
SEG_DATA = b"format ascii cr\nwidth 3\nheight 2\ndata\n0 0 0 1\n1 0 2 2\n2 1 0 2\n"
MUTATED_SEG_DATA = st.builds(
    lambda offset, deleted_count, inserted: SEG_DATA[:offset] + inserted + SEG_DATA[offset + deleted_count :],
    st.integers(0, 70),
    st.integers(0, 3),
    st.binary(max_size=3),
)


@pytest.mark.parametrize(
    "text",
    [
        "1,1,20\n-3,0,20",
        "1;1;20;\r\n-3;0;20;\r\n\r\n\r\n",
        "\ufeff1\t1\t20\n-3\t0\t20\n",
        "  1   1  20\r -3   0  20\r",
        "1.0, 1.0, 2.0e+01\n-3.0, 0.0, 20.0\n",
        '"1","1","20"\n"-3","0","20"\n,,\n',
        "1,0;1,0;20,0\n-3,0;0,0;20,0\n",
    ],
)
def test_read_labels_accepts_common_text_dialects(tmp_path, text):
    assert np.array_equal(read_labels(write_bytes(tmp_path / "a.CSV", text.encode()), READ_OPTIONS), IDS)


@pytest.mark.parametrize(
    ("name", "data", "expected_message"),
    [
        ("a.csv", b"1,2,3\n4,5\n", "line 2 has 2 values"),
        ("a.csv", b"x,y\n1,2\n", "line 1 has 'x'"),
        ("a.csv", b"#N/A,2\n1,2\n", "line 1 has '#N/A'"),
        ("a.csv", b"1,2.5\n", "expected an integer"),
        ("a.csv", b"999;1.000\n", "thousands"),
        ("a.csv", "1,2".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"", "no labels"),
        ("a.seg", SEG_DATA[:-8], "truncated"),
        ("a.seg", SEG_DATA.replace(b"width 3", b"width 999999999"), "over the limit"),
        ("a.mat", b"junk" * 99, "damaged"),
    ],
)
def test_read_labels_reports_the_cause_of_a_malformed_file(tmp_path, name, data, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labels(write_bytes(tmp_path / name, data), READ_OPTIONS)


@settings(max_examples=400)
@pytest.mark.parametrize("suffix", [".csv", ".seg"])
@given(data=st.binary() | MUTATED_SEG_DATA | st.text('0123456789,;.\t\r\n -e"', max_size=30).map(str.encode))
def test_read_labels_returns_ids_or_a_single_line_error_for_any_bytes(tmp_path, suffix, data):
    try:
        ids = read_labels(write_bytes(tmp_path / f"a{suffix}", data), READ_OPTIONS)
    except InputError as error:
        assert len(str(error).splitlines()) == 1
        assert "damaged" not in str(error)
    else:
        assert ids.ndim == 2
        assert ids.size
        assert ids.dtype == np.int64


@pytest.mark.parametrize("cell", ["1,200", "1,000"])
def test_quoted_thousands_are_not_split_into_two_ids(cell):
    with pytest.raises(InputError, match=cell):
        parse_table(f'1,"{cell}"\n2,"{cell}"\n'.encode(), 100)
