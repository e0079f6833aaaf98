"""The HTML templates, in which users' text stays text."""

import base64
import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from edcli.arrays import Array
from edcli.costs.spec import costs_in_words
from edcli.evaluation.assessment import Assessment, Verdict
from edcli.evaluation.curves import GammaCurve, ProfitCurve, Ranking
from edcli.evaluation.explanation import explain_model
from edcli.evaluation.profit import RegretTable
from edcli.evaluation.totals import ScenarioFigures
from edcli.models.file import ModelFile
from edcli.models.model import FittedModel
from edcli.report.document import Grid, Section
from edcli.report.evaluate import (
    Evaluation,
    evaluation_details,
    evaluation_tables,
    period_sections,
    ranking_sections,
    segment_details,
    stability_section,
)
from edcli.report.explain import column_effect_sections
from edcli.report.fit import UNVALIDATED, FitResult, leaderboard_sections, out_of_fold_tables
from edcli.report.model import file_lines, left_out_section, method_paragraphs, period_lines, training_lines
from edcli.report.policies import decile_section
from edcli.report.scorecard import card_sections
from edcli.report.terminal import text_chart
from edcli.text import mention, printable
from edcli.version import __version__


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


# The report's plots, as SVG data URLs. No user text goes into them.


_BLUE, _GREY, _ORANGE = "#1f5fa8", "#6b7280", "#c2570c"
# Matplotlib's settings belong to the process, so two threads could leave ours behind.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    url: str


def plots_of(assessment: Assessment, ranking: Ranking | None, scenarios: Sequence[ScenarioFigures] = ()) -> list[Plot]:
    import matplotlib

    usual_settings: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with _drawing, matplotlib.rc_context(usual_settings | {"svg.hashsalt": "edcli"}):
        plots = [_profit_plot(assessment.curve, assessment.table), _calibration_plot(assessment.curve)]
        if ranking:
            plots.append(_rate_plot(ranking))
        if scenarios:
            plots.insert(0, _scenario_plot(scenarios))
        elif assessment.gamma_curve:
            plots.append(_gamma_plot(assessment.gamma_curve))
    return plots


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
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _profit_plot(curve: ProfitCurve, table: RegretTable) -> Plot:
    points = [(100 * point.share, point.profit, point.half_interval) for point in curve.points]
    share, profit, half_interval = np.array(points).T
    low, high = profit - half_interval, profit + half_interval
    what = "Caused profit" if table.policy_set.is_incremental else "Profit"
    of_all = "one action for all" if len(table.policy_set.names.actions) > 1 else "act on all"
    axes = _axes("Share acted on, highest scores first (%)", what)
    axes.fill_between(share, low, high, color=_BLUE, alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(share, profit, color=_BLUE, label="by score")
    axes.axhline(table["all"].profit, color=_GREY, linestyle="--", linewidth=1, label=of_all)
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1, label="act on none")
    axes.plot(100 * curve.chosen.share, curve.chosen.profit, "o", color=_ORANGE, label="the model")
    caption = (
        f"The model acts on {curve.chosen.share:.0%}. The interval holds at each point, not along the whole curve."
    )
    if len(table.policy_set.names.actions) > 1:
        caption += " Along the curve each row gets its best action, whatever that costs."
    return Plot(f"{what} against the share acted on", caption, _data_url(axes))


def _calibration_plot(curve: ProfitCurve) -> Plot:
    expected, realised = np.array([(decile.expected_gain, decile.realised_gain) for decile in curve.deciles]).T
    axes = _axes("Expected gain per row", "Realised gain per row")
    _plot_deciles(axes, expected, realised)
    return Plot(
        "Expected against realised gain",
        "Points near the line mean that expected_gain can be taken as money.",
        _data_url(axes),
    )


def _rate_plot(ranking: Ranking) -> Plot:
    predicted, actual = 100 * np.array([(decile.predicted, decile.actual) for decile in ranking.deciles]).T
    axes = _axes("Predicted rate (%)", "Actual rate (%)")
    _plot_deciles(axes, predicted, actual)
    caption = "Points near the line mean that the probability can be taken as a rate."
    return Plot("Predicted against actual rates", caption, _data_url(axes))


def _plot_deciles(axes: Any, expected: Array, realised: Array) -> None:
    ends = [min(expected.min(), realised.min()), max(expected.max(), realised.max())]
    axes.plot(ends, ends, color=_GREY, linestyle="--", linewidth=1, label="as expected")
    axes.plot(expected, realised, "o", color=_BLUE, label="a decile")
    axes.locator_params(axis="x", nbins=6)


def _scenario_plot(scenarios: Sequence[ScenarioFigures]) -> Plot:
    names = list(scenarios[0].values)
    if len(names) == 1:
        scenarios = sorted(scenarios, key=lambda scenario: scenario.values[names[0]])
        axes, line = _axes("The value in the scenario", "Profit"), "o-"
        indices = [scenario.values[names[0]] for scenario in scenarios]
        axes.locator_params(axis="x", nbins=5)
    else:
        axes, indices, line = _axes("Scenario, in the table's order", "Profit"), list(range(1, len(scenarios) + 1)), "o"
        axes.locator_params(axis="x", integer=True)
    axes.plot(indices, [scenario.profit for scenario in scenarios], line, color=_BLUE, label="deciding again")
    kept = [scenario.kept_profit for scenario in scenarios]
    axes.plot(indices, kept, line, color=_ORANGE, markerfacecolor="none", label="today's decisions")
    title = f"Profit as {' and '.join(names)} {'varies' if len(names) == 1 else 'vary'}"
    return Plot(title, "The same rows and outcomes, at other costs. The table above has the figures.", _data_url(axes))


def _gamma_plot(curve: GammaCurve) -> Plot:
    gammas, model, everyone = np.array(
        [(point.gamma, point.model_profit, point.all_profit) for point in curve.points]
    ).T
    axes = _axes("Cost of acting, γ", "Profit")
    axes.plot(gammas, model, color=_BLUE, label="the model")
    axes.plot(gammas, everyone, color=_GREY, linestyle="--", linewidth=1, label="act on all")
    axes.axvline(curve.gamma_in_force, color=_ORANGE, linewidth=1, label="γ in force")
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1)
    return Plot(
        "Profit as the cost of acting varies",
        f"The same model, deciding at each price as predict {mention('--gamma')} would.",
        _data_url(axes),
    )


# The HTML report: one page that fetches nothing.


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
            *file_lines("Against", used.baselines),
        ],
        appendix=segment_details(evaluation.segments),
    )
    return _page(evaluation.model, content, warnings, command, is_overridden=assessment.policy.new_costs is not None)


def _page(
    model: FittedModel, content: _Content, warnings: list[str], command: str, is_overridden: bool = False
) -> bytes:
    explanation = explain_model(model)
    return (
        template("page.html")
        .render(
            title=content.title,
            verdict=content.verdict,
            costs=("As fitted: " if is_overridden else "") + costs_in_words(model.action_set),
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
