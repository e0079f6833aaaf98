"""Overriding a fitted model's costs: once with flags such as --gamma, or in many scenarios with --vary."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edcli.costs.bind import CostKey, NamedCosts, texts_for
from edcli.costs.expression import Expression, column_text, number_or_share, parse, split_name
from edcli.costs.prices import bind_expression
from edcli.costs.spec import MATRIX_FLAGS, ActionSet, Costs
from edcli.errors import UsageError
from edcli.io.table import ColumnNames
from edcli.spelling import loose_name
from edcli.text import mention, quoted

_MOST_SCENARIOS = 100
_SIGNED_SHARE = re.compile(r"\s*[-+]\s*[0-9.]+%\s*")
_EXAMPLE = mention("--vary", "gamma:0.68,0.88", in_python="`vary={'gamma': [0.68, 0.88]}`")


def overridden(costs: Costs, new_costs: Mapping[str, str], names: ColumnNames) -> Costs:
    """Replace some of a model's costs. `new_costs` maps flags such as --gamma to their new texts."""
    texts = costs.overridable()
    for flag, text in new_costs.items():
        _check_can_change(costs, flag)
        _refuse_relative_change(text, flag)
        texts[flag] = bind_expression(text, flag, names)
        if set(parse(texts[flag]).columns) & set(map(names.get, costs.known_afterwards)):
            raise UsageError(f"{mention(flag, quoted(text))}: it uses a column that is only known afterwards.")
    if costs.matrix is not None:
        return costs.replace(matrix=MATRIX_FLAGS.map(texts.__getitem__))
    changed = costs.replace(gamma=texts.get("--gamma"))
    changed.check_constants()
    return changed


def _check_can_change(costs: Costs, flag: str) -> None:
    texts = costs.overridable()
    if flag not in texts:
        way = f"Change them with {', '.join(map(mention, texts))}, or fit" if texts else "Fit"
        raise UsageError(f"{mention(flag)}: this model's costs have no {flag[2:]}. {way} it again with the new costs.")
    if not costs.is_known(texts[flag]):
        raise UsageError(
            f"{mention(flag)}: this model learned that cost, which was not known when deciding. Fit it again."
        )


def _refuse_relative_change(text: str, flag: str) -> None:
    """Refuse a cost such as `+30%`, which would be read as 0.3 and is hardly meant so."""
    if _SIGNED_SHARE.fullmatch(text):
        raise UsageError(
            f"{mention(flag, quoted(text.strip()))}: give the new cost itself, not its change. For 30% more than "
            "0.68, write '0.68 * 1.3'."
        )


@dataclass(frozen=True)
class Variation:
    """The values that one --vary gives to a cost, or to a word in the costs."""

    name: str
    values: tuple[float, ...]


@dataclass(frozen=True)
class CostScenario:
    """One value for each varied name, and the costs that result."""

    values: dict[str, float]
    new_costs: NamedCosts


def read_variations(texts: Sequence[str]) -> list[Variation]:
    """Parse the texts of --vary, each of which is `NAME:VALUE,VALUE,...`."""
    variations = []
    for text in texts:
        name, listed = split_name(text, "--vary")
        if name is None:
            raise UsageError(f"{mention('--vary', quoted(text))}: give a name and its values, as in {_EXAMPLE}.")
        for value in listed.split(","):
            _refuse_relative_change(value, "--vary")
        values = [number_or_share(value, "--vary") for value in listed.split(",")]
        if len(set(values)) < len(values) or re.search(r",0\d", listed):
            raise UsageError(
                f"{mention('--vary', quoted(text))}: commas part the values, which must differ. Write decimals with a "
                "point, and thousands with no mark."
            )
        variations.append(Variation(name, tuple(values)))
    if len({loose_name(variation.name) for variation in variations}) < len(variations):
        raise UsageError(f"{mention('--vary')}: a name comes twice. Give all its values at once, as in {_EXAMPLE}.")
    if (count := math.prod(len(variation.values) for variation in variations)) > _MOST_SCENARIOS:
        raise UsageError(f"{mention('--vary')}: that makes {count:,} scenarios, and the limit is {_MOST_SCENARIOS}.")
    return variations


