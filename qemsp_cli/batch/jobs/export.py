"""The job of export, which converts one label map to COCO annotations."""

import math
import os
import posixpath

from qemsp_cli.applications.coco import create_annotation
from qemsp_cli.applications.numbering import find_original_ids
from qemsp_cli.applications.polygons import trace_simplified_polygons
from qemsp_cli.batch.jobs import LabelJob
from qemsp_cli.batch.jobs.label_loader import LabelLoader
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.core.labeling import label_components, renumber_labels
from qemsp_cli.errors import InputError
from qemsp_cli.io.writers.coco import Category, CocoImage, encode_json

_REGION_CATEGORY = Category(1, "superpixel")


class ExportJob(LabelJob):
    """Returns an annotation for each region, or for each connected component of a class."""

    command = "export"
    bytes_per_pixel = 60

    def process_image(self, task: Task, workspace: Workspace) -> CocoImage:
        loader = LabelLoader(task, self.read_options)
        [source] = task.sources["maps"]
        stack = loader.load_stack(source)
        *slice_counts, height, width = stack.shape
        if math.prod(slice_counts) > 1:
            raise InputError(f"has axes {stack.metadata.axes}, but COCO holds only 2-D images")
        ids = stack.ids.reshape(height, width)
        labels, count = renumber_labels(ids, None if stack.mask is None else stack.mask.reshape(ids.shape))
        original_ids = find_original_ids(labels, count, ids)
        if source.pooling:
            labels, class_indices = label_components(labels)
            original_ids = original_ids[class_indices]
        annotations = []
        for label, geometry in trace_simplified_polygons(labels, self.options["simplify"]).items():
            annotation = create_annotation(geometry, height, width)
            value = int(original_ids[label])
            category = _REGION_CATEGORY
            if source.pooling:
                category = Category(value, f"#{value:06x}" if stack.has_color_ids else str(value))
            else:
                annotation["label"] = value
            if annotation["area"]:  # a simplified mask may cover no pixel, which CVAT rejects
                annotations.append((category, encode_json(annotation)))
        image_path = loader.find_image_path(source) or source.image_path or source.path
        file_name = posixpath.join(posixpath.dirname(task.name), os.path.basename(image_path))
        return CocoImage(file_name, height, width, annotations)
