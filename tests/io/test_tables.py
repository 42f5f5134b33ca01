"""CSV tables."""

from qemsp_cli.io.tables import encode_table, read_table
from tests.rasters import write_bytes


def test_encode_table_escapes_formulas_and_round_trips(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", "'d", 'é,"\n', "plain"]
    data = b"".join(encode_table(["image"], ([name] for name in names)))
    assert data.startswith(b"image\n'=1+1\n'+a\n'-b\n'@c\n")
    assert [name for (name,) in read_table(write_bytes(tmp_path / "a.csv", data), ["image"])] == names
