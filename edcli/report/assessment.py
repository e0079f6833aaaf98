"""The sections that `fit` and `evaluate` share."""

from edcli.assess.curves import Curves
from edcli.assess.policies import Interval, RegretTable
from edcli.assess.verdict import Verdict
from edcli.log import figure
from edcli.report.document import Grid, Paragraph, Section
from edcli.workflows.assessment import Assessment

_NAMES = {"all": "act on all", "none": "act on none"}
_OUTCOMES = {
    (True, True): ("acted, rightly", "earned"),
    (True, False): ("acted, wrongly", "lost"),
    (False, False): ("did not act, wrongly", "missed"),
    (False, True): ("did not act, rightly", "saved"),
}


def span(interval: Interval, scale: float) -> str:
    return f"{figure(interval[0], scale)} to {figure(interval[1], scale)}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{round(share, 4) + 0.0:,.2%}"


def policy_grid(table: RegretTable) -> Grid:
    money = max(abs(policy.profit) for policy in table.policies)
    per_row = min((policy.risk for policy in table.policies if policy.risk > 0), default=0.0) / 10
    rows = [
        [
            _NAMES.get(policy.name, policy.name),
            f"{policy.acted:,}",
            figure(policy.profit, money),
            span(policy.profit_interval, money),
            percent(policy.savings),
            figure(policy.risk, per_row),
            figure(policy.regret, per_row),
            span(policy.regret_interval, per_row),
        ]
        for policy in table.policies
    ]
    headers = ["policy", "acted", "profit", "95% interval", "savings", "risk", "regret", "95% interval"]
    return Grid(headers, "nfffffff", rows, 0, (4, 5))


def policy_section(title: str, table: RegretTable) -> Section:
    best = _NAMES.get(table.best, table.best)
    legend = (
        f"Risk and regret are per row. Regret is against the best real policy here ({best}); hindsight is out of reach."
    )
    return Section(title, [policy_grid(table), Paragraph(legend, "aside")])


def curve_section(curves: Curves) -> Section:
    return Section("Profit by the share acted on, highest scores first", [curves])


def decile_section(curves: Curves) -> Section:
    per_row = max(abs(decile.realised_gain) for decile in curves.deciles) / 10
    money = max(abs(decile.profit) for decile in curves.deciles)
    rows = [
        [
            f"{d.share:.0%}",
            f"{d.rows:,}",
            figure(d.expected_gain, per_row),
            figure(d.realised_gain, per_row),
            figure(d.profit, money),
        ]
        for d in curves.deciles
    ]
    return Section(
        "Gains by decile of score",
        [Grid(["top", "rows", "expected gain", "realised gain", "profit so far"], "fffff", rows)],
    )


def confusion_section(assessment: Assessment) -> Section:
    confusion = assessment.table.confusion
    money = max(cell.stakes for cell in confusion)
    rows = [
        [
            _OUTCOMES[cell.acted, cell.right][0],
            f"{cell.rows:,}",
            figure(cell.stakes, money),
            _OUTCOMES[cell.acted, cell.right][1],
        ]
        for cell in confusion
    ]
    section = Section("The model's decisions, in money", [Grid(["decision", "rows", "stakes", ""], "nffn", rows)])
    if assessment.surrogate_risk is not None:
        section.blocks.append(Paragraph(f"Surrogate risk: {assessment.surrogate_risk:,.6g} per row."))
    return section


def verdict_section(verdict: Verdict) -> Section:
    return Section("", [Paragraph(verdict.text, "good" if verdict.is_good else "bad")])
