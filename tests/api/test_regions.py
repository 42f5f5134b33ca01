"""Polygons of label maps with arbitrary ids."""

import numpy as np
from shapely.geometry import shape

import qemsp_cli


def test_polygons_preserve_ids_and_holes():
    labels = np.zeros((5, 7), np.int64)
    labels[1, 1] = labels[3, 3] = 2**40
    labels[:, 5:] = -1, 9
    outlines = {label: shape(geometry) for label, geometry in qemsp_cli.polygons(labels).items()}
    assert {label: outline.area for label, outline in outlines.items()} == {0: 23, 9: 5, 2**40: 2}
    assert len(outlines[0].interiors) == 2 and all(outline.is_valid for outline in outlines.values())
    assert list(qemsp_cli.polygons(labels, mask=labels != 0)) == [9, 2**40]
