"""The implementation of `RenderJob`."""

import numpy as np

from qemsp_cli.api.evaluation import score_stack
from qemsp_cli.api.rendering import render_views
from qemsp_cli.batch.jobs import RenderJob
from qemsp_cli.batch.jobs.auxiliary import attach_error_path
from qemsp_cli.batch.jobs.label_loader import LabelLoader
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.draw.layers import TRUTH_LINE_COLOR, create_error_legend
from qemsp_cli.draw.renderer import RenderStyle
from qemsp_cli.draw.sheets import compose_sheet
from qemsp_cli.errors import InputError
from qemsp_cli.io.writers.png import encode_png
from qemsp_cli.metrics.dataset import Scores


def process_image(job: RenderJob, task: Task, workspace: Workspace) -> None:
    """Write the rendering of one label map, or a captioned sheet of several, as a PNG."""
    loader = LabelLoader(task, job.read_options, job.options["ignore_truth"])
    style = RenderStyle(*(job.options[field] for field in RenderStyle._fields))
    zoom = job.options["zoom"]
    boxes = [None, zoom] if zoom else [None]
    shows_errors = style.style == "errors"
    is_sheet = len(job.options["runs"]) > 1 or zoom is not None or job.options["names"] or shows_errors
    cells: list[list[np.ndarray]] = []  # the view of each box
    captions = []
    for name, source in zip(job.options["names"] or job.options["runs"], task.sources["maps"], strict=True):
        with attach_error_path(source.path):
            stack = loader.load_stack(source)
            if style.style != "random" and not loader.find_image_path(source):
                raise InputError(f"its image {source.image_path or task.name} was not found; pass --images")
            if shows_errors and not cells:
                truth_style = style._replace(style="truth", color=TRUTH_LINE_COLOR)
                cells.append(list(render_views(stack, truth_style, boxes)))
                annotator_count = len(loader.annotations)
                captions.append(f"Truth\n{annotator_count} annotators" if annotator_count > 1 else "Truth")
            cells.append(list(render_views(stack, style, boxes)))
            if is_sheet:
                captions.append(_format_caption(name, score_stack(stack, style.tolerance, use_image=False)))
    panels = [views[0] for views in cells]
    details = [views[1] for views in cells] if zoom else None
    legend = create_error_legend(style.color) if shows_errors else None
    page = compose_sheet(panels, captions, zoom, details, legend) if is_sheet else panels[0]
    writer = workspace.create_writer()
    writer.write_bytes("main", "png", encode_png(page))
    writer.finish_image(page.shape[:2])


def _format_caption(run_name: str, scores: Scores) -> str:
    fields = [
        f"{name.upper()} {scores[name]:.3f}" for name in ("br", "ue", "asa") if scores[name] is not None
    ]
    return "   ".join([f"{run_name}\nk = {scores['k']:.0f}", *fields])
