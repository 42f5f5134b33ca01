"""The part of the wheel's workload that `.ci/run` cannot check, since Python 3.15 has no ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import kernel_workload as workload
import qemsp_cli
from qemsp_cli.jit.cache import CachedKernel

def reject_signature(kernel, signature):
    raise AssertionError(f"the workload lacks {kernel.__name__}{signature}")

workload.segment_with_guidance()
CachedKernel.compile = reject_signature
for mask in (None, workload.MASK):
    qemsp_cli.segment(workload.IMAGE, 100, "learned", mask=mask)
"""


def test_guidance_workload_covers_learned_preset():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], check=True)
