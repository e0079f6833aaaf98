"""The HTML report: one page that fetches nothing."""

from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from edcli.assess.verdict import Verdict
from edcli.costs.sentences import costs_in_words
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.report.assessment import decile_section
from edcli.report.document import Grid, Section
from edcli.report.evaluate import evaluation_details, evaluation_tables
from edcli.report.fit import UNVALIDATED, leaderboard_sections, out_of_fold_tables
from edcli.report.model import left_out_section, method_paragraphs
from edcli.report.plots import Plot, plots_of
from edcli.version import __version__
from edcli.words import printable
from edcli.workflows.evaluate import Evaluation
from edcli.workflows.explain import ExplainRequest, explain
from edcli.workflows.fit import FitResult

_SHOWN_IMPORTANCES = 20


def fit_page(result: FitResult, warnings: list[str], command: str) -> bytes:
    out_of_fold = result.out_of_fold
    if out_of_fold is None:
        return _page(result.model, _Content(UNVALIDATED, [], [], []), warnings, command)
    assessment = out_of_fold.assessment
    details = [decile_section(assessment), *leaderboard_sections(out_of_fold)]
    content = _Content(assessment.verdict, out_of_fold_tables(out_of_fold), plots_of(assessment), details)
    return _page(result.model, content, warnings, command)


def evaluation_page(evaluation: Evaluation, warnings: list[str], command: str) -> bytes:
    assessment = evaluation.assessment
    details = [decile_section(assessment), *evaluation_details(evaluation)]
    plots = plots_of(assessment, evaluation.scenarios)
    content = _Content(assessment.verdict, evaluation_tables(evaluation), plots, details)
    return _page(evaluation.model, content, warnings, command, is_restated=assessment.policy.new_costs is not None)


class _Content(NamedTuple):
    verdict: Verdict
    tables: list[Section]
    plots: list[Plot]
    details: list[Section]


def _page(model: FittedModel, content: _Content, warnings: list[str], command: str, is_restated: bool = False) -> bytes:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["grid"] = lambda item: isinstance(item, Grid)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        verdict=content.verdict,
        costs=("As fitted: " if is_restated else "") + costs_in_words(model.menu),
        warnings=warnings,
        above_plots=content.tables,
        plots=content.plots,
        roles=explain(ExplainRequest(model), Log()).roles[:_SHOWN_IMPORTANCES],
        below_plots=[*content.details, Section("Model", method_paragraphs(model)), left_out_section(model)],
        command=command,
        version=__version__,
    ).encode()
