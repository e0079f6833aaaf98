"""A regret table in a sentence or two."""

from dataclasses import dataclass

from edcli.assess.policies import RANDOM, STANDARD_POLICIES, Policy, RegretTable
from edcli.words import figure, interval_text, quoted


@dataclass(frozen=True)
class Verdict:
    text: str
    is_good: bool


def constant_model_words(acts: bool, is_linear_hinge: bool) -> str:
    start = f"The model makes the same decision for every row: it {'acts on all' if acts else 'acts on none'}"
    if is_linear_hinge:
        return f"{start}, as a linear hinge does when one side's stakes dominate; try --loss logistic, or no --loss."
    return f"{start}; check the costs, or try more rows or more telling columns."


def rival_words(name: str) -> str:
    if name == RANDOM:
        return "acting at random"
    return f"acting on {name}" if name in STANDARD_POLICIES else quoted(name)


def verdict_on(table: RegretTable, only_decision: bool | None, is_linear_hinge: bool, is_automatic: bool) -> Verdict:
    """Out of fold, the table is that of the folds' models, which may vary where the saved one has `only_decision`."""
    model = table["model"]
    if table.is_limited and not model.acted:
        return Verdict("Within the limits, the model acts on no row.", is_good=False)
    if only_decision is None and model.acted in (0, table.rows) and not table.is_limited:
        only_decision = model.acted > 0
    if only_decision is not None:
        return Verdict(constant_model_words(only_decision, is_linear_hinge), is_good=False)
    strongest = max(table.rivals, key=lambda rival: rival.profit)
    closest = table.closest_rival
    is_good = closest.lead_interval[0] > 0
    if strongest.lead_interval[0] > 0:
        text = (
            f"The model earns {figure(strongest.lead)} more than {rival_words(strongest.name)} ({_interval(strongest)})"
        )
        text += (
            "." if is_good else f", but is not clearly better than {rival_words(closest.name)} ({_interval(closest)})."
        )
    else:
        text = _shortfall(strongest, is_automatic)
    if not strongest.is_within_limits:
        text += " That rule goes over the limits, which bind only models."
    return Verdict(text, is_good)


def _interval(rival: Policy) -> str:
    low, high = rival.lead_interval
    scale = rival.lead or high - low
    return f"95% interval {interval_text(rival.lead_interval, scale)}"


def _shortfall(rival: Policy, is_automatic: bool) -> str:
    if rival.lead_interval[1] < 0:
        standing = "worse than"
    elif rival.lead <= 0:
        standing = "no better than"
    else:
        standing = "not clearly better than"
    text = f"The model is {standing} {rival_words(rival.name)}: its lead is {figure(rival.lead)} ({_interval(rival)})"
    if rival.name not in (*STANDARD_POLICIES, RANDOM):
        return f"{text}."
    advice = "more rows or more telling columns" if is_automatic else "more rows, or a fit that chooses its own method"
    return f"{text}; try {advice}."
