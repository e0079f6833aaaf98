"""The parts of an assessment that `fit` and `evaluate` both show: the verdict, the policies, effects and deciles."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from edcli.causal.checks import StudyDesign
from edcli.costs.spec import costs_in_words
from edcli.data.outcomes import SIDE_WORDS
from edcli.evaluation.assessment import Assessment, LogFigures, Verdict
from edcli.evaluation.intervals import Interval
from edcli.evaluation.profit import LOGGED, RANDOM, STANDARD_POLICIES, Policy, RegretTable
from edcli.report.document import Grid, Heading, Paragraph, Section, fields_json
from edcli.text import counted, figure, interval_text, mention, quoted

DESIGN_WORDS: dict[StudyDesign, str] = {
    "randomised": "The features do not predict who got which action, as in a randomised test.",
    "stated": f"The chance of each action varies from row to row, and {mention('--propensity')} is taken on trust.",
    "observational": "This was no randomised test. The figures assume that nothing unrecorded drove the choice.",
    "logged": "The log's random draws are the experiment. These averages are over the rows that they cover.",
}

MORE = Section(
    "", [Paragraph(f"The interval is the lead's, and regret is per row. {mention('--details')} has more.", "aside")]
)

# A grid's heading, and the function that gives a policy's cell under it.
_Column = tuple[Heading, Callable[[Policy], str]]


def verdict_section(verdict: Verdict) -> Section:
    return Section("", [Paragraph(verdict.text, "good" if verdict.is_good else "bad")])


def policy_sections(title: str, assessment: Assessment, remarks: Sequence[str], in_detail: bool) -> list[Section]:
    """Show the policies, and an experiment's effects. In detail there are two grids, with their legends."""
    table, words = assessment.table, list(map(Paragraph, [*remarks, *terms_of(assessment)]))
    if not in_detail:
        footnote = [Paragraph(notes, "aside")] if (notes := " ".join(table_notes(assessment))) else []
        return [Section(title, [*words, summary_grid(assessment), *footnote]), *_effect_sections(assessment, False)]
    return [
        Section(title, [*words, money_grid(table), Paragraph(" ".join(_money_legend(assessment)), "aside")]),
        Section("The model's lead, and the regret table", [lead_grid(table), Paragraph(_lead_legend(table), "aside")]),
        *_effect_sections(assessment, True),
    ]


def terms_of(assessment: Assessment) -> Iterator[str]:
    """Say under which costs and limits the policies were judged, and what a log could show."""
    table, policy = assessment.table, assessment.policy
    if policy.new_costs:
        yield f"At new costs. {costs_in_words(policy.new_costs)}"
    if policy.limits:
        yield f"Models and rules are held to {policy.limits.in_words()}."
    if policy.limits.budget is not None and assessment.action_set.spend_depends_on_event:
        spend = "the true spend" if table.policy_set.knows_all_outcomes else "the spend that the outcomes show"
        yield f"A model keeps to the budget by a cautious estimate. The table has {spend}."
    if assessment.log:
        yield from _log_words(assessment.log)


def _log_words(log: LogFigures) -> Iterator[str]:
    """Say what a decision log could show, and so why any figure is unknown."""
    drawn = (
        f"At random, {counted(log.held_out, 'row')} were held out and {log.explored:,} explored. Each line is for a "
        "policy's whole plan, with none held out."
    )
    if log.expected_gain is None or log.realised_gain is None:
        yield f"{drawn} Only what acting causes counts."
    else:
        sign, what = (1, "acting on them would earn") if log.observed == "acted" else (-1, "skipping them would save")
        expected, realised = (figure(sign * gain, log.realised_gain) for gain in (log.expected_gain, log.realised_gain))
        yield (
            f"Only the {counted(log.seen_rows, 'row')} {SIDE_WORDS[log.observed]} could show an outcome. The model "
            f"expected that {what} {expected}, and it came to {realised}."
        )
        if log.held_out + log.explored:
            yield f"{drawn} The rows that were seen stand for those that had the same chance."
    if log.unknown_rows:
        flags = {"acted": ["--explore"], "skipped": ["--holdout"], "both": ["--holdout", "--explore"]}[log.observed]
        used = ["--holdout"] * (log.held_out > 0) + ["--explore"] * (log.explored > 0)
        unused = " and ".join(mention(flag) for flag in flags if flag not in used)
        yield (
            f"A dash marks a figure that depends on {counted(log.unknown_rows, 'row')} with too few random draws among "
            f"them, or none. To measure those, predict with {unused or 'a larger ' + ' or '.join(map(mention, flags))}."
        )


def summary_grid(assessment: Assessment) -> Grid:
    """Tabulate each policy's actions, profit and regret, and the model's lead over it. A budget adds the spend."""
    table = assessment.table
    spend = _spend_columns(table) if assessment.policy.limits.budget is not None else []
    profit, (lead, interval) = _profit_columns(table)[0], _lead_columns(table)
    lead = Heading("model's lead", may_start_table=True), lead[1]
    return _policy_grid(table, [*_acted_columns(table), *spend, profit, lead, interval, _regret_columns(table)[-1]])


