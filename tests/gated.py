"""The real command with injected faults, so that tests depend on neither timing nor slow work.

A task blocks while a file `NAME.closed` exists beside its image. The task "killer" kills its worker.
"""

import os
import signal
import time
from pathlib import Path

from qemsp_cli.batch.job import Job
from qemsp_cli.cli import main

original_run_task = Job.run_task


def run_task_with_faults(self, task, threads):
    image_path = Path(task.path)
    if task.name == "killer":
        image_path.with_suffix(f".killed{os.getpid()}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if image_path.with_suffix(".closed").exists():
        image_path.with_suffix(f".held{os.getpid()}").touch()
        while image_path.with_suffix(".closed").exists():
            time.sleep(0.005)
    return original_run_task(self, task, threads)


Job.run_task = run_task_with_faults

if __name__ == "__main__":
    main()
