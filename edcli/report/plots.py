"""The report's plots, as SVG data URLs. No user text goes into them."""

import base64
import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edcli.assess.curves import ProfitCurve
from edcli.assess.gamma_curve import GammaCurve
from edcli.assess.policies import RegretTable
from edcli.assess.ranking import Ranking
from edcli.numerics.arrays import Array
from edcli.workflows.assessment import Assessment
from edcli.workflows.scenario_meter import ScenarioFigures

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
    what = "Caused profit" if table.lineup.is_caused else "Profit"
    of_all = "one action for all" if len(table.lineup.names.actions) > 1 else "act on all"
    axes = _axes("Share acted on, highest scores first (%)", what)
    axes.fill_between(share, low, high, color=_BLUE, alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(share, profit, color=_BLUE, label="by score")
    axes.axhline(table["all"].profit, color=_GREY, linestyle="--", linewidth=1, label=of_all)
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1, label="act on none")
    axes.plot(100 * curve.chosen.share, curve.chosen.profit, "o", color=_ORANGE, label="the model")
    caption = (
        f"The model acts on {curve.chosen.share:.0%}. The interval holds at each point, not along the whole curve."
    )
    if len(table.lineup.names.actions) > 1:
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
        places = [scenario.values[names[0]] for scenario in scenarios]
        axes.locator_params(axis="x", nbins=5)
    else:
        axes, places, line = _axes("Scenario, in the table's order", "Profit"), list(range(1, len(scenarios) + 1)), "o"
        axes.locator_params(axis="x", integer=True)
    axes.plot(places, [scenario.profit for scenario in scenarios], line, color=_BLUE, label="deciding again")
    kept = [scenario.kept_profit for scenario in scenarios]
    axes.plot(places, kept, line, color=_ORANGE, markerfacecolor="none", label="today's decisions")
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
        "The same model, deciding at each price as predict --gamma would.",
        _data_url(axes),
    )
