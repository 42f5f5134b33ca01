"""Pairing of an image with the ground truth of several annotators."""

from qemsp_cli.batch.pairing import AuxiliaryIndex


def test_auxiliary_index_finds_bsds300_annotator_directories(tmp_path):
    for name in ("color/1102/7", "color/1103/7", "color/1103/8", "gray/1104/7"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.seg").touch()
    sources = AuxiliaryIndex("truth", tmp_path / "color", ["test/7"], None).find_sources("test/7", "7.jpg")
    assert [source.require_path().parent.name for source in sources] == ["1102", "1103"]
    (ambiguous_source,) = AuxiliaryIndex("truth", tmp_path, ["7"], None).find_sources("7", "7.jpg")
    assert "pass its directory" in ambiguous_source.error
