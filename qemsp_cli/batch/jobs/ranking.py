"""The job that ranks images for `render --worst`."""

from qemsp_cli.api.evaluation import score_stack
from qemsp_cli.batch.jobs import LabelJob
from qemsp_cli.batch.jobs.auxiliary import attach_error_path
from qemsp_cli.batch.jobs.label_loader import LabelLoader
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace


class RankingJob(LabelJob):
    """Returns the ASA of the first run's label map."""

    command = "render"
    bytes_per_pixel = 80

    def process_image(self, task: Task, workspace: Workspace) -> float | None:
        source = task.sources["maps"][0]
        with attach_error_path(source.path):
            stack = LabelLoader(task, self.read_options, self.options["ignore_truth"]).load_stack(source)
            return score_stack(stack, self.options["tolerance"], use_image=False)["asa"]
