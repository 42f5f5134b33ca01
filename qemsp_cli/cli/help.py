"""The layout of --help: sections of options, and definition lists."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import click

type Definitions = Mapping[str, Sequence[tuple[str, str]]]  # by section title: terms and their descriptions

# By option name. An option that is not listed continues the section of the preceding one.
_SECTION_TITLES = {
    "compactness": "Shape and guidance",
    "style": "Appearance",
    "truth": "Ground truth",
    "label_format": "Outputs",
    "images": "Inputs",
    "mask": "Inputs",
    "method": "Other methods",
    "force": "Batch execution",
    "jobs": "Batch execution",
}


class SectionedCommand(click.Command):
    """A command whose help groups the options under `_SECTION_TITLES`, followed by `definitions`."""

    def __init__(self, *args: Any, definitions: Definitions | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._definitions = definitions or {}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        title = "Options"
        sections = defaultdict(list)
        for param in self.get_params(ctx):
            is_help = param is self.get_help_option(ctx)
            title = "Options" if is_help else _SECTION_TITLES.get(param.name or "", title)
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections[title].append(record)
        for title, records in {**sections, **self._definitions}.items():
            with formatter.section(title):
                formatter.write_dl(records)
