"""A regret table in one sentence."""

from dataclasses import dataclass

from edcli.assess.policies import RegretTable
from edcli.words import figure, quoted


@dataclass(frozen=True)
class Verdict:
    text: str
    is_good: bool


def constant_model_words(acts: bool, is_linear_hinge: bool) -> str:
    start = f"The model makes the same decision for every row: it {'acts on all' if acts else 'acts on none'}"
    if is_linear_hinge:
        return f"{start}, as a linear hinge does when one side's stakes dominate; try --loss logistic, or no --loss."
    return f"{start}; check the costs, or try more rows or more telling columns."


def verdict_on(table: RegretTable, only_decision: bool | None, is_linear_hinge: bool, is_automatic: bool) -> Verdict:
    """Out of fold, the table is that of the folds' models, which may vary where the saved one has `only_decision`."""
    model = table["model"]
    if only_decision is None and model.acted in (0, table.rows):
        only_decision = model.acted > 0
    if only_decision is not None:
        return Verdict(constant_model_words(only_decision, is_linear_hinge), is_good=False)
    lead = model.profit - table[table.best_constant].profit
    low, high = table.lead_interval
    rival = f"acting on {table.best_constant}"
    interval = f"95% interval {figure(low, lead)} to {figure(high, lead)}"
    if low > 0:
        text = f"The model earns {figure(lead)} more than {rival} ({interval})"
        if table.best != "model":
            text += f", but {quoted(table.best)} earns {figure(table[table.best].profit - model.profit)} more still"
        return Verdict(f"{text}.", is_good=True)
    if high < 0:
        standing = "worse than"
    elif lead <= 0:
        standing = "no better than"
    else:
        standing = "not clearly better than"
    advice = "more rows or more telling columns" if is_automatic else "more rows, or a fit that chooses its own method"
    text = f"The model is {standing} {rival}: its lead is {figure(lead)} ({interval}); try {advice}."
    return Verdict(text, is_good=False)