def money_grid(table: RegretTable) -> Grid:
    """Tabulate each policy's actions and profit."""
    columns = _acted_columns(table)
    if not table.policy_set.is_incremental:
        columns.append((Heading("response"), lambda policy: percent_text(policy.response_rate, decimals=1)))
    return _policy_grid(table, [*columns, *_spend_columns(table), *_profit_columns(table)])


def lead_grid(table: RegretTable) -> Grid:
    """Tabulate the model's lead over each policy, and each policy's regret."""
    return _policy_grid(table, [*_lead_columns(table), *_regret_columns(table)])


def _acted_columns(table: RegretTable) -> list[_Column]:
    actions = table.policy_set.names.actions

    def rows_of(action: int) -> _Column:
        heading = Heading(actions[action] if len(actions) > 1 else "acted", may_start_table=action > 0)
        return heading, lambda policy: f"{policy.rows_by_action[action]:,}"

    columns = list(map(rows_of, range(len(actions))))
    if table.is_weighted:
        columns.append((Heading("weighted"), lambda policy: count_text(policy.weighted_acted, table.weight)))
    return columns


def _spend_columns(table: RegretTable) -> list[_Column]:
    scale = money_scale(table)
    return [] if table["model"].spend is None else [(Heading("spend"), lambda policy: figure(policy.spend or 0, scale))]


def _profit_columns(table: RegretTable) -> list[_Column]:
    scale = money_scale(table)
    return [
        (Heading("profit", may_start_table=True), lambda policy: figure(policy.profit, scale)),
        (Heading("95% interval"), lambda policy: interval_text(policy.profit_interval, scale)),
    ]


def _lead_columns(table: RegretTable) -> list[_Column]:
    scale = money_scale(table)

    def of_others(text: Callable[[Policy], str]) -> Callable[[Policy], str]:
        return lambda policy: "" if policy.name == "model" else text(policy)

    return [
        (Heading("lead"), of_others(lambda policy: figure(policy.lead, scale))),
        (Heading("95% interval"), of_others(lambda policy: interval_text(policy.lead_interval, scale))),
    ]


def _regret_columns(table: RegretTable) -> list[_Column]:
    """List the savings and the risk, if every outcome is known, and then the regret."""
    knows_all_outcomes = table.policy_set.knows_all_outcomes
    per_row = (policy.risk or 0 if knows_all_outcomes else policy.regret for policy in table.policies.values())
    scale = min((each for each in per_row if each > 0), default=0.0) / 10
    of_known: list[_Column] = [
        (Heading("savings", may_start_table=True), lambda policy: percent_text(policy.savings)),
        (Heading("risk", may_start_table=True), lambda policy: figure(policy.risk or 0, scale)),
    ]
    return [*of_known * knows_all_outcomes, (Heading("regret"), lambda policy: figure(policy.regret, scale))]


def _policy_grid(table: RegretTable, columns: list[_Column]) -> Grid:
    rows = [
        [table.label(name) + ("" if policy.within_limits else " *"), *(cell(policy) for _, cell in columns)]
        for name, policy in table.policies.items()
    ]
    return Grid([Heading("policy", "name"), *(heading for heading, _ in columns)], rows, marked_row=0)


def _money_legend(assessment: Assessment) -> Iterator[str]:
    table = assessment.table
    idle = quoted(table.label("none")) if table.policy_set.names.are_given else "acting on none"
    if table.policy_set.is_incremental:
        yield f"Profit is what a policy would cause over {idle}, after any spend. Rows of any action inform it."
    else:
        yield f"Response is the share of the rows acted on where {assessment.action_set.event_words}."
        yield f"Profit is what a policy earns over {idle}, after any spend."
    if table.policy_set.knows_all_outcomes:
        yield "Hindsight knows every outcome."
    yield from table_notes(assessment)


def table_notes(assessment: Assessment) -> Iterator[str]:
    """Explain the lines and columns that only some tables have."""
    table, has_several = assessment.table, len(assessment.action_set) > 1
    if table.is_weighted:
        counts = "Each action's column counts" if has_several else "Acted counts"
        yield f"{counts} each row once. Weighted counts the rows that they stand for, as the other figures do."
    if LOGGED in table.policies:
        yield "Logged is the plan in the log. To judge the model as it ran, give the limits and costs that it had."
    if has_several:
        yield "A policy with no action of its own gets the one that earns it most here."
    if table.over_limits:
        yield "* goes over the limits."
    if RANDOM in table.policies:
        yield "At random fills them with any rows."


def _lead_legend(table: RegretTable) -> str:
    start, best = "Lead is the model's profit less the policy's, on the same rows.", table.label(table.best)
    if not table.policy_set.knows_all_outcomes:
        return f"{start} Regret is the profit per row below that of the best policy here ({best})."
    constant = "at random" if RANDOM in table.policies else "all"
    return (
        f"{start} Savings are the share of the cost saved, against the cheaper of {constant} and none. Risk is the "
        f"money lost on wrong decisions, per row. Regret is the risk above that of the best real policy here "
        f"({best})."
    )


