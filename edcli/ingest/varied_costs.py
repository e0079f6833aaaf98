"""The costs that --vary asks for."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from edcli.costs.expression import Expression, column_text
from edcli.costs.flag_text import number_or_share, refuse_relative_change, split_name
from edcli.costs.flags import NewCosts
from edcli.costs.forms import Costs
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.spelling import loose_name
from edcli.tables.table import ColumnNames
from edcli.words import quoted

_MOST_SCENARIOS = 100


@dataclass(frozen=True)
class Variation:
    name: str
    values: tuple[float, ...]


@dataclass(frozen=True)
class CostScenario:
    values: dict[str, float]
    new_costs: NewCosts


def read_variations(texts: Sequence[str]) -> list[Variation]:
    variations = []
    for text in texts:
        name, listed = split_name(text, "--vary")
        if name is None:
            raise UsageError(f"--vary {quoted(text)}: give a name and its values, as in --vary gamma:0.68,0.88.")
        for value in listed.split(","):
            refuse_relative_change(value, "--vary")
        values = [number_or_share(value, "--vary") for value in listed.split(",")]
        if len(set(values)) < len(values) or re.search(r",0\d", listed):
            raise UsageError(
                f"--vary {quoted(text)}: commas part the values, which must differ. "
                "Write decimals with a point, and thousands with no mark."
            )
        variations.append(Variation(name, tuple(values)))
    if len({loose_name(variation.name) for variation in variations}) < len(variations):
        raise UsageError("--vary: a name comes twice. Give all its values at once, as in --vary gamma:0.68,0.88.")
    if (count := math.prod(len(variation.values) for variation in variations)) > _MOST_SCENARIOS:
        raise UsageError(f"--vary: that makes {count:,} scenarios, and the limit is {_MOST_SCENARIOS}.")
    return variations


def costs_of_today(new_costs: NewCosts, variations: Sequence[Variation], names: ColumnNames) -> NewCosts:
    """A cost with a new word has no value of its own, so it stays as the model was fitted."""
    new_words = {loose_name(variation.name) for variation in variations if names.get(variation.name) is None}
    if not new_words:
        return new_costs
    return {flag: text for flag, text in new_costs.items() if new_words.isdisjoint(_words_in(text, flag, names))}


def scenarios_of(
    costs: Costs, new_costs: NewCosts, variations: Sequence[Variation], names: ColumnNames
) -> list[CostScenario]:
    """One for each combination of values."""
    if not variations:
        return []
    texts = costs.restatable() | dict(new_costs)
    flags_by_name = {variation.name: _flags_with(variation.name, texts, costs, names) for variation in variations}
    for name, flag in ((name, flag) for name, flags in flags_by_name.items() for flag in flags):
        is_whole_flag = loose_name(name) not in _words_in(texts[flag], flag, names)
        if is_whole_flag and (
            others := [other for other in flags_by_name if other != name and flag in flags_by_name[other]]
        ):
            raise UsageError(f"--vary {quoted(name)} sets all of {flag}, so {quoted(others[0])} cannot vary within it.")
    scenarios = []
    for numbers in itertools.product(*(variation.values for variation in variations)):
        values, changed = dict(zip(flags_by_name, numbers, strict=True)), dict(new_costs)
        for name, flags in flags_by_name.items():
            for flag in flags:
                changed[flag] = _with_value(changed.get(flag, texts[flag]), flag, name, values[name], names)
        scenarios.append(CostScenario(values, changed))
    return scenarios


def _flags_with(name: str, texts: dict[str, str], costs: Costs, names: ColumnNames) -> list[str]:
    """Those whose cost has the word. If none has, it may be the name of a flag, such as gamma."""
    word = loose_name(name)
    flags = [flag for flag, text in texts.items() if word in _words_in(text, flag, names)]
    if flags := flags or [flag for flag in texts if loose_name(flag) == word]:
        return flags
    if word in ("top", "budget"):
        raise UsageError(f"--vary {quoted(name)}: only costs can vary. Run evaluate once for each --{word}.")
    if not texts or word in map(loose_name, costs.known_afterwards):
        raise UsageError(
            f"--vary {quoted(name)}: only a cost that is known when deciding can vary. For others, fit again."
        )
    raise UsageError(
        f"--vary {quoted(name)}: no cost has that word. Vary one of {', '.join(flag[2:] for flag in texts)}, or a "
        f"column in one, or use the word in a new cost, as in {next(iter(texts))} {quoted(column_text(name))}."
    )


def _as_expression(text: str, flag: str, names: ColumnNames) -> Expression:
    column = None if text.replace(".", "").isdigit() else names.get(text, loosely=False)
    return parse(column_text(column) if column else text, flag)


def _words_in(text: str, flag: str, names: ColumnNames) -> list[str]:
    return list(map(loose_name, _as_expression(text, flag, names).columns))


def _with_value(text: str, flag: str, name: str, value: float, names: ColumnNames) -> str:
    number = f"{value:.15g}" if value >= 0 else f"({value:.15g})"
    expression = _as_expression(text, flag, names)
    if loose_name(name) in map(loose_name, expression.text_columns):
        raise UsageError(f"--vary {quoted(name)}: {flag} compares that column with text, so it can take no number.")
    if loose_name(name) not in map(loose_name, expression.columns):  # It is the flag's own name.
        return number
    return expression.rewritten(lambda word: number if loose_name(word) == loose_name(name) else column_text(word))
