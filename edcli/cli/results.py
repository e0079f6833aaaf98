"""Printing a result, and writing its report."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from edcli.cli.console import ConsoleLog
from edcli.log import Log
from edcli.report.json_text import json_text
from edcli.tables.output import Output

if TYPE_CHECKING:
    from edcli.report.document import Section

Result = TypeVar("Result")


def show(
    result: Result, view: "Callable[[Result], dict[str, Any] | list[Section]]", log: ConsoleLog, descriptor: int = 1
) -> None:
    """`view` gives the result as a JSON document, or as sections of text."""
    log.clear_progress()
    shown = view(result)
    if isinstance(shown, dict):
        data = json_text(shown, log.warnings).encode() + b"\n"
    else:
        from edcli.report.terminal import render

        data = render(shown, os.isatty(descriptor), getattr(sys.stdout, "encoding", None) or "utf-8")
    Output(descriptor, "standard output" if descriptor == 1 else "standard error").write(data)


def write_report(file: Output, page_of: Callable[[Result, list[str], str], bytes], result: Result, log: Log) -> None:
    log.progress("Drawing the report")
    file.write(page_of(result, log.warnings, shlex.join(["edcli", *sys.argv[1:]])))
