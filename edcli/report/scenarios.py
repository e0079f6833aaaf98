"""The profit at each of the costs that --vary asks for."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from edcli.assess.policies import RegretTable
from edcli.report.assessment import count_text, money_scale
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.words import figure
from edcli.workflows.scenario_meter import ScenarioFigures

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "worst": min}


def scenario_section(scenarios: list[ScenarioFigures], table: RegretTable) -> Section:
    scale = money_scale(table)
    rows = [
        [
            ", ".join(f"{value:.15g}" for value in scenario.values.values()),
            count_text(scenario.weighted_acted, table.weight)
            if table.is_weighted
            else f"{scenario.weighted_acted:,.0f}",
            figure(scenario.profit, scale),
            figure(scenario.kept_profit, scale),
        ]
        for scenario in scenarios
    ]
    for name, profits in _summaries(scenarios).items():
        rows.append([name, "", *(figure(profit, scale) for profit in profits.values())])
    headings = [
        Heading(", ".join(scenarios[0].values), "name"),
        Heading("acted, weighted" if table.is_weighted else "acted"),
        Heading("profit, deciding again"),
        Heading("with today's decisions"),
    ]
    legend = [Paragraph("Today's decisions are kept even where they would go over a budget.", "aside")]
    return Section("What if", [Grid(headings, rows), *(legend if table.is_limited else [])])


def scenarios_json(scenarios: list[ScenarioFigures]) -> dict[str, Any]:
    listed = [
        {
            "values": scenario.values,
            "weighted_acted": scenario.weighted_acted,
            "profit": scenario.profit,
            "kept_profit": scenario.kept_profit,
        }
        for scenario in scenarios
    ]
    return {"scenarios": listed, "over_scenarios": _summaries(scenarios)}


def _summaries(scenarios: list[ScenarioFigures]) -> dict[str, dict[str, float]]:
    profits, kept_profits = [each.profit for each in scenarios], [each.kept_profit for each in scenarios]
    return {name: {"profit": of(profits), "kept_profit": of(kept_profits)} for name, of in _SUMMARIES.items()}
