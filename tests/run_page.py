"""Runs a Markdown page's `sh` and `python` blocks in order, with only the standard library."""

import re
import subprocess
import sys
from pathlib import Path

# A block that imports one of these third-party modules is skipped if that module is not installed.
OPTIONAL_MODULES = {
    "geopandas",
    "lime",
    "networkx",
    "pandas",
    "shapely",
    "skimage",
    "torch",
    "torch_geometric",
}
# Without one of these, the rest of the page is skipped too, since it reads the results of that block.
PREREQUISITE_MODULES = {"sklearn"}


def extract_examples(page):
    """Return the (language, code) pairs of the runnable blocks in the file `page`."""
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


if __name__ == "__main__":
    namespace = {}
    for language, code in extract_examples(Path(sys.argv[1])):
        print(code, flush=True)
        try:
            if language == "sh":
                subprocess.run(["sh", "-ec", code], check=True)
            else:
                exec(code, namespace)
        except ModuleNotFoundError as error:
            if error.name in PREREQUISITE_MODULES:
                break
            if error.name not in OPTIONAL_MODULES:
                raise
