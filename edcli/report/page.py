"""The HTML report: one page that fetches nothing."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from edcli import __version__
from edcli.data.expression import parse
from edcli.log import printable
from edcli.model.model import Model
from edcli.report.assessment import decile_section, policy_section
from edcli.report.document import Grid, Section
from edcli.report.fit import UNVALIDATED
from edcli.report.model import left_out, method_words, shares
from edcli.report.plots import plots
from edcli.workflows.assessment import Assessment

_IMPORTANCES = 20


def page(
    model: Model, assessment: Assessment | None, title: str, more: list[Section], warnings: list[str], command: str
) -> bytes:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["grid"] = lambda block: isinstance(block, Grid)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        verdict=assessment.verdict.text if assessment else UNVALIDATED,
        is_good=bool(assessment and assessment.verdict.is_good),
        about=[model.costs.in_words(), method_words(model)],
        warnings=warnings,
        before=[policy_section(title, assessment.table)] if assessment else [],
        plots=plots(assessment.curves, assessment.table, parse(model.costs.gamma or "0").constant)
        if assessment
        else [],
        importances=list(zip(model.training.influence, shares(model), strict=True))[:_IMPORTANCES],
        after=[*more, *([decile_section(assessment.curves)] if assessment else []), left_out(model)],
        command=command,
        version=__version__,
    ).encode()