def without_varied_words(new_costs: NamedCosts, variations: Sequence[Variation], names: ColumnNames) -> NamedCosts:
    """Drop the new costs that use a word to which only --vary gives a value. Those stay as the model was fitted."""
    new_words = {loose_name(variation.name) for variation in variations if names.get(variation.name) is None}
    if not new_words:
        return new_costs
    return {key: text for key, text in new_costs.items() if new_words.isdisjoint(_words_in(text, key.flag, names))}


def scenarios_of(
    action_set: ActionSet, new_costs: NamedCosts, variations: Sequence[Variation], names: ColumnNames
) -> list[CostScenario]:
    """Make a scenario for each combination of the varied values."""
    if not variations:
        return []
    texts = {
        CostKey(flag, costs.action if action_set.names.are_given else None): text
        for costs in action_set.costs
        for flag, text in (costs.overridable() | texts_for(costs.action, new_costs)).items()
    }
    keys_by_name = {variation.name: _costs_with(variation.name, texts, action_set, names) for variation in variations}
    uses = [(name, key) for name, keys in keys_by_name.items() for key in keys]
    for name, key in uses:
        is_whole_cost = loose_name(name) not in _words_in(texts[key], key.flag, names)
        others = [other for other in keys_by_name if other != name and key in keys_by_name[other]]
        if is_whole_cost and others:
            raise UsageError(
                f"{mention('--vary', quoted(name))} sets all of {mention(key.flag)}, so {quoted(others[0])} cannot "
                "vary within it."
            )
    scenarios = []
    for numbers in itertools.product(*(variation.values for variation in variations)):
        values, varied = dict(zip(keys_by_name, numbers, strict=True)), dict[CostKey, str]()
        for name, key in uses:
            varied[key] = _with_value(varied.get(key, texts[key]), key.flag, name, values[name], names)
        scenarios.append(CostScenario(values, {**new_costs, **varied}))
    return scenarios


def _costs_with(name: str, texts: NamedCosts, action_set: ActionSet, names: ColumnNames) -> list[CostKey]:
    """Find the costs that use a varied name. If none does, it may name a flag, or an action and so its gamma."""
    word = loose_name(name)
    for keys in (
        [key for key, text in texts.items() if word in _words_in(text, key.flag, names)],
        [key for key in texts if loose_name(key.flag) == word],
        [key for key in texts if key.flag == "--gamma" and key.action and loose_name(key.action) == word],
    ):
        if keys:
            return keys
    start = mention("--vary", quoted(name))
    if word in ("top", "budget"):
        raise UsageError(f"{start}: only costs can vary. Run evaluate once for each --{word}.")
    if not texts or word in map(loose_name, action_set.first.known_afterwards):
        raise UsageError(f"{start}: only a cost that is known when deciding can vary. For others, fit again.")
    flags = list(dict.fromkeys(key.flag for key in texts))
    example = f"{action_set.first.action}:price" if len(action_set) > 1 else column_text(name)
    raise UsageError(
        f"{start}: no cost has that word. Vary one of {', '.join(flag[2:] for flag in flags)}, or a column in one, or "
        f"use the word in a new cost, as in {mention(flags[0], quoted(example))}."
    )


def _as_expression(text: str, flag: str, names: ColumnNames) -> Expression:
    """Parse a cost. Unlike in `bind_expression`, a word need not be a column, since --vary can give it a value."""
    column = None if text.replace(".", "").isdigit() else names.get(text, loosely=False)
    try:
        return parse(column_text(column) if column else text, flag)
    except UsageError:
        if (column := names.get(text)) is None:
            raise
        return parse(column_text(column), flag)


def _words_in(text: str, flag: str, names: ColumnNames) -> list[str]:
    return list(map(loose_name, _as_expression(text, flag, names).columns))


def _with_value(text: str, flag: str, name: str, value: float, names: ColumnNames) -> str:
    """Put a value in place of a varied name in a cost."""
    number = f"{value:.15g}" if value >= 0 else f"({value:.15g})"
    expression = _as_expression(text, flag, names)
    if loose_name(name) in map(loose_name, expression.text_columns):
        raise UsageError(
            f"{mention('--vary', quoted(name))}: {mention(flag)} compares that column with text, so it can take no "
            "number."
        )
    if loose_name(name) not in map(loose_name, expression.columns):  # The name stands for the whole cost.
        return number
    return expression.rewritten(lambda word: number if loose_name(word) == loose_name(name) else column_text(word))
