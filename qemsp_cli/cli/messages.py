"""Grouping of the images' errors and warnings by their cause."""

import re
from collections import defaultdict
from collections.abc import Iterator

from qemsp_cli.batch.tasks import Task

_MAX_UNSUMMARIZED_MESSAGES = 3  # per cause
_MAX_EXAMPLE_PATHS = 3
_PATH_OR_NUMBER = re.compile(r"/\S*|\d+(\.\d+)?")


class MessageGroups:
    """Distinct messages of the form "path: cause", grouped by the cause without its paths and numbers."""

    def __init__(self, message_type: str, is_verbose: bool) -> None:
        self._message_type = message_type  # "error" or "warning"
        self._is_verbose = is_verbose  # disables the grouping
        self._groups = defaultdict[str, list[str]](list)
        self._messages = set[str]()

    def add_message(self, message: str, task: Task) -> bool:
        """Store `message`, and return whether to print it now: if it is new, and the first of its cause."""
        if message in self._messages:
            return False
        self._messages.add(message)
        if self._is_verbose:
            return True
        group = self._groups[_normalize_cause(message, task)]
        group.append(message)
        return len(group) == 1

    def iter_deferred_lines(self) -> Iterator[str]:
        """Yield the messages that were not printed, or one summary for a cause that has many."""
        for first, *deferred in self._groups.values():
            if len(deferred) < _MAX_UNSUMMARIZED_MESSAGES:
                yield from deferred
                continue
            paths = [message.partition(": ")[0] for message in (first, *deferred[:_MAX_EXAMPLE_PATHS])]
            yield (
                f"{len(deferred)} more files have the same {self._message_type} as {paths[0]}, "
                f"such as {', '.join(paths[1:])}; --verbose prints each"
            )


def _normalize_cause(message: str, task: Task) -> str:
    """Return `message` without the paths, the image name and the numbers, which differ between images."""
    for path in (task.path, *(source.path for sources in task.sources.values() for source in sources)):
        message = message.replace(path, "/")  # it may contain spaces, unlike a match of `_PATH_OR_NUMBER`
    cause = message.partition(": ")[2].replace(f"named {task.name.rpartition('/')[2]}", "")
    return _PATH_OR_NUMBER.sub("", cause)
