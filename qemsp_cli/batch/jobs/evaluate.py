"""The job of evaluate, which scores all runs' maps of one image against ground truth that is read once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from qemsp_cli.api.evaluation import score_stack
from qemsp_cli.batch.executors.scheduling import run_job
from qemsp_cli.batch.executors.worker import format_error
from qemsp_cli.batch.jobs import LabelJob
from qemsp_cli.batch.jobs.label_loader import LabelLoader
from qemsp_cli.batch.tasks import Batch, Execution, Reporter, Source, Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.errors import InputError
from qemsp_cli.metrics.boundary import compute_boundary_counts
from qemsp_cli.metrics.saliency import compute_saliency_curves


class ImageScores(NamedTuple):
    """The result of `EvaluateJob` for one image."""

    scores: list[Any]  # by run; None after an error
    void_values: set[int]  # that the truth files declare
    runs_without_image: list[int]  # indices of the runs whose recorded image no longer exists


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(LabelJob):
    """Scores label maps or saliency maps. The fields are the options of the command."""

    command = "evaluate"
    bytes_per_pixel = 80
    metrics: str
    tolerance: int
    annotators: str
    ignore_truth: int | None

    def process_image(self, task: Task, workspace: Workspace) -> ImageScores:
        loader = LabelLoader(task, self.read_options, self.ignore_truth)
        result = ImageScores([], set(), [])
        for run_index, source in enumerate(task.sources["maps"]):
            try:
                result.scores.append(self._score_map(loader, source))
            except InputError as error:
                result.scores.append(None)
                workspace.errors.append(format_error(error, source.path))
                continue
            result.void_values.update(truth.void for truth in loader.annotations if truth.void is not None)
            if self.metrics == "superpixel" and source.image_path and not loader.find_image_path(source):
                result.runs_without_image.append(run_index)
                workspace.warnings.append(
                    f"{source.image_path}: no longer exists, so ev is undefined; pass --images"
                )
        if len(loader.mask_checksums) > 1:
            workspace.warnings.append(
                f"{task.path}: the runs' masks differ, so scores are not comparable; pass --mask"
            )
        workspace.errors = list(dict.fromkeys(workspace.errors))
        workspace.warnings = list(dict.fromkeys(workspace.warnings))
        return result

    def _score_map(self, loader: LabelLoader, source: Source) -> Any:
        if self.metrics == "saliency":
            return compute_saliency_curves(*loader.load_saliency(source))
        stack = loader.load_stack(source)
        if self.metrics == "superpixel":
            return score_stack(stack, self.tolerance, self.annotators)
        if stack.is_stack:
            raise InputError(
                f"is a stack of {len(stack.ids)} maps, but --metrics boundary requires one per file"
            )
        return compute_boundary_counts(stack.ids[0], stack.load_truths(0), stack.get_mask(0))


def score_images(
    job: EvaluateJob, batch: Batch, execution: Execution, reporter: Reporter
) -> tuple[dict[str, list[Any]], dict[str, Any], dict[str, list[int]]]:
    """Return `scores` by image name, the evaluation protocol, and `runs_without_image` by image name."""
    scores = {}
    void_values = set[int]()
    runs_without_image = {}
    for task, result, *_ in run_job(job, batch, execution, reporter):
        if result:
            scores[task.name] = result.scores
            void_values |= result.void_values
            if result.runs_without_image:
                runs_without_image[task.name] = result.runs_without_image
    declared_void = " ".join(map(str, sorted(void_values))) or None
    void = declared_void if job.ignore_truth is None else job.ignore_truth
    protocols: dict[str, dict[str, Any]] = {
        "superpixel": {"tolerance": job.tolerance, "annotators": job.annotators, "ignore_truth": void},
        "boundary": {"tolerance": "0.0075 diagonal", "annotators": "pooled", "ignore_truth": void},
        "saliency": {} if void is None else {"ignore_truth": void},
    }
    return scores, protocols[job.metrics], runs_without_image
