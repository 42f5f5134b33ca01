"""Superpixels by quadratic error minimization, with their metrics and applications."""

from importlib import import_module
from typing import TYPE_CHECKING

from qemsp_cli import errors as errors

__version__ = "0.3.0"

# Imported on first use, so that `qemsp --help` loads neither NumPy nor Numba.
_EXPORTS_BY_MODULE = {
    "applications": ("cluster", "cluster_sweep", "saliency"),
    "classical": ("felzenszwalb", "meanshift", "watershed", "watershed_sweep"),
    "evaluation": ("evaluate", "evaluate_boundaries", "evaluate_saliency"),
    "regions": ("graph_arrays", "paint", "polygons", "pool", "region_graph"),
    "rendering": ("render", "sheet"),
    "segmentation": ("hierarchy", "segment", "segment_sweep"),
}

if TYPE_CHECKING:  # `__getattr__` is hidden from type checkers, so that they report misspelled names
    from qemsp_cli.api.applications import cluster as cluster
    from qemsp_cli.api.applications import cluster_sweep as cluster_sweep
    from qemsp_cli.api.applications import saliency as saliency
    from qemsp_cli.api.classical import felzenszwalb as felzenszwalb
    from qemsp_cli.api.classical import meanshift as meanshift
    from qemsp_cli.api.classical import watershed as watershed
    from qemsp_cli.api.classical import watershed_sweep as watershed_sweep
    from qemsp_cli.api.evaluation import evaluate as evaluate
    from qemsp_cli.api.evaluation import evaluate_boundaries as evaluate_boundaries
    from qemsp_cli.api.evaluation import evaluate_saliency as evaluate_saliency
    from qemsp_cli.api.regions import graph_arrays as graph_arrays
    from qemsp_cli.api.regions import paint as paint
    from qemsp_cli.api.regions import polygons as polygons
    from qemsp_cli.api.regions import pool as pool
    from qemsp_cli.api.regions import region_graph as region_graph
    from qemsp_cli.api.rendering import render as render
    from qemsp_cli.api.rendering import sheet as sheet
    from qemsp_cli.api.segmentation import hierarchy as hierarchy
    from qemsp_cli.api.segmentation import segment as segment
    from qemsp_cli.api.segmentation import segment_sweep as segment_sweep
else:
    __all__ = sorted(name for names in _EXPORTS_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.api.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
