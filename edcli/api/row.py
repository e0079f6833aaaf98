"""Deciding on one row that is given as a dict, without the cost of making a table of it.

This takes only plain cells under the model's own names. Any other cell that the model needs, and whatever is wrong with
one, is left to the reader of tables, so the two agree.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

from edcli.arrays import LARGEST_NUMBER, Array
from edcli.costs.expression import Expression, parse
from edcli.costs.spec import CELL_NAMES, LARGEST_COST, CostMatrix, Prices
from edcli.data.examples import ModelInput
from edcli.features.kinds import CategoryFeature, Feature, date_parts
from edcli.features.read import keep_below
from edcli.features.words import is_blank
from edcli.io.dates import read_date
from edcli.io.missing import number_codes
from edcli.models.model import FittedAction, FittedModel
from edcli.models.scores import decide
from edcli.spelling import LEVEL_RULES, LevelRule, literal_key, yes_and_no_among

Row = Mapping[str, Any]

_NUMBER_TYPES = frozenset({int, float, np.float64, np.int64, np.int32})
# With three decimals, the point could be a mark between thousands.
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,}))?")
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[0-9.,]+(e[-+]?[0-9]+)?\s*", re.IGNORECASE)
_ISO_DATE = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2})?")
_LONGEST_CODE = 10**15


class _NotPlain(Exception):
    """The row needs the reader of tables."""


class RowScorer:
    """Scores plain rows for one model. It changes no state, so any number of threads may share it."""

    def __init__(self, model: FittedModel) -> None:
        self._model, self._level_rule = model, LEVEL_RULES[model.level_rule]
        self._missing_words = {text.strip().lower() for text in model.saved_dialect.missing}
        self._missing_numbers = set(number_codes(model.saved_dialect.missing))
        self._readers = [(each, getattr(self, f"_{each.kind}")) for each in model.columns]
        names = [each.name for each in model.columns]
        self._parts = [(part, names.index(part.name)) for part in date_parts(model.features)]
        self._cuts = model.main_function.cuts()
        self._yes_no = {each.name: yes_and_no_among(each.levels) for each in model.columns}
        self._prices = [_PriceCells(action) for action in model.actions]
        self._shows_probability, self._names = model.shows_probability, model.action_set.names

    def decided(self, row: Row) -> dict[str, Any] | None:
        """Give the columns that `predict` adds, or None unless the row is plain."""
        try:
            values = [read(feature, row[feature.name]) for feature, read in self._readers]
            prices = [self._prices_of(cells, row) for cells in self._prices]
        except (KeyError, _NotPlain):
            return None
        values += [part.codes_of(np.array(values[column])) for part, column in self._parts]
        matrix = np.array(values, np.float32)[:, None]
        for index, cuts in self._cuts.items():
            keep_below(cuts, np.array([values[index]]), matrix[index])
        known_scores: dict[object, Array] = {}
        actions = zip(self._model.actions, prices, strict=True)
        scores = [action.scores(ModelInput(matrix, its_prices, known_scores)) for action, its_prices in actions]
        gains = [each.expected_gain.item() + 0.0 for each in scores]
        best, names = gains.index(max(gains)), self._names
        is_acted, probability = decide(scores[best].score).item(), scores[best].probability
        columns = {
            "decision": int(is_acted),
            "decision_score": scores[best].score.item() + 0.0,
            "expected_gain": gains[best],
        }
        if self._shows_probability and probability is not None:
            columns["probability"] = probability.item()
        columns |= {name: each.item() for name, each in self._model.main_function.extra_columns(matrix).items()}
        if names.are_given:
            columns["action"] = names.actions[best] if is_acted else names.otherwise
        if len(gains) > 1:
            columns |= {f"gain_{name}": gain for name, gain in zip(names.actions, gains, strict=True)}
        return columns

    def _number(self, feature: Feature, cell: Any) -> float:
        if type(cell) is str and cell.lower() in feature.missing_words:
            return math.nan
        return self._plain_number(cell) - feature.offset

    def _plain_number(self, cell: Any) -> float:
        if type(cell) not in _NUMBER_TYPES:
            if cell is None or (type(cell) is str and is_blank(cell)):
                return math.nan
            if type(cell) is not str or not _PLAIN_NUMBER.fullmatch(cell):
                raise _NotPlain
            cell = float(cell)
        if abs(cell) > LARGEST_NUMBER:
            raise _NotPlain
        return math.nan if cell in self._missing_numbers else float(cell)

    def _plain_text(self, cell: Any) -> str:
        if cell is None or (type(cell) is float and math.isnan(cell)):
            return ""
        if type(cell) not in (str, int, bool) or (type(cell) is int and abs(cell) > _LONGEST_CODE):
            raise _NotPlain
        text = str(cell)
        if not (text.isascii() or text.isprintable()):  # It may not be valid Unicode.
            raise _NotPlain
        if self._missing_words and (text.strip().lower() in self._missing_words or _LIKE_A_NUMBER.fullmatch(text)):
            raise _NotPlain
        return text

    def _category(self, feature: CategoryFeature, cell: Any) -> float:
        return feature.code_of(self._plain_text(cell), self._level_rule)

    def _text(self, feature: Feature, cell: Any) -> float:
        assert feature.vocabulary
        return math.nan if is_blank(text := self._plain_text(cell)) else feature.vocabulary.score(text)

    def _date(self, feature: Feature, cell: Any) -> float:
        if not (text := self._plain_text(str(cell) if type(cell) in (date, datetime) else cell)):
            return math.nan
        if not (_ISO_DATE.fullmatch(text) and (days := read_date(text))):
            raise _NotPlain
        return days["dmy"]

    def _prices_of(self, cells: _PriceCells, row: Row) -> Prices:
        """Work out one action's prices. One that is missing, or has changed since training, is not plain."""

        def numbers(name: str) -> Array:
            return np.array([self._plain_number(row[name])])

        def texts(name: str, level_rule: LevelRule) -> Array:
            key, pair = level_rule(self._plain_text(row[name])), self._yes_no.get(name)
            if pair and key not in pair:
                raise _NotPlain
            return np.array([key], object)

        for name, value in cells.fixed_columns.items():
            if value != (
                literal_key(self._plain_text(row[name])) if isinstance(value, str) else self._plain_number(row[name])
            ):
                raise _NotPlain
        prices = []
        for price, fixed in cells.cells:
            if isinstance(price, Expression):
                price = price.evaluate(numbers, texts, self._level_rule, _no_dates)
                if not cells.lowest < price.item() < cells.highest or fixed not in (None, price.item()):
                    raise _NotPlain
            prices.append(price)
        if cells.stake_ranges and cells.stake_ranges.exclude(CostMatrix(*prices)).any():
            raise _NotPlain
        return CostMatrix(*prices)


class _PriceCells:
    """One action's known costs, with the values that they are allowed."""

    def __init__(self, action: FittedAction) -> None:
        training, fixed = action.training, action.training.fixed_prices
        expressions = map(parse, action.costs.known_cells())
        self.cells = [
            (each if each.columns else np.array([each.constant]), usual if name in fixed.cells else None)
            for name, each, usual in zip(CELL_NAMES, expressions, training.usual_prices, strict=True)
        ]
        self.fixed_columns = fixed.columns
        self.stake_ranges = None if action.follows_prices else training.stake_ranges
        is_share = action.costs.form == "label"
        self.lowest, self.highest = 0.0 if is_share else -LARGEST_COST, 1.0 if is_share else LARGEST_COST


def _no_dates(name: str) -> Array:
    raise _NotPlain
