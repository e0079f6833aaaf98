"""A scorecard as it is printed, with the formulas for adding it up by hand, and as JSON."""

from collections.abc import Iterator
from typing import Any

from edcli.costs.expression import parse
from edcli.costs.spec import Costs
from edcli.evaluation.segments import MISSING_LABEL
from edcli.features.kinds import Feature
from edcli.models.model import FittedAction, FittedModel
from edcli.models.scorecard import ANCHOR_ODDS, ANCHOR_POINTS, POINTS_TO_DOUBLE, Card
from edcli.models.scorers import Amount, TwoStage
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.report.policies import percent_text
from edcli.text import quoted


def card_sections(model: FittedModel) -> list[Section]:
    """Show the model's cards and how to use them, if it is a scorecard."""
    if model.card is None:
        return []
    odds = f"{ANCHOR_ODDS} * 2 ** ((points - {ANCHOR_POINTS}) / {POINTS_TO_DOUBLE})"
    rules = [
        "A row's points are the base, plus those of one line for each column.",
        f"The probability that {model.actions[0].training.event} is p = 1 / (1 + {odds}).",
        *(_gain_sentence(action, model) for action in model.actions),
        "Act where that is above 0." if len(model.actions) == 1 else "Take the action with the most, if it is above 0.",
    ]
    sections = [Section("Scorecard", [_grid(model.card, model.features), *map(Paragraph, rules)])]
    for card, number in _amount_cards(model).items():
        sections.append(Section(f"Card {number}, for an amount", [_grid(card, model.features)]))
    return sections


def _grid(card: Card, features: tuple[Feature, ...]) -> Grid:
    rows, last_feature = [["base", "", str(card.base_points), ""]], None
    for line in _bins(card, features):
        name = "" if line["feature"] == last_feature else line["feature"]
        rows.append([name, line["label"], str(line["points"]), percent_text(line["share"], decimals=1)])
        last_feature = line["feature"]
    return Grid([Heading("column", "name"), Heading("value", "words"), Heading("points"), Heading("rows")], rows)


def _bins(card: Card, features: tuple[Feature, ...]) -> Iterator[dict[str, Any]]:
    """Yield each line of a card as JSON. It ends with the keys of its rule, which is the label for a program."""
    for column in card.columns:
        feature = features[column.bins.feature]
        rules = [*column.bins.rules(feature), (MISSING_LABEL, {"missing": True})]
        for (label, rule), points, share in zip(rules, column.points.tolist(), column.shares.tolist(), strict=True):
            yield {"feature": feature.name, "label": label, "points": points, "share": share, **rule}


def _gain_sentence(action: FittedAction, model: FittedModel) -> str:
    if_positive, if_negative = (
        _gain_formula(_amount_formula(amount, model), idle, acting)
        for amount, (idle, acting) in zip(_amounts(action), _cell_pairs(action.costs), strict=True)
    )
    whose = f"of {quoted(action.costs.action)} " if model.action_set.names.are_given else ""
    return f"The expected gain {whose}is p * ({if_positive}) + (1 - p) * ({if_negative})."


def _cell_pairs(costs: Costs) -> list[tuple[str, str]]:
    """Pair the known costs of not acting and of acting, with the event and then without it."""
    cells = costs.known_cells()
    return [(cells.fn, cells.tp), (cells.tn, cells.fp)]


def _amount_formula(amount: Amount, model: FittedModel) -> str | None:
    if not isinstance(amount.function, Card):
        return None if _is_zero(amount) else f"{amount.centre:.10g}"
    line = f"{amount.centre:.10g} + {_per_point(amount):.10g} * points of card {_amount_cards(model)[amount.function]}"
    return f"min(max({line}, {amount.low:.10g}), {amount.high:.10g})"


def _gain_formula(amount: str | None, idle_cost: str, acting_cost: str) -> str:
    """Write amount + idle cost - acting cost, without the terms that are 0."""

    def term(text: str) -> str:
        return f"({text})" if parse(text).root.kind == "call" else text

    has_price = parse(acting_cost).constant != 0
    earned = [] if parse(idle_cost).constant == 0 else [term(idle_cost) if amount or has_price else idle_cost]
    total = " + ".join(filter(None, [amount, *earned]))
    if not has_price:
        return total or "0"
    return f"{total} - {term(acting_cost)}" if total else f"-{term(acting_cost)}"


def _amounts(action: FittedAction) -> tuple[Amount, Amount]:
    """Return an action's amounts with the event and without it."""
    assert isinstance(action.scorer, TwoStage)
    return action.scorer.if_positive, action.scorer.if_negative


def _amount_cards(model: FittedModel) -> dict[Card, int]:
    """Number the cards of the amounts, from 2. Card 1 is that of the probability."""
    functions = dict.fromkeys(amount.function for action in model.actions for amount in _amounts(action))
    return {card: number for number, card in enumerate((each for each in functions if isinstance(each, Card)), 2)}


def _is_zero(amount: Amount) -> bool:
    return amount.low == amount.high == 0


def _per_point(amount: Amount) -> float:
    return amount.scale * amount.function.per_point if isinstance(amount.function, Card) else 0.0


def card_json(model: FittedModel) -> dict[str, Any]:
    """Return the key that only a scorecard has."""
    if model.card is None:
        return {}
    amounts = [
        {"action": action.costs.action, "event": has_event, **_amount_json(amount, model.features)}
        for action in model.actions
        for has_event, amount in zip((True, False), _amounts(action), strict=True)
        if not _is_zero(amount)
    ]
    return {"scorecard": _points_json(model.card, model.features) | {"amounts": amounts}}


def _points_json(card: Card, features: tuple[Feature, ...]) -> dict[str, Any]:
    return {"base_points": card.base_points, "bins": list(_bins(card, features))}


def _amount_json(amount: Amount, features: tuple[Feature, ...]) -> dict[str, Any]:
    card = amount.function
    points = _points_json(card, features) if isinstance(card, Card) else {"base_points": 0, "bins": []}
    return points | {"at_zero": amount.centre, "per_point": _per_point(amount), "low": amount.low, "high": amount.high}
