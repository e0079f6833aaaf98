"""What `fit` and `evaluate` both show."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

from edcli.causal.checks import Design
from edcli.costs.spec import costs_in_words
from edcli.evaluation.assessment import Assessment, MeanPerRow, Verdict
from edcli.evaluation.profit import RANDOM, Policy, RegretTable
from edcli.evaluation.totals import ScenarioFigures
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.text import figure, interval_text, mention, quoted


def percent_text(share: float | None, decimals: int = 2) -> str:
    """Rounding twice makes an exact half fall the same way, whatever the order of the sum behind it."""
    return "-" if share is None else f"{round(round(share, 10), decimals + 2) + 0.0:,.{decimals}%}"


def count_text(weight: float, whole_weight: float) -> str:
    return f"{weight:,.0f}" if whole_weight >= 100 else figure(weight, whole_weight)


def money_scale(table: RegretTable) -> float:
    return max(abs(policy.profit) for policy in table.policies.values())


_Column = tuple[Heading, Callable[[Policy], str]]


def _grid(table: RegretTable, columns: list[_Column]) -> Grid:
    rows = [
        [table.label(name) + ("" if policy.is_within_limits else " *"), *(cell(policy) for _, cell in columns)]
        for name, policy in table.policies.items()
    ]
    return Grid([Heading("policy", "name"), *(heading for heading, _ in columns)], rows, marked_row=0)


def money_grid(table: RegretTable) -> Grid:
    scale, actions = money_scale(table), table.policy_set.names.actions

    def rows_of(action: int) -> _Column:
        heading = Heading(actions[action], may_start_table=action > 0)
        return heading, lambda policy: f"{policy.rows_by_action[action]:,}"

    columns: list[_Column] = [(Heading("acted"), lambda policy: f"{policy.acted:,}")]
    if len(actions) > 1:
        columns = list(map(rows_of, range(len(actions))))
    if table.is_weighted:
        columns.append((Heading("weighted"), lambda policy: count_text(policy.weighted_acted, table.weight)))
    if not table.policy_set.is_incremental:
        columns.append((Heading("response"), lambda policy: percent_text(policy.response_rate, decimals=1)))
    if table["model"].spend is not None:
        columns.append((Heading("spend"), lambda policy: figure(policy.spend or 0.0, scale)))
    columns += [
        (Heading("profit", may_start_table=True), lambda policy: figure(policy.profit, scale)),
        (Heading("95% interval"), lambda policy: interval_text(policy.profit_interval, scale)),
    ]
    return _grid(table, columns)


def lead_grid(table: RegretTable) -> Grid:
    scale, is_incremental = money_scale(table), table.policy_set.is_incremental
    per_row = (policy.regret if is_incremental else policy.risk or 0 for policy in table.policies.values())
    per_row_scale = min((each for each in per_row if each > 0), default=0.0) / 10

    def of_others(text: Callable[[Policy], str]) -> Callable[[Policy], str]:
        return lambda policy: "" if policy.name == "model" else text(policy)

    columns: list[_Column] = [
        (Heading("lead"), of_others(lambda policy: figure(policy.lead, scale))),
        (Heading("95% interval"), of_others(lambda policy: interval_text(policy.lead_interval, scale))),
    ]
    if not is_incremental:
        columns += [
            (Heading("savings", may_start_table=True), lambda policy: percent_text(policy.savings)),
            (Heading("risk", may_start_table=True), lambda policy: figure(policy.risk or 0, per_row_scale)),
        ]
    return _grid(table, [*columns, (Heading("regret"), lambda policy: figure(policy.regret, per_row_scale))])


def policy_sections(title: str, assessment: Assessment, remarks: Sequence[str]) -> list[Section]:
    table, policy = assessment.table, assessment.policy
    terms = [f"At new costs. {costs_in_words(policy.new_costs)}"] if policy.new_costs else []
    if policy.limits:
        terms.append(f"Every model is held to {policy.limits.in_words()}.")
    if policy.limits.budget is not None and assessment.action_set.spend_depends_on_event:
        terms.append("The budget binds what a model expects to spend. The table has the true spend.")
    money: list[Paragraph | Grid] = [
        *map(Paragraph, [*remarks, *terms]),
        money_grid(table),
        Paragraph(" ".join(_money_legend(assessment)), "aside"),
    ]
    return [
        Section(title, money),
        Section("The model's lead, and the regret table", [lead_grid(table), Paragraph(_lead_legend(table), "aside")]),
        *effect_sections(assessment),
    ]


def _money_legend(assessment: Assessment) -> Iterator[str]:
    table, has_several = assessment.table, len(assessment.action_set) > 1
    if table.is_weighted:
        counts = "Each action's column counts" if has_several else "Acted counts"
        yield f"{counts} each row once. Weighted counts the rows that they stand for, as the other figures do."
    idle = quoted(table.label("none")) if table.policy_set.names.are_given else "acting on none"
    if table.policy_set.is_incremental:
        yield f"Profit is what a policy would cause over {idle}, after any spend. Rows of any action inform it."
    else:
        yield f"Response is the share of the rows acted on where {assessment.action_set.event_words}."
        yield f"Profit is what a policy earns over {idle}, after any spend. Hindsight knows every outcome."
    if has_several:
        yield "A policy with no action of its own gets the one that earns it most here."
    if table.over_limits:
        yield "* goes over the limits."
    if RANDOM in table.policies:
        yield "At random fills them with any rows."


def _lead_legend(table: RegretTable) -> str:
    start, best = "Lead is the model's profit less the policy's, on the same rows.", table.label(table.best)
    if table.policy_set.is_incremental:
        return f"{start} Regret is the profit per row below that of the best policy here ({best})."
    return (
        f"{start} Savings are the share of the cost saved, against the cheaper of all and none. Risk is the money lost "
        f"on wrong decisions, per row. Regret is the risk above that of the best real policy here ({best})."
    )


def unweighted_rows_remark(table: RegretTable) -> str:
    return " Each row is counted once, and money is weighted." if table.is_weighted else ""


def policies_json(table: RegretTable) -> list[dict[str, Any]]:
    return [
        {
            "name": policy.name,
            "acted": policy.acted,
            **_actions_json(policy, table),
            "weighted_acted": policy.weighted_acted,
            "response_rate": policy.response_rate,
            "spend": policy.spend,
            "within_limits": policy.is_within_limits,
            "profit": policy.profit,
            "profit_interval": policy.profit_interval,
            "lead": policy.lead,
            "lead_interval": policy.lead_interval,
            "cost": policy.cost,
            "risk": policy.risk,
            "savings": policy.savings,
            "regret": policy.regret,
            "regret_interval": policy.regret_interval,
        }
        for policy in table.policies.values()
    ]


def _actions_json(policy: Policy, table: RegretTable) -> dict[str, Any]:
    names = table.policy_set.names
    rows = dict(zip(names.actions, policy.rows_by_action, strict=True)) | {names.otherwise: table.rows - policy.acted}
    return {"actions": rows} if names.are_given else {}


def curve_section(assessment: Assessment) -> Section:
    profit = "Caused profit" if assessment.design else "Profit"
    return Section(f"{profit} by the share acted on, highest scores first", [assessment.curve])


def decile_section(assessment: Assessment) -> Section:
    curve = assessment.curve
    per_row_scale = max(abs(decile.realised_gain) for decile in curve.deciles) / 10
    total_scale = max(abs(decile.profit) for decile in curve.deciles)
    headings = list(map(Heading, ["top", "rows", "expected gain", "realised gain", "profit so far"]))
    rows = [
        [
            f"{decile.share:.0%}",
            f"{decile.rows:,}",
            figure(decile.expected_gain, per_row_scale),
            figure(decile.realised_gain, per_row_scale),
            figure(decile.profit, total_scale),
        ]
        for decile in curve.deciles
    ]
    acting = "its best action" if len(assessment.action_set) > 1 else "acting on it"
    legend = f"A row's gain is what {acting} earns over not acting."
    if assessment.design:
        legend += " The realised gains are estimates, and far noisier than the totals."
    legend += unweighted_rows_remark(assessment.table)
    return Section("Gains by decile of score", [Grid(headings, rows), Paragraph(legend, "aside")])


def verdict_section(verdict: Verdict) -> Section:
    return Section("", [Paragraph(verdict.text, "good" if verdict.is_good else "bad")])


# Each action's average effect in an experiment.


_DESIGN_WORDS: dict[Design, str] = {
    "randomised": "The features do not predict who got which action, as in a randomised test.",
    "stated": f"The chance of each action varies from row to row, and {mention('--propensity')} is taken on trust.",
    "observational": "This was no randomised test. The figures assume that nothing unrecorded drove the choice.",
}


def effect_sections(assessment: Assessment) -> list[Section]:
    """None without an experiment."""
    if assessment.design is None:
        return []
    action_set, effects = assessment.action_set, assessment.effects

    def cells(per_row: MeanPerRow) -> list[str]:
        low, high = per_row.interval
        scale = max(high - low, abs(per_row.mean) / 10)
        return [figure(per_row.mean, scale), interval_text(per_row.interval, scale)]

    headings = [
        Heading("action", "name"),
        Heading("rows"),
        Heading("effect"),
        Heading("95% interval"),
        Heading("gain", may_start_table=True),
        Heading("95% interval"),
    ]
    rows = [
        [name, f"{each.rows:,}", *cells(each.effect), *cells(each.gain)]
        for name, each in zip(action_set.names.actions, effects, strict=True)
    ]
    changed = "the value" if action_set.first.form == "value" else f"the chance that {action_set.event_words}"
    controls = assessment.table.rows - sum(each.rows for each in effects)
    legend = (
        f"The effect is the change in {changed}, against {quoted(action_set.names.otherwise)} ({controls:,} rows). "
        "The gain "
        "is what that earns after the costs."
    )
    content: list[Grid | Paragraph] = [
        Paragraph(_DESIGN_WORDS[assessment.design]),
        Grid(headings, rows),
        Paragraph(legend, "aside"),
    ]
    return [Section("Each action's average effect, per row", content)]


def effects_json(assessment: Assessment) -> dict[str, Any]:
    if assessment.design is None:
        return {}
    effects = [
        {
            "action": name,
            "rows": each.rows,
            "effect": each.effect.mean,
            "effect_interval": each.effect.interval,
            "gain": each.gain.mean,
            "gain_interval": each.gain.interval,
        }
        for name, each in zip(assessment.action_set.names.actions, assessment.effects, strict=True)
    ]
    return {"design": assessment.design, "effects": effects}


# The profit at each of the costs that --vary asks for.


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


def statistic_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
