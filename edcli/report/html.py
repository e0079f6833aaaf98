"""The HTML report, which is one page that fetches nothing, and the templates that a notebook uses too.

The templates escape users' text. The plots are SVG in data URLs, and no user's text goes into them.
"""

from __future__ import annotations

import base64
import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import escape

from edcli.arrays import Array
from edcli.costs.spec import costs_in_words
from edcli.evaluation.assessment import Assessment, Verdict
from edcli.evaluation.curves import GammaCurve, ProfitCurve, Ranking
from edcli.evaluation.explanation import explain_model
from edcli.evaluation.totals import ScenarioFigures
from edcli.models.file import ModelFile
from edcli.models.model import FittedModel
from edcli.report.document import Grid, Section
from edcli.report.evaluate import (
    Evaluation,
    evaluation_details,
    evaluation_remarks,
    evaluation_tables,
    period_sections,
    ranking_sections,
    segment_details,
    stability_section,
)
from edcli.report.explain import column_effect_sections
from edcli.report.fit import (
    UNVALIDATED,
    FitResult,
    given_up_sections,
    leaderboard_sections,
    out_of_fold_remarks,
    out_of_fold_tables,
)
from edcli.report.model import file_lines, left_out_section, method_paragraphs, period_lines, training_lines
from edcli.report.policies import decile_section, of_known_rows
from edcli.report.rules import rule_sections
from edcli.report.scorecard import card_sections
from edcli.report.summary import Summary, summary_of
from edcli.report.terminal import text_chart
from edcli.text import mention, printable
from edcli.version import __version__

_SHOWN_IMPORTANCES = 20
_BLUE, _GREY, _ORANGE = "#1f5fa8", "#6b7280", "#c2570c"
# Matplotlib's settings belong to the process, so two threads could leave ours behind.
_drawing = threading.Lock()


class _Content(NamedTuple):
    """The parts of a page that differ between `fit` and `evaluate`."""

    title: str
    verdict: Verdict
    summary: Summary | None  # None if nothing was validated.
    above_plots: list[Section]
    plots: list[_Plot]
    below_plots: list[Section]
    files: list[str]  # Lines for the record at the end.
    appendix: Sequence[Section] = ()
    is_judged_as_fitted: bool = True  # Not at new costs, nor by what a plain model's actions cause.


def fit_page(result: FitResult, warnings: list[str], command: str, file: ModelFile) -> bytes:
    """Write the report of a fit. `command` is the one that asked for it."""
    model, out_of_fold, validation = result.model, result.out_of_fold, result.validation
    files = file_lines("Model", [file.record])
    title = f"The fit of {PurePath(file.name).name}"
    if out_of_fold is None:
        return _page(model, _Content(title, UNVALIDATED, None, [], [], [], files), warnings, command)
    assessment = out_of_fold.assessment
    content = _Content(
        title=title,
        verdict=assessment.verdict,
        summary=summary_of(assessment, out_of_fold_remarks(out_of_fold, model), validation.periods, warnings),
        above_plots=[
            *given_up_sections(out_of_fold),
            *out_of_fold_tables(out_of_fold, model, in_detail=True),
            *period_sections(model.settings.time, validation.periods, assessment.table, model),
        ],
        plots=_plots(assessment, validation.ranking),
        below_plots=[
            decile_section(assessment),
            *ranking_sections(validation.ranking, assessment.table),
            *leaderboard_sections(out_of_fold),
        ],
        files=files,
    )
    return _page(model, content, warnings, command)


def evaluation_page(evaluation: Evaluation, warnings: list[str], command: str, file: ModelFile) -> bytes:
    """Write the report of an evaluation. `command` is the one that asked for it."""
    assessment, ranking, used = evaluation.assessment, evaluation.validation.ranking, evaluation.files
    assert used is not None
    content = _Content(
        title=f"{PurePath(file.name).name}, evaluated on {evaluation.data_name}",
        verdict=assessment.verdict,
        summary=summary_of(
            assessment, evaluation_remarks(evaluation), evaluation.validation.periods, warnings, evaluation.gate_failure
        ),
        above_plots=evaluation_tables(evaluation, in_detail=True),
        plots=_plots(assessment, ranking, evaluation.scenarios),
        below_plots=[
            decile_section(assessment),
            *ranking_sections(ranking, assessment.table),
            stability_section(evaluation.drifts),
            *evaluation_details(evaluation),
        ],
        files=[
            *file_lines("Evaluated on", used.data),
            *file_lines("Outcomes from", used.outcomes),
            *file_lines("Weighted to resemble", used.like),
            *period_lines("Evaluated period", evaluation.period),
            *file_lines("Model", [file.record]),
            *file_lines("Against", used.baselines),
        ],
        appendix=segment_details(evaluation.segments),
        is_judged_as_fitted=not (assessment.policy.new_costs or (assessment.design and assessment.log)),
    )
    return _page(evaluation.model, content, warnings, command)


def _page(model: FittedModel, content: _Content, warnings: list[str], command: str) -> bytes:
    """Fill the template with a command's content, and with what every page says of the model."""
    explanation = explain_model(model)
    page = template("page.html").render(
        content._asdict(),
        rule=rule_sections(model),
        costs=("" if content.is_judged_as_fitted else "As fitted: ") + costs_in_words(model.action_set),
        warnings=warnings,
        roles=explanation.roles[:_SHOWN_IMPORTANCES],
        effects=[] if model.trees else column_effect_sections(explanation),
        of_model=[*card_sections(model), Section("Model", method_paragraphs(model)), left_out_section(model)],
        record=[*content.files, *training_lines(model.provenance), f"This page is by edcli {__version__}: {command}"],
    )
    return page.encode()


