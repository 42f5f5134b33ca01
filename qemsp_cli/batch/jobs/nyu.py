"""The job of import-nyu, with one task per frame of the dataset file."""

import json
from pathlib import Path

from qemsp_cli.batch.discovery import to_absolute_path
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.runner import run_batch
from qemsp_cli.batch.tasks import Batch, Execution, Reporter, Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.errors import InputError, UsageError
from qemsp_cli.io.formats.mat import open_nyu, read_nyu_frame
from qemsp_cli.io.suffixes import VOID_FILE_NAME
from qemsp_cli.io.writers.png import encode_png


class _FrameJob(Job):
    """Extracts the image, depth and labels of one frame."""

    command = "import-nyu"
    main_directory = "images"

    def hash_input(self, path: str) -> bytes:
        status = Path(path).stat()  # hashing several gigabytes is too slow
        return f"{status.st_size} {status.st_mtime_ns}".encode()

    def create_shared_files(self) -> dict[str, bytes]:
        return {f"labels/{VOID_FILE_NAME}": json.dumps({"void": 0}).encode()}

    def process_image(self, task: Task, workspace: Workspace) -> None:
        with open_nyu(Path(task.path)) as file:
            image, depth, labels = read_nyu_frame(file, int(task.name) - 1)
        writer = workspace.create_writer()
        for output_type, array in (("main", image), ("depth", depth), ("truth", labels)):
            if output_type in writer.to_write:
                writer.write_bytes(output_type, "png", encode_png(array))
        writer.finish_image(labels.shape)


def import_nyu(source: Path, output_directory: Path, execution: Execution, reporter: Reporter) -> None:
    """Write every frame of the NYU Depth V2 file `source` to `output_directory`."""
    path = to_absolute_path(source)
    try:
        with open_nyu(source) as file:
            names = [f"{frame + 1:04}" for frame in range(len(file["images"]))]
    except InputError as error:
        raise UsageError(f"{source}: {error}") from error
    batch = Batch(dict.fromkeys(names, path), [path], role="frames")
    run_batch(_FrameJob(extras=("depth", "truth")), batch, {}, output_directory, execution, reporter)
