"""What `fit` and `evaluate` both show."""

from typing import Any

from edcli.assess.bootstrap import Interval
from edcli.assess.curves import ProfitCurve
from edcli.assess.policies import RegretTable
from edcli.assess.verdict import Verdict
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.words import figure

_POLICY_WORDS = {"all": "act on all", "none": "act on none"}


def interval_text(interval: Interval, scale: float) -> str:
    low, high = interval
    return f"{figure(low, scale)} to {figure(high, scale)}"


def percent_text(share: float | None) -> str:
    return "-" if share is None else f"{round(share, 4) + 0.0:,.2%}"


def policy_grid(table: RegretTable) -> Grid:
    policies = table.policies.values()
    total_scale = max(abs(policy.profit) for policy in policies)
    per_row_scale = min((policy.risk for policy in policies if policy.risk > 0), default=0.0) / 10
    headings = [
        Heading("policy", "name"),
        Heading("acted"),
        Heading("profit"),
        Heading("95% interval"),
        Heading("savings", may_start_table=True),
        Heading("risk", may_start_table=True),
        Heading("regret"),
        Heading("95% interval"),
    ]
    rows = [
        [
            _POLICY_WORDS.get(policy.name, policy.name),
            f"{policy.acted:,}",
            figure(policy.profit, total_scale),
            interval_text(policy.profit_interval, total_scale),
            percent_text(policy.savings),
            figure(policy.risk, per_row_scale),
            figure(policy.regret, per_row_scale),
            interval_text(policy.regret_interval, per_row_scale),
        ]
        for policy in policies
    ]
    return Grid(headings, rows, marked_row=0)


def policy_section(title: str, table: RegretTable) -> Section:
    best = _POLICY_WORDS.get(table.best, table.best)
    legend = (
        f"Risk and regret are per row. Regret is against the best real policy here ({best}); hindsight is out of reach."
    )
    return Section(title, [policy_grid(table), Paragraph(legend, "aside")])


def policies_json(table: RegretTable) -> list[dict[str, Any]]:
    return [
        {
            "name": policy.name,
            "acted": policy.acted,
            "profit": policy.profit,
            "profit_interval": policy.profit_interval,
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


def decile_section(curve: ProfitCurve) -> Section:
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
    return Section("Gains by decile of score", [Grid(headings, rows)])


def verdict_section(verdict: Verdict) -> Section:
    return Section("", [Paragraph(verdict.text, "good" if verdict.is_good else "bad")])
