"""A regret table in one sentence."""

from dataclasses import dataclass

from edcli.assess.policies import RegretTable
from edcli.log import figure, quoted


@dataclass(frozen=True)
class Verdict:
    text: str
    is_good: bool


def constant_words(acts: bool, is_linear_hinge: bool) -> str:
    start = f"The model makes the same decision for every row: it {'acts on all' if acts else 'acts on none'}"
    if is_linear_hinge:
        return f"{start}, as a linear hinge does when one side's stakes dominate; try --loss logistic, or no --loss."
    return f"{start}; check the costs, or try more rows or more telling columns."


def verdict(table: RegretTable, is_linear_hinge: bool, is_automatic: bool) -> Verdict:
    model, constant = table["model"], table[table.constant]
    if model.acted in (0, table.rows):
        return Verdict(constant_words(model.acted > 0, is_linear_hinge), False)
    lead, (low, high) = model.profit - constant.profit, table.lead_interval
    rival = f"acting on {table.constant}"
    interval = f"95% interval {figure(low, lead)} to {figure(high, lead)}"
    if low > 0:
        beaten = (
            ""
            if table.best == "model"
            else f", but {quoted(table.best)} earns {figure(table[table.best].profit - model.profit)} more still"
        )
        return Verdict(f"The model earns {figure(lead)} more than {rival} ({interval}){beaten}.", True)
    advice = "more rows or more telling columns" if is_automatic else "more rows, or a fit that chooses its own method"
    judged = "worse than" if high < 0 else "no better than" if lead <= 0 else "not clearly better than"
    return Verdict(f"The model is {judged} {rival}: its lead is {figure(lead)} ({interval}); try {advice}.", False)
