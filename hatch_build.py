"""The build hook that compiles the kernels into the wheel, as a C extension would be."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    """Fills an empty kernel cache by running kernel_workload.py, and adds that cache to the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # its sources change, so it compiles at run time
            return
        self._directory = TemporaryDirectory()
        cache = Path(self._directory.name)
        # The kernels must match Numba's defaults, whatever the builder's environment variables are.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment["QEMSP_CACHE_DIR"] = str(cache)
        self.app.display_waiting("Compiling the kernels, which takes a few minutes")
        command = [sys.executable, Path(self.root, "kernel_workload.py")]
        subprocess.run(command, cwd=cache, env=environment, stdout=subprocess.DEVNULL, check=True)
        for file in sorted(cache.glob("*/*.nb[ci]")):
            build_data["force_include"][str(file)] = f"qemsp_cli/jit/kernels/{file.parent.name}/{file.name}"
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._directory.cleanup()
