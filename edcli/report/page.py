"""The HTML report: one page that fetches nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from edcli.assess.verdict import Verdict
from edcli.costs.sentences import costs_in_words
from edcli.log import Log
from edcli.model.file import ModelFile
from edcli.model.model import FittedModel
from edcli.report.assessment import decile_section
from edcli.report.card import card_sections
from edcli.report.column_effects import column_effect_sections
from edcli.report.document import Section
from edcli.report.evaluate import evaluation_details, evaluation_tables
from edcli.report.fit import UNVALIDATED, leaderboard_sections, out_of_fold_tables
from edcli.report.model import left_out_section, method_paragraphs
from edcli.report.plots import Plot, plots_of
from edcli.report.record import file_lines, period_lines, training_lines
from edcli.report.segments import period_sections, segment_details
from edcli.report.templates import template
from edcli.report.validation import ranking_sections, stability_section
from edcli.version import __version__
from edcli.workflows.evaluate import Evaluation
from edcli.workflows.explain import ExplainRequest, explain
from edcli.workflows.fit import FitResult

_SHOWN_IMPORTANCES = 20


class _Content(NamedTuple):
    title: str
    verdict: Verdict
    tables: list[Section]
    plots: list[Plot]
    details: list[Section]
    record: list[str]
    appendix: Sequence[Section] = ()


def fit_page(result: FitResult, warnings: list[str], command: str, file: ModelFile) -> bytes:
    model, out_of_fold, validation = result.model, result.out_of_fold, result.validation
    record = file_lines("Model", [file.record])
    title = f"The fit of {file.name}"
    if out_of_fold is None:
        return _page(model, _Content(title, UNVALIDATED, [], [], [], record), warnings, command)
    assessment = out_of_fold.assessment
    content = _Content(
        title=title,
        verdict=assessment.verdict,
        tables=[
            *out_of_fold_tables(out_of_fold),
            *period_sections(model.settings.time, validation.periods, assessment.table),
        ],
        plots=plots_of(assessment, validation.ranking),
        details=[
            decile_section(assessment),
            *ranking_sections(validation.ranking, assessment.table),
            *leaderboard_sections(out_of_fold),
        ],
        record=record,
    )
    return _page(model, content, warnings, command)


def evaluation_page(evaluation: Evaluation, warnings: list[str], command: str, file: ModelFile) -> bytes:
    assessment, ranking, used = evaluation.assessment, evaluation.validation.ranking, evaluation.files
    assert used is not None
    content = _Content(
        title=f"{file.name}, evaluated on {evaluation.data_name}",
        verdict=assessment.verdict,
        tables=evaluation_tables(evaluation),
        plots=plots_of(assessment, ranking, evaluation.scenarios),
        details=[
            decile_section(assessment),
            *ranking_sections(ranking, assessment.table),
            stability_section(evaluation.drifts),
            *evaluation_details(evaluation),
        ],
        record=[
            *file_lines("Evaluated on", used.data),
            *file_lines("Outcomes from", used.outcomes),
            *file_lines("Weighted to resemble", used.like),
            *period_lines("Evaluated period", evaluation.period),
            *file_lines("Model", [file.record]),
            *file_lines("Against", used.rivals),
        ],
        appendix=segment_details(evaluation.segments),
    )
    return _page(evaluation.model, content, warnings, command, is_restated=assessment.policy.new_costs is not None)


def _page(model: FittedModel, content: _Content, warnings: list[str], command: str, is_restated: bool = False) -> bytes:
    explanation = explain(ExplainRequest(model), Log())
    return (
        template("page.html")
        .render(
            title=content.title,
            verdict=content.verdict,
            costs=("As fitted: " if is_restated else "") + costs_in_words(model.menu),
            warnings=warnings,
            above_plots=content.tables,
            plots=content.plots,
            roles=explanation.roles[:_SHOWN_IMPORTANCES],
            effects=column_effect_sections(explanation),
            below_plots=content.details,
            of_model=[*card_sections(model), Section("Model", method_paragraphs(model)), left_out_section(model)],
            appendix=content.appendix,
            record=[
                *content.record,
                *training_lines(model.provenance),
                f"This page is by edcli {__version__}: {command}",
            ],
        )
        .encode()
    )
