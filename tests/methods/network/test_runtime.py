"""Telemetry, tiling and weights of the ONNX Runtime wrapper."""

import os
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

from qemsp_cli.methods.network import runtime
from tests.helpers import make_blobs, make_photo, save_image

ONNXRUNTIME_STUB = """
import os
print("at import:", os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)

def disable_telemetry_events():
    print("events disabled", flush=True)

def SessionOptions():
    os._exit(0)
"""
ENTRY_POINTS = {
    "command": ["-m", "qemsp_cli", "segment", "a.png", "-o", "out", "--preset", "learned"],
    "library": ["-c", "import numpy, qemsp_cli; qemsp_cli.segment(numpy.eye(32), 4, 'learned')"],
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("user_environment", "expected_output"),
    [({}, "at import: 1\nevents disabled\n"), ({"ORT_DISABLE_TELEMETRY": "0"}, "at import: 0\n")],
)
def test_telemetry_is_disabled_unless_the_user_enables_it(
    tmp_path, entry_point, user_environment, expected_output
):
    (tmp_path / "onnxruntime.py").write_text(ONNXRUNTIME_STUB)
    save_image(tmp_path / "a.png", make_photo())
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output(
        [sys.executable, *ENTRY_POINTS[entry_point]],
        cwd=tmp_path,
        env=environment | user_environment,
        text=True,
    )
    assert output == expected_output


def test_predict_tiled_covers_mask_and_skips_masked_tiles():
    pixels = np.random.default_rng(0).integers(1, 256, (801, 803, 1), np.uint8)
    mask = make_blobs(0, (801, 803))
    mask[400:, 400:] = False
    tiles = []

    def predict_identity(tile):
        tiles.append(tile)
        return tile.repeat(runtime.EMBEDDING_CHANNELS, axis=2), tile[..., 0]

    prediction = runtime.predict_tiled(predict_identity, pixels, mask, 2)
    assert len(tiles) == 3
    assert np.array_equal(prediction.edges[mask], pixels[mask, 0])


def test_weights_are_smaller_than_two_megabytes():
    assert len(files(runtime.__package__).joinpath("weights.onnx").read_bytes()) < 2_000_000
