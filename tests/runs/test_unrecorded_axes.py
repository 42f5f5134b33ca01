"""Runs that recorded no --axes."""

import numpy as np

from qemsp_cli.batch.jobs.label_loader import LabelLoader
from qemsp_cli.batch.tasks import Source, Task
from qemsp_cli.io.options import ReadOptions
from tests.helpers import make_photo

DEFAULT_OPTIONS = ReadOptions()


def test_run_without_recorded_axes_reads_channels_last(tmp_path):
    """Version 0.1.0 assumed channels last for every shape, and its runs must remain readable."""
    np.save(tmp_path / "a.npy", cube := np.tile(make_photo(), 30))
    np.save(tmp_path / "labels.npy", np.ones((48, 64), np.int32))
    source = Source(str(tmp_path / "labels.npy"), is_qemsp_output=True, image_path=str(tmp_path / "a.npy"))
    loader = LabelLoader(Task("a", source.path, {"maps": (source,)}), DEFAULT_OPTIONS)
    assert np.array_equal(loader.load_image(source, (48, 64), None).values, cube)
    assert loader.load_stack(source).shape == (48, 64)