def template(name: str) -> Template:
    """Load one of the templates beside this module."""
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
    # As markup, the chart keeps its line breaks, which `printable` would not.
    environment.filters["text_chart"] = lambda curve: escape(text_chart(curve, has_blocks=True))
    return environment


# The plots.


@dataclass(frozen=True)
class _Plot:
    title: str
    caption: str
    url: str


def _plots(assessment: Assessment, ranking: Ranking | None, scenarios: Sequence[ScenarioFigures] = ()) -> list[_Plot]:
    """Draw the page's plots, the profit curve first, under Matplotlib's default settings and not the user's."""
    import matplotlib

    usual_settings: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with _drawing, matplotlib.rc_context(usual_settings | {"svg.hashsalt": "edcli"}):
        plots = [_profit_plot(assessment), _calibration_plot(assessment.curve)]
        if ranking:
            plots.append(_rate_plot(ranking))
        if scenarios:
            plots.append(_scenario_plot(scenarios))
        elif assessment.gamma_curve:
            plots.append(_gamma_plot(assessment.gamma_curve))
    return plots


def _profit_plot(assessment: Assessment) -> _Plot:
    curve, table, which = assessment.curve, assessment.table, of_known_rows(assessment)
    share, profit = 100 * curve.shares, curve.profits
    low, high = profit - curve.half_intervals, profit + curve.half_intervals
    what = "Caused profit" if table.policy_set.is_incremental else "Profit"
    of_all = "one action for all" if len(table.policy_set.names.actions) > 1 else "act on all"
    axes = _axes("Share acted on, highest scores first (%)", what)
    axes.fill_between(share, low, high, color=_BLUE, alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(share, profit, color=_BLUE, label="by score")
    if not np.isnan(table["all"].profit):
        axes.axhline(table["all"].profit, color=_GREY, linestyle="--", linewidth=1, label=of_all)
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1, label="act on none")
    axes.plot(100 * curve.chosen_share, curve.chosen_profit, "o", color=_ORANGE, label="the model")
    caption = f"The model acts on {curve.chosen_share:.0%}{which}."
    caption += " The interval holds at each point, not along the whole curve."
    if len(table.policy_set.names.actions) > 1:
        caption += " Along the curve each row gets its best action, whatever that costs."
    return _Plot(f"{what} against the share{which} acted on", caption, _data_url(axes))


def _calibration_plot(curve: ProfitCurve) -> _Plot:
    expected, realised = np.array([(decile.expected_gain, decile.realised_gain) for decile in curve.deciles]).T
    axes = _axes("Expected gain per row", "Realised gain per row")
    _plot_deciles(axes, expected, realised)
    caption = "Points near the line mean that expected_gain can be taken as money."
    return _Plot("Expected against realised gain", caption, _data_url(axes))


def _rate_plot(ranking: Ranking) -> _Plot:
    predicted, actual = 100 * np.array([(decile.predicted, decile.actual) for decile in ranking.deciles]).T
    axes = _axes("Predicted rate (%)", "Actual rate (%)")
    _plot_deciles(axes, predicted, actual)
    caption = "Points near the line mean that the probability can be taken as a rate."
    return _Plot("Predicted against actual rates", caption, _data_url(axes))


def _plot_deciles(axes: Any, expected: Array, realised: Array) -> None:
    ends = [min(expected.min(), realised.min()), max(expected.max(), realised.max())]
    axes.plot(ends, ends, color=_GREY, linestyle="--", linewidth=1, label="as expected")
    axes.plot(expected, realised, "o", color=_BLUE, label="a decile")
    axes.locator_params(axis="x", nbins=6)


def _scenario_plot(scenarios: Sequence[ScenarioFigures]) -> _Plot:
    names = list(scenarios[0].values)
    if len(names) == 1:
        scenarios = sorted(scenarios, key=lambda scenario: scenario.values[names[0]])
        axes, line = _axes("The value in the scenario", "Profit"), "o-"
        positions = [scenario.values[names[0]] for scenario in scenarios]
        axes.locator_params(axis="x", nbins=5)
    else:
        axes, line = _axes("Scenario, in the table's order", "Profit"), "o"
        positions = list(range(1, len(scenarios) + 1))
        axes.locator_params(axis="x", integer=True)
    axes.plot(positions, [scenario.profit for scenario in scenarios], line, color=_BLUE, label="deciding again")
    kept = [scenario.kept_profit for scenario in scenarios]
    axes.plot(positions, kept, line, color=_ORANGE, markerfacecolor="none", label="today's decisions")
    title = f"Profit as {' and '.join(names)} {'varies' if len(names) == 1 else 'vary'}"
    return _Plot(
        title, "The same rows and outcomes, at other costs. The table 'What if' has the figures.", _data_url(axes)
    )


def _gamma_plot(curve: GammaCurve) -> _Plot:
    axes = _axes("Cost of acting, γ", "Profit")
    axes.plot(curve.gammas, curve.model_profits, color=_BLUE, label="the model")
    axes.plot(curve.gammas, curve.all_profits, color=_GREY, linestyle="--", linewidth=1, label="act on all")
    axes.axvline(curve.gamma_in_force, color=_ORANGE, linewidth=1, label="γ in force")
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1)
    caption = f"The same model, deciding at each price as predict {mention('--gamma')} would."
    return _Plot("Profit as the cost of acting varies", caption, _data_url(axes))


def _axes(x_label: str, y_label: str) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import StrMethodFormatter

    axes = Figure(figsize=(4.6, 3.2), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.grid(color="#e5e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def _data_url(axes: Any) -> str:
    """Finish a plot with its legend, and encode it."""
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
