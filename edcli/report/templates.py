"""The HTML templates, in which users' text stays text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from edcli.assess.curves import ProfitCurve
from edcli.report.document import Grid
from edcli.report.text_chart import text_chart
from edcli.words import printable


def template(name: str) -> Template:
    return _environment().get_template(name)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("edcli", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["grid"] = lambda item: isinstance(item, Grid)
    environment.tests["curve"] = lambda item: isinstance(item, ProfitCurve)
    environment.filters["text_chart"] = _chart_with_line_breaks
    return environment


def _chart_with_line_breaks(curve: ProfitCurve) -> Markup:
    return escape(text_chart(curve, has_blocks=True))
