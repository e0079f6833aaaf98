"""What a command would print, for a caller and for a notebook."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

from edcli.api.keywords import PythonCaller, in_keywords
from edcli.report.document import Paragraph, Section, json_text


class Result:
    """The result of a fit, of `Model.evaluate` or of `Model.explain`. Print it, or let a notebook show it."""

    def __init__(self, caller: PythonCaller) -> None:
        self._json, self._sections = json_text(caller.view.document(), caller.warnings), caller.view.sections()

    def to_dict(self) -> dict[str, Any]:
        """Give the JSON that the command prints under --json."""
        return dict(json.loads(self._json))

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html

    def __getstate__(self) -> dict[str, str]:
        """Pickle as plain text, which any later release can unpickle."""
        return {"_json": self._json, "_text": self._text, "_html": self._html}

    @cached_property
    def _text(self) -> str:
        from edcli.report.terminal import render

        return render(list(map(_reworded, self._sections)), is_terminal=False, encoding="utf-8").decode().rstrip()

    @cached_property
    def _html(self) -> str:
        from edcli.report.html import template

        return template("notebook.html").render(sections=map(_reworded, self._sections))


def _reworded(section: Section) -> Section:
    content = [
        replace(item, text=in_keywords(item.text)) if isinstance(item, Paragraph) else item for item in section.content
    ]
    return Section(section.title, content)
