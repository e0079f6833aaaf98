"""A regret table in a sentence or two."""

from dataclasses import dataclass

from edcli.assess.policies import RANDOM, STANDARD_POLICIES, Lineup, Policy, RegretTable
from edcli.costs.names import NO_ACTION
from edcli.words import figure, interval_text, quoted


@dataclass(frozen=True)
class Verdict:
    text: str
    is_good: bool


_ONE_FOR_ALL = "As far as these rows show, one action for everyone is as good"


def constant_model_words(action: int, lineup: Lineup, is_linear_hinge: bool) -> str:
    if lineup.names.are_given:
        decision = quoted(lineup.names.for_all(action))
    else:
        decision = "it acts on none" if action == NO_ACTION else "it acts on all"
    start = f"The model makes the same decision for every row: {decision}"
    if is_linear_hinge:
        return f"{start}, as a linear hinge does when one side's stakes dominate; try --loss logistic, or no --loss."
    if lineup.is_caused:
        return f"{start}. {_ONE_FOR_ALL}."
    return f"{start}; check the costs, or try more rows or more telling columns."


def rival_words(table: RegretTable, name: str) -> str:
    if table.lineup.names.are_given or name not in (*STANDARD_POLICIES, RANDOM):
        return quoted(table.label(name))
    return "acting at random" if name == RANDOM else f"acting on {name}"


def verdict_on(table: RegretTable, only_action: int | None, is_linear_hinge: bool, is_automatic: bool) -> Verdict:
    """Out of fold, the table is that of the folds' models, which may vary where the saved one has `only_action`."""
    model = table["model"]
    if table.is_limited and not model.acted:
        return Verdict("Within the limits, the model acts on no row.", is_good=False)
    if only_action is None and not table.is_limited and (not model.acted or table.rows in model.rows_by_action):
        only_action = model.rows_by_action.index(table.rows) if model.acted else NO_ACTION
    if only_action is not None:
        return Verdict(constant_model_words(only_action, table.lineup, is_linear_hinge), is_good=False)
    strongest = max(table.rivals, key=lambda rival: rival.profit)
    closest = table.closest_rival
    is_good = closest.lead_interval[0] > 0
    if strongest.lead_interval[0] > 0:
        rival, closest_rival = rival_words(table, strongest.name), rival_words(table, closest.name)
        text = f"The model earns {figure(strongest.lead)} more than {rival} ({_interval(strongest)})"
        text += "." if is_good else f", but is not clearly better than {closest_rival} ({_interval(closest)})."
    else:
        text = _shortfall(table, strongest, is_automatic)
    if not strongest.is_within_limits:
        text += " That rule goes over the limits, which bind only models."
    return Verdict(text, is_good)


def _interval(rival: Policy) -> str:
    low, high = rival.lead_interval
    scale = rival.lead or high - low
    return f"95% interval {interval_text(rival.lead_interval, scale)}"


def _shortfall(table: RegretTable, rival: Policy, is_automatic: bool) -> str:
    if rival.lead_interval[1] < 0:
        standing = "worse than"
    elif rival.lead <= 0:
        standing = "no better than"
    else:
        standing = "not clearly better than"
    text = f"The model is {standing} {rival_words(table, rival.name)}"
    text += f": its lead is {figure(rival.lead)} ({_interval(rival)})"
    if rival.name not in (*STANDARD_POLICIES, RANDOM):
        return f"{text}."
    if table.lineup.is_caused and rival.name != RANDOM:
        return f"{text}. {_one_for_all(rival)}."
    advice = "more rows or more telling columns" if is_automatic else "more rows, or a fit that chooses its own method"
    return f"{text}; try {advice}."


def _one_for_all(rival: Policy) -> str:
    which = ", and that is to do nothing" if rival.name == "none" else ""
    if rival.lead_interval[1] < 0:
        return f"One action for everyone does better{which}"
    return f"{_ONE_FOR_ALL}{which}{'. More rows may tell otherwise' if rival.lead > 0 else ''}"
