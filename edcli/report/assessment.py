"""What `fit` and `evaluate` both show."""

from collections.abc import Callable, Sequence
from typing import Any

from edcli.assess.curves import ProfitCurve
from edcli.assess.policies import RANDOM, Policy, RegretTable
from edcli.assess.verdict import Verdict
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.words import figure, interval_text
from edcli.workflows.assessment import Assessment

_POLICY_WORDS = {"all": "act on all", "none": "act on none", RANDOM: "at random"}


def percent_text(share: float | None, decimals: int = 2) -> str:
    return "-" if share is None else f"{round(share, decimals + 2) + 0.0:,.{decimals}%}"


def count_text(weight: float, whole_weight: float) -> str:
    return f"{weight:,.0f}" if whole_weight >= 100 else figure(weight, whole_weight)


def _policy_label(policy: Policy) -> str:
    return _POLICY_WORDS.get(policy.name, policy.name) + ("" if policy.is_within_limits else " *")


def money_scale(table: RegretTable) -> float:
    return max(abs(policy.profit) for policy in table.policies.values())


def _grid(table: RegretTable, columns: list[tuple[Heading, Callable[[Policy], str]]]) -> Grid:
    rows = [[_policy_label(policy), *(cell(policy) for _, cell in columns)] for policy in table.policies.values()]
    return Grid([Heading("policy", "name"), *(heading for heading, _ in columns)], rows, marked_row=0)


def money_grid(table: RegretTable) -> Grid:
    scale = money_scale(table)
    columns: list[tuple[Heading, Callable[[Policy], str]]] = [(Heading("acted"), lambda policy: f"{policy.acted:,}")]
    if table.is_weighted:
        columns.append((Heading("weighted"), lambda policy: count_text(policy.weighted_acted, table.weight)))
    columns.append((Heading("response"), lambda policy: percent_text(policy.response_rate, decimals=1)))
    if table["model"].spend is not None:
        columns.append((Heading("spend"), lambda policy: figure(policy.spend or 0.0, scale)))
    columns += [
        (Heading("profit", may_start_table=True), lambda policy: figure(policy.profit, scale)),
        (Heading("95% interval"), lambda policy: interval_text(policy.profit_interval, scale)),
    ]
    return _grid(table, columns)


def lead_grid(table: RegretTable) -> Grid:
    scale = money_scale(table)
    per_row_scale = min((policy.risk for policy in table.policies.values() if policy.risk > 0), default=0.0) / 10

    def of_others(text: Callable[[Policy], str]) -> Callable[[Policy], str]:
        return lambda policy: "" if policy.name == "model" else text(policy)

    return _grid(
        table,
        [
            (Heading("lead"), of_others(lambda policy: figure(policy.lead, scale))),
            (Heading("95% interval"), of_others(lambda policy: interval_text(policy.lead_interval, scale))),
            (Heading("savings", may_start_table=True), lambda policy: percent_text(policy.savings)),
            (Heading("risk", may_start_table=True), lambda policy: figure(policy.risk, per_row_scale)),
            (Heading("regret"), lambda policy: figure(policy.regret, per_row_scale)),
        ],
    )


def policy_sections(title: str, assessment: Assessment, remarks: Sequence[str] = ()) -> list[Section]:
    table, policy = assessment.table, assessment.policy
    terms = [f"At new costs. {policy.new_costs.in_words()}"] if policy.new_costs else []
    if policy.limits:
        terms.append(f"Every model is held to {policy.limits.in_words()}.")
    if policy.limits.budget is not None and assessment.costs.spend_depends_on_event:
        terms.append("The budget binds what a model expects to spend. The table has the true spend.")
    money_legend = [
        f"Response is the share of the rows acted on where {assessment.costs.event_words}.",
        "Profit is what a policy earns over acting on none, after any spend. Hindsight knows every outcome.",
    ]
    if table.is_weighted:
        money_legend.insert(
            0, "Acted counts the file's rows. Weighted counts the rows that they stand for, as the other figures do."
        )
    if table.over_limits:
        money_legend.append("* goes over the limits.")
    if RANDOM in table.policies:
        money_legend.append("At random fills them with any rows.")
    lead_legend = (
        "Lead is the model's profit less the policy's, on the same rows. Savings are the share of the cost saved, "
        "against the cheaper of all and none. Risk is the money lost on wrong decisions, per row. Regret is the risk "
        f"above that of the best real policy here ({_POLICY_WORDS.get(table.best, table.best)})."
    )
    money: list[Paragraph | Grid] = [
        *map(Paragraph, [*remarks, *terms]),
        money_grid(table),
        Paragraph(" ".join(money_legend), "aside"),
    ]
    return [
        Section(title, money),
        Section("The model's lead, and the regret table", [lead_grid(table), Paragraph(lead_legend, "aside")]),
    ]


def unweighted_rows_remark(table: RegretTable) -> str:
    return " Rows are counted as in the file, and money is weighted." if table.is_weighted else ""


def policies_json(table: RegretTable) -> list[dict[str, Any]]:
    return [
        {
            "name": policy.name,
            "acted": policy.acted,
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


def curve_section(curve: ProfitCurve) -> Section:
    return Section("Profit by the share acted on, highest scores first", [curve])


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
    legend = "A row's gain is what acting on it earns over not acting." + unweighted_rows_remark(assessment.table)
    return Section("Gains by decile of score", [Grid(headings, rows), Paragraph(legend, "aside")])


def verdict_section(verdict: Verdict) -> Section:
    return Section("", [Paragraph(verdict.text, "good" if verdict.is_good else "bad")])
