"""The HTML report: one page that fetches nothing."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.report.assessment import decile_section, policy_section
from edcli.report.document import Grid, Section
from edcli.report.evaluate import evaluation_details, evaluation_title
from edcli.report.fit import UNVALIDATED, leaderboard_sections, out_of_fold_title
from edcli.report.model import left_out_section, method_words
from edcli.report.plots import plots_of
from edcli.version import __version__
from edcli.words import printable
from edcli.workflows.assessment import Assessment
from edcli.workflows.evaluate import Evaluation
from edcli.workflows.explain import ExplainRequest, explain
from edcli.workflows.fit import FitResult

_SHOWN_IMPORTANCES = 20


def fit_page(result: FitResult, warnings: list[str], command: str) -> bytes:
    out_of_fold = result.out_of_fold
    if out_of_fold is None:
        return _page(result.model, None, "", [], warnings, command)
    title, details = out_of_fold_title(out_of_fold), leaderboard_sections(out_of_fold)
    return _page(result.model, out_of_fold.assessment, title, details, warnings, command)


def evaluation_page(evaluation: Evaluation, warnings: list[str], command: str) -> bytes:
    title, details = evaluation_title(evaluation), evaluation_details(evaluation)
    return _page(evaluation.model, evaluation.assessment, title, details, warnings, command)


def _page(
    model: FittedModel,
    assessment: Assessment | None,
    table_title: str,
    details: list[Section],
    warnings: list[str],
    command: str,
) -> bytes:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["grid"] = lambda item: isinstance(item, Grid)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    deciles = [decile_section(assessment.curve)] if assessment else []
    return template.render(
        verdict=assessment.verdict if assessment else UNVALIDATED,
        about=[model.costs.in_words(), method_words(model)],
        warnings=warnings,
        above_plots=[policy_section(table_title, assessment.table)] if assessment else [],
        plots=plots_of(assessment) if assessment else [],
        roles=explain(ExplainRequest(model), Log()).roles[:_SHOWN_IMPORTANCES],
        below_plots=[*details, *deciles, left_out_section(model)],
        command=command,
        version=__version__,
    ).encode()