def _effect_sections(assessment: Assessment, in_detail: bool) -> list[Section]:
    """Show each action's average effect, if the rows are an experiment's."""
    if assessment.design is None:
        return []
    action_set, effects = assessment.action_set, assessment.effects

    def cells(mean: float, interval: Interval) -> list[str]:
        low, high = interval
        scale = max(high - low, abs(mean) / 10)
        return [figure(mean, scale), interval_text(interval, scale)]

    headings = [
        Heading("action", "name"),
        Heading("rows"),
        Heading("effect"),
        Heading("95% interval"),
        Heading("gain", may_start_table=True),
        Heading("95% interval"),
    ]
    rows = [
        [name, f"{each.rows:,}", *cells(each.effect, each.effect_interval), *cells(each.gain, each.gain_interval)]
        for name, each in zip(action_set.names.actions, effects, strict=True)
    ]
    changed = "the value" if action_set.first.form == "value" else f"the chance that {action_set.event_words}"
    controls = assessment.table.rows - sum(each.rows for each in effects)
    of_controls = "" if assessment.log else f" ({controls:,} rows)"
    legend = (
        f"The effect is the change in {changed}, against {quoted(action_set.names.otherwise)}{of_controls}. "
        "The gain is what that earns after the costs."
    )
    design, legends = Paragraph(DESIGN_WORDS[assessment.design]), [Paragraph(legend, "aside")] * in_detail
    return [Section("Each action's average effect, per row", [design, Grid(headings, rows), *legends])]


def curve_section(assessment: Assessment) -> Section:
    profit = "Caused profit" if assessment.design else "Profit"
    return Section(
        f"{profit} by the share{of_known_rows(assessment)} acted on, highest scores first", [assessment.curve]
    )


def of_known_rows(assessment: Assessment) -> str:
    """Give the words that follow a share on the curve, if that leaves out the rows whose gain is unknown."""
    return " of the known rows" if assessment.log and assessment.log.unknown_rows else ""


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
    if assessment.design or (assessment.log and assessment.log.held_out + assessment.log.explored):
        legend += " The realised gains are estimates, and far noisier than the totals."
    if assessment.log and assessment.log.unknown_rows:
        legend += " The rows whose gain is unknown are left out."
    legend += unweighted_rows_remark(assessment.table)
    return Section("Gains by decile of score", [Grid(headings, rows), Paragraph(legend, "aside")])


def policies_json(table: RegretTable) -> list[dict[str, Any]]:
    names, documents = table.policy_set.names, []
    for policy in table.policies.values():
        document: dict[str, Any] = {"name": policy.name, "acted": policy.acted}
        if names.are_given:
            rows_by_action = dict(zip(names.actions, policy.rows_by_action, strict=True))
            document["actions"] = rows_by_action | {names.otherwise: table.rows - policy.acted}
        documents.append(document | fields_json(policy, without=("rows_by_action", "only_action")))
    if table.policy_set.is_one_sided:
        documents.insert(STANDARD_POLICIES.index("hindsight"), dict.fromkeys(documents[0]) | {"name": "hindsight"})
    return documents


def effects_json(assessment: Assessment) -> dict[str, Any]:
    """Return the keys that only an experiment or a decision log has."""
    of_log = (
        {"log": fields_json(assessment.log) | {"known_part": assessment.table.known_part}} if assessment.log else {}
    )
    if assessment.design is None:
        return of_log
    by_action = zip(assessment.action_set.names.actions, assessment.effects, strict=True)
    effects = [{"action": name, **fields_json(effect)} for name, effect in by_action]
    return {"design": assessment.design, "effects": effects} | of_log


def unweighted_rows_remark(table: RegretTable) -> str:
    return " Each row is counted once, and money is weighted." if table.is_weighted else ""


def percent_text(share: float | None, decimals: int = 2) -> str:
    """Format a share. It is rounded twice, so that an exact half falls one way whatever the order of its sum."""
    return "-" if share is None else f"{round(round(share, 10), decimals + 2) + 0.0:,.{decimals}%}"


def count_text(weight: float, whole_weight: float) -> str:
    """Format a weighted count of rows, with decimals only if the whole weight is small."""
    return f"{weight:,.0f}" if whole_weight >= 100 else figure(weight, whole_weight)


def money_scale(table: RegretTable) -> float:
    """Return the size of the largest profit, which sets the decimals of all the table's money."""
    return scale_of(
        each
        for policy in table.policies.values()
        for each in (policy.profit, policy.lead * (table.known_part is not None))
    )


def scale_of(sums: Iterable[float]) -> float:
    """Return the size of the largest sum that is known."""
    return max((abs(each) for each in sums if not math.isnan(each)), default=0.0)
