"""A table's typed columns, as a model's features and as the operands of its costs."""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.costs.expression import Expression, Node, parse
from edcli.costs.spec import LARGEST_COST, CostMatrix, gain_if_negative, gain_if_positive
from edcli.errors import Log, UsageError
from edcli.features.bands import SECONDS_IN_A_DAY, WEEKDAY_OF_1970, roundest_number
from edcli.features.encoder import CategorySlots, Encoder
from edcli.features.kinds import FIRST_LEVEL, MISSING, UNSEEN, DatePart, Feature
from edcli.io.numbers import LARGEST_NUMBER
from edcli.models.base import Constant, Function
from edcli.models.binning import NumberBins
from edcli.models.file import ModelSource, open_model
from edcli.models.forest import Forest
from edcli.models.linear import Linear
from edcli.models.model import FittedAction, FittedModel, outdated_money
from edcli.models.scorecard import Card, CardColumn
from edcli.models.scorers import (
    LEAST_ACTING_SCORE,
    LEAST_GAIN,
    Amount,
    Average,
    CausedGain,
    GainMap,
    KnownStakes,
    PossibleGains,
    Regression,
    Scorer,
    Stakes,
    Surrogate,
    TwoStage,
)
from edcli.models.trees import Trees
from edcli.options import SqlDialect
from edcli.sql.builder import (
    ENGINES,
    Query,
    Sql,
    any_of,
    call,
    case,
    clipped,
    greatest,
    least,
    null,
    number,
    text,
    where,
    whole,
)
from edcli.sql.levels import LevelKeys, level_keys
from edcli.text import level_key, literal_key, quoted

# Past the year 9999. Databases write infinity for a date that never comes, which counts as a gap.
_LATEST_SECOND = 1e12


class Inputs:
    """Each is read when it is first asked for, and only once."""

    def __init__(self, query: Query, model: FittedModel) -> None:
        self._query, self._features = query, model.features
        self._levels: defaultdict[str, list[str]] = defaultdict(list)
        for feature in model.columns:
            self._levels[feature.name] += feature.levels
            self._levels[feature.name] += filter(str.isascii, feature.codes_by_key(level_key))
        for cell in (cell for action in model.actions for cell in action.costs.known_cells()):
            for name, level in parse(cell).compared_levels:
                self._levels[name].append(level)
        self.number, self.keys, self.feature = cache(self._number), cache(self._keys), cache(self._feature)
        self._seconds_of = cache(self._seconds)

    def _number(self, name: str) -> Sql:
        value = self._read(name, self._query.engine.as_number(self._query.input(name)))
        self._query.faults.append(call("ABS", value) > LARGEST_NUMBER)
        return self._query.named(where(call("ABS", value) <= LARGEST_NUMBER, value))

    def _seconds(self, name: str) -> Sql:
        seconds = self._read(name, self._query.engine.as_seconds(self._query.input(name)))
        return self._query.named(where(call("ABS", seconds) < _LATEST_SECOND, seconds))

    def _read(self, name: str, reading: Sql) -> Sql:
        query, value = self._query, self._query.named(reading)
        if is_unreadable := query.engine.is_unreadable(query.input(name), value):
            query.faults.append(is_unreadable)
        return value

    def _keys(self, name: str) -> LevelKeys:
        return level_keys(self._query, self._query.input(name), self._levels[name])

    def _feature(self, place: int) -> Sql:
        """As in the matrix, with NULL for a gap. But a category's gap is MISSING."""
        query, feature = self._query, self._features[place]
        if feature.date_part:
            count = _part_of_date(query, self._seconds_of(feature.name), feature.date_part)
            return query.named(call("COALESCE", _remainder(count, len(feature.levels)) + FIRST_LEVEL, MISSING))
        if feature.kind == "category":
            return query.named(_code(self.keys(feature.name).key, feature))
        if feature.kind == "date":
            return query.named(query.single(self._seconds_of(feature.name) / SECONDS_IN_A_DAY))
        value = self.number(feature.name)
        return query.named(query.single(value - feature.offset if feature.offset else value, meets_thresholds=True))


def _code(key: Sql, feature: Feature) -> Sql:
    codes = feature.codes_by_key(level_key).items()
    return case(
        ((text(each), whole(MISSING if math.isnan(code) else int(code))) for each, code in codes), whole(UNSEEN), key
    )


def _part_of_date(query: Query, exact_seconds: Sql, part: DatePart) -> Sql:
    """A count whose remainder is the part. It is arithmetic, since the engines' own calendars follow a time zone."""
    seconds = call("FLOOR", exact_seconds + 0.5)
    if part == "hour":
        return query.named(_quotient(seconds, 3_600))
    days = query.named(_quotient(seconds, SECONDS_IN_A_DAY))
    if part == "weekday":
        return query.named(days + WEEKDAY_OF_1970)
    # Hinnant's civil calendar: eras of 400 years, whose years begin in March.
    in_era = query.named(_remainder(days + 719_468, 146_097))
    leap_days = _quotient(in_era, 1_460) - _quotient(in_era, 36_524) + _quotient(in_era, 146_096)
    year = query.named(_quotient(in_era - leap_days, 365))
    in_year = in_era - (year * 365 + _quotient(year, 4) - _quotient(year, 100))
    return query.named(_quotient(in_year * 5 + 2, 153) + 2)


def _quotient(value: Sql, divisor: int) -> Sql:
    return call("FLOOR", value / divisor).cast("DOUBLE")


def _remainder(value: Sql, divisor: int) -> Sql:
    return value - _quotient(value, divisor) * divisor


@cache
def boundary_above(threshold: float) -> float:
    """A short number that parts the float32s up to a threshold from those above, however an engine reads its end."""
    below = np.float32(threshold)
    if float(below) > threshold:
        below = np.nextafter(below, np.float32(-np.inf))
    gap = float(np.nextafter(below, np.float32(np.inf))) - float(below)
    return roundest_number(float(below) + gap / 4, float(below) + 3 * gap / 4)


# The known costs, as `edcli.costs.expression` works them out. NULL stands for a missing number.


# Past this, an engine may fail where NumPy gives 0 or infinity.
LARGEST_EXPONENT = 700
_ARITHMETIC: dict[str, Callable[..., Sql]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negate": operator.neg,
    "abs": lambda value: call("ABS", value),
}
_CONDITIONS: dict[str, Callable[..., Sql]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": Sql.equals,
    "!=": Sql.differs_from,
    "not": lambda value: value.equals(0),
    "and": lambda left, right: left.differs_from(0) & right.differs_from(0),
    "or": lambda left, right: left.differs_from(0) | right.differs_from(0),
}


class PriceWriter:
    def __init__(self, query: Query, inputs: Inputs) -> None:
        self._query, self._inputs = query, inputs

    def prices(self, action: FittedAction) -> CostMatrix[Sql]:
        """A price that cannot be worked out is a fault, or is replaced, just as in `predict`."""
        query, cells = self._query, action.costs.known_cells()
        if not action.reads_prices:
            return cells.map(lambda _: query.named(0.0))

        def price(cell: str, usual: float) -> Sql:
            value = query.named(self._value(parse(cell).root))
            if not parse(cell).columns:
                return value
            usable = query.named(where(call("ABS", value) < LARGEST_COST, value))
            if action.needs_prices:
                query.faults.append(usable.is_null())
            return query.named(call("COALESCE", usable, usual))

        prices = cells.map_with(action.training.usual_prices, price)
        if action.needs_prices and action.costs.form == "label":
            query.faults.append((prices.tp <= 0) | (prices.tp >= 1))
        return prices

    def _value(self, node: Node) -> Sql:
        if (constant := Expression("", node).constant) is not None:
            return self._constant(constant)
        if node.kind == "column":
            return self._inputs.number(node.value)
        if any(operand.kind == "text" for operand in node.operands):
            return _as_number(self._text_comparison(node))
        operands = [self._query.named(self._value(operand)) for operand in node.operands]
        if node.value in _ARITHMETIC:
            return _ARITHMETIC[node.value](*operands)
        # Arithmetic on infinity can make NaN, which engines order above every number.
        operands = [
            self._query.named(self._query.engine.without_nan(value)) if operand.kind == "call" else value
            for operand, value in zip(node.operands, operands, strict=True)
        ]
        if node.value in _CONDITIONS:
            return _as_number(_CONDITIONS[node.value](*operands))
        return self._guarded(node.value, operands)

    def _constant(self, value: float) -> Sql:
        if math.isfinite(value):
            return number(value)
        return null().cast("DOUBLE") if math.isnan(value) else self._query.engine.infinity() * math.copysign(1, value)

    def _text_comparison(self, node: Node) -> Sql:
        sides = {operand.kind: operand.value for operand in node.operands}
        level, (folded, key) = sides["text"], self._inputs.keys(sides["text column"])
        if level.strip() and not level_key(level):  # Such as 'NA', which matches only the cells that say so.
            return _CONDITIONS[node.value](where(key.equals(text("")), folded, key), text(literal_key(level)))
        return _CONDITIONS[node.value](key, text(level_key(level)))

    def _guarded(self, operation: str, operands: list[Sql]) -> Sql:
        """Engines fail on these, or differ, where NumPy gives infinity or a missing number."""
        first, last, infinity = operands[0], operands[-1], self._query.engine.infinity()
        match operation:
            case "/":
                at_zero = case([(first > 0, infinity), (first < 0, -infinity)])
                return where(last.equals(0), at_zero, first / call("NULLIF", last, 0))
            case "log":
                return where(first.equals(0), -infinity, call("LN", where(first > 0, first)))
            case "sqrt":
                return call("SQRT", where(first >= 0, first))
            case "exp":
                return where(~first.is_null(), call("EXP", clipped(first, -LARGEST_EXPONENT, LARGEST_EXPONENT)))
            case "**":
                is_real = (
                    (first > 0) | (first.equals(0) & (last > 0)) | ((first < 0) & last.equals(call("FLOOR", last)))
                )
                special = [(last.equals(0) | first.equals(1), number(1)), (first.equals(0) & (last < 0), infinity)]
                return case(special, call("POWER", where(is_real, first), last))
        lacks_any = any_of([operand.is_null() for operand in operands])
        return where(~lacks_any, (least if operation == "min" else greatest)(*operands))


def _as_number(condition: Sql) -> Sql:
    return condition.cast("INT").cast("DOUBLE")


# The fitted functions of `edcli.scoring`.


class FunctionWriter:
    """A function that several actions share is written once."""

    def __init__(self, query: Query, inputs: Inputs) -> None:
        self._query, self._inputs = query, inputs
        self.score: Callable[..., Sql] = cache(self._score)
        self.points = cache(self._points)

    def _score(self, function: Function) -> Sql:
        query = self._query
        match function:
            case Constant(value):
                return query.named(value)
            case Linear():
                return query.total([number(function.intercept), *self._linear_terms(function)])
            case Forest(base, trees):
                return query.total([number(base), *tree_terms(trees, self._inputs)])
            case Card(scale=scale):
                return query.named(scale.at_zero + scale.per_point * self.points(function).cast("DOUBLE"))
        raise UsageError(
            "--sql: this model has a kernel machine, which holds training rows and has no form in SQL. "
            "Fit it again with --learner linear, boost or scorecard."
        )

    def _points(self, card: Card) -> Sql:
        return self._query.total([whole(card.base_points), *map(self._column_points, card.columns)])

    def _column_points(self, column: CardColumn) -> Sql:
        bins, value = column.bins, self._inputs.feature(column.bins.feature)
        *points, of_gaps = map(whole, column.points)
        if isinstance(bins, NumberBins):
            last_of_bins = np.nextafter(bins.matrix_cuts, np.float32(-np.inf)).tolist()
            bands = [(value < boundary_above(last), each) for last, each in zip(last_of_bins, points, strict=False)]
            return case([(value.is_null(), of_gaps), *bands], points[-1])
        listed = [
            (value.is_in(map(whole, codes)), each) for codes, each in zip(bins.codes, points, strict=True) if len(codes)
        ]
        return case([(value.equals(whole(MISSING)), of_gaps), *listed], points[bins.bin_of_others])

    def _linear_terms(self, function: Linear) -> Iterator[Sql]:
        encoder, coefficients = function.encoder, function.coefficients
        encoded = self._encoded_numbers(encoder)
        yield from (value * weight for value, weight in zip(encoded, coefficients.tolist(), strict=False) if weight)
        start = len(encoded)
        for category in encoder.categories:
            yield self._category_term(category, coefficients[start : start + category.width])
            start += category.width

    def _category_term(self, category: CategorySlots, coefficients: Array) -> Sql:
        of_others, *of_common = coefficients.tolist()
        branches = zip(map(whole, category.common_codes), of_common, strict=True)
        return case(branches, number(of_others).cast("DOUBLE"), of=self._inputs.feature(category.feature))

    def _encoded_numbers(self, encoder: Encoder) -> list[Sql]:
        """As `Encoder.encode_numbers` does, with every rounding to float32."""
        query, values = self._query, list(map(self._inputs.feature, encoder.numbers.tolist()))
        filled = [
            query.named(call("COALESCE", value, self._constant(fill)))
            for value, fill in zip(values, encoder.fill, strict=True)
        ]
        ranks = list(map(self._rank, filled, *encoder.rank_segments))
        gaps = [where(values[place].is_null(), number(1), number(0).cast("DOUBLE")) for place in encoder.with_gaps]
        if encoder.transform == "none":
            return filled + ranks + gaps
        limit = float(np.float32(encoder.clip))
        standardised = [
            query.single(clipped(query.single(value - self._constant(centre)) / self._constant(scale), -limit, limit))
            for value, centre, scale in zip(filled, encoder.centre, encoder.scale, strict=True)
        ]
        return standardised + ranks + gaps

    def _rank(self, value: Sql, knots: Array, ranks: Array, slopes: Array) -> Sql:
        query, single = self._query, self._query.single
        within = query.named(clipped(value, self._constant(knots[0]), self._constant(knots[-1])))
        # The last knot may be repeated, and no value lies past it.
        last = min(int(np.count_nonzero(knots[1:] < knots[-1])), len(knots) - 2)
        up_to_ends = [(within < boundary_above(float(knots[place + 1])), whole(place)) for place in range(last)]
        segment = query.named(case(up_to_ends, whole(last)))

        def of_segment(values: Array) -> Sql:
            earlier = [(whole(place), self._constant(values[place])) for place in range(last)]
            return query.named(case(earlier, self._constant(values[last]).cast("DOUBLE"), of=segment))

        return single(single(single(within - of_segment(knots)) * of_segment(slopes)) + of_segment(ranks))

    def _constant(self, value: float) -> Sql:
        return self._query.engine.exact(float(np.float32(value)))


# Each tree as one CASE.


def tree_terms(trees: Trees, inputs: Inputs) -> Iterator[Sql]:
    for leaves, splits in trees.spans():
        writer = _TreeWriter(trees, inputs, leaves.start, splits)
        yield writer.subtree(0, leaves.stop - leaves.start).cast("DOUBLE")


class _TreeWriter:
    def __init__(self, trees: Trees, inputs: Inputs, first_leaf: int, splits: range) -> None:
        self._trees, self._inputs, self._first_leaf = trees, inputs, first_leaf
        self._split_over = {(trees.splits.first[split], trees.splits.end[split]): split for split in splits}

    def subtree(self, first: int, end: int) -> Sql:
        """Over some leaves. Only the smaller side of a split is nested, since parsers limit the depth."""
        branches = []
        while end - first > 1:
            split = self._split_over[first, end]
            middle = int(self._trees.splits.middle[split])
            if middle - first <= end - middle:
                branches.append((self._goes(split, left=True), self.subtree(first, middle)))
                first = middle
            else:
                branches.append((self._goes(split, left=False), self.subtree(middle, end)))
                end = middle
        return case(branches, number(self._trees.leaf_values[self._first_leaf + first]))

    def _goes(self, split: int, left: bool) -> Sql:
        splits, place = self._trees.splits, int(self._trees.splits.feature[split])
        value, threshold = self._inputs.feature(place), float(splits.threshold[split])
        category = next((each for each in self._trees.categories if each.feature == place), None)
        if category is None:
            condition = value < boundary_above(threshold) if left else value > boundary_above(threshold)
            return condition | value.is_null() if splits.missing_left[split] == left else condition
        is_left = np.isin(np.arange(category.width), self._trees.left_slots[int(threshold)])
        # Slot 0 is for all the other codes, so the side without it can be listed.
        codes = category.common_codes[is_left[1:] != is_left[0]]
        # DuckDB turns an IN of five or more into a join, and takes minutes to plan a thousand of those.
        is_listed = any_of([value.equals(whole(code)) for code in codes] or [value.is_in(())])
        return ~is_listed if is_left[0] == left else is_listed


# The methods of `edcli.scoring.scorers`: from functions and prices to a score and an expected gain.


class SqlScores(NamedTuple):
    score: Sql
    expected_gain: Sql
    probability: Sql | None = None


class _Limits(NamedTuple):
    low: Sql
    high: Sql

    @property
    def are_one_sided(self) -> Sql:
        return (self.low >= 0) | (self.high <= 0)


class ScorerWriter:
    """For one action's prices."""

    def __init__(self, query: Query, functions: FunctionWriter, prices: CostMatrix[Sql]) -> None:
        self._query, self._named, self._functions, self._prices = query, query.named, functions, prices
        self._if_positive, self._if_negative = (
            query.named(gain_if_positive(prices)),
            query.named(gain_if_negative(prices)),
        )

    def of_action(self, action: FittedAction) -> SqlScores:
        scores = self._scores(action.scorer)
        return self._between_outcomes(scores) if action.regresses_on_known_outcomes else scores

    def _scores(self, scorer: Scorer) -> SqlScores:
        match scorer:
            case Surrogate():
                return self._surrogate(scorer)
            case Regression(gain, possible):
                learned = self._amount(gain)
                return self._in_money(
                    clipped(learned + self._if_negative, *self._limits(possible)) if possible else learned
                )
            case TwoStage(log_odds, if_positive, if_negative):
                chance = self._chance(log_odds)
                with_event = chance * (self._amount(if_positive) + self._if_positive)
                return self._in_money(
                    with_event + (1 - chance) * (self._amount(if_negative) + self._if_negative), chance
                )
            case CausedGain(log_odds):
                return self._in_money(scorer.gain_and_chances(self._chance(log_odds), self._amount, self._prices)[0])
            case Average(members, shares):
                return self._average(list(map(self._scores, members)), shares)

    def _in_money(self, expected_gain: Sql, probability: Sql | None = None) -> SqlScores:
        gain = self._named(expected_gain)
        return SqlScores(gain, gain, probability)

    def _chance(self, log_odds: Function) -> Sql:
        against = clipped(-self._functions.score(log_odds), -LARGEST_EXPONENT, LARGEST_EXPONENT)
        return self._named(1 / (1 + call("EXP", against)))

    def _amount(self, amount: Amount) -> Sql:
        if amount.low == amount.high:
            return self._named(amount.low)
        in_units = amount.centre + amount.scale * self._functions.score(amount.function)
        return self._named(clipped(in_units, amount.low, amount.high))

    def _average(self, members: list[SqlScores], shares: Sequence[float]) -> SqlScores:
        pairs = list(zip(members, shares, strict=True))
        gain = self._query.total([member.expected_gain * share for member, share in pairs])
        chances = [(member.probability, share) for member, share in pairs if member.probability]
        if not chances:
            return self._in_money(gain)
        total = self._query.total([chance * share for chance, share in chances])
        return self._in_money(gain, self._named(total / sum(share for _, share in chances)))

    def _limits(self, possible: PossibleGains) -> _Limits:
        positive, negative = possible.if_positive, possible.if_negative
        return _Limits(
            self._named(least(self._if_positive + positive.low, self._if_negative + negative.low)),
            self._named(greatest(self._if_positive + positive.high, self._if_negative + negative.high)),
        )

    def _surrogate(self, scorer: Surrogate) -> SqlScores:
        score, possible = self._functions.score(scorer.function), scorer.possible
        gain = self._with_sign_of(score, _interpolated(score, scorer.gain_map))
        if possible is None:
            return SqlScores(score, gain)
        limits = self._limits(possible)
        if scorer.stakes:
            gain = self._with_sign_of(score, gain * self._stake(scorer.stakes, gain, limits))
        gain = self._named(where(limits.are_one_sided, possible.one_sided_gain(self._prices), gain))
        overruled = where(gain > 0, greatest(score, LEAST_ACTING_SCORE), least(score, 0))
        return SqlScores(self._named(overruled), self._named(clipped(gain, *limits)))

    def _with_sign_of(self, score: Sql, gain: Sql) -> Sql:
        gain = self._named(gain)
        return self._named(where(score > 0, greatest(gain, LEAST_GAIN), least(gain, 0)))

    def _stake(self, stakes: Stakes, gain_per_stake: Sql, limits: _Limits) -> Sql:
        if isinstance(stakes, KnownStakes):
            gaining_share = (1 + gain_per_stake) / 2
            won, lost = (where(limits.are_one_sided, 1, stake) for stake in (limits.high, -limits.low))
            return self._named(1 / (gaining_share / won + (1 - gaining_share) / lost))
        acting, not_acting = (
            constant + of_positive * call("ABS", self._if_positive) + of_negative * call("ABS", self._if_negative)
            for constant, of_positive, of_negative in (stakes.if_acting.tolist(), stakes.if_not_acting.tolist())
        )
        return self._named(where(gain_per_stake > 0, acting, not_acting))

    def _between_outcomes(self, scores: SqlScores) -> SqlScores:
        outcomes = self._if_positive, self._if_negative
        possible = self._named(clipped(scores.expected_gain, least(*outcomes), greatest(*outcomes)))
        gain = self._named(where((possible > 0).equals(scores.score > 0), possible, scores.expected_gain))
        if scores.probability is None:
            return SqlScores(scores.score, gain)
        difference = self._if_positive - self._if_negative
        implied = clipped((gain - self._if_negative) / call("NULLIF", difference, 0), 0, 1)
        return SqlScores(scores.score, gain, self._named(where(difference.equals(0), scores.probability, implied)))


def _interpolated(score: Sql, line: GainMap) -> Sql:
    corners = list(zip(line.scores.tolist(), line.gains.tolist(), strict=True))
    pieces = [
        (score < end, (end_gain - gain) / (end - start) * (score - start) + gain)
        for (start, gain), (end, end_gain) in pairwise(corners)
        if start < end
    ]
    return case([(score < corners[0][0], number(corners[0][1])), *pieces], corners[-1][1])


# The one SELECT, with the columns that `predict` adds.


class DecidingQuery:
    def __init__(self, model: FittedModel, dialect: SqlDialect) -> None:
        self._query = query = Query(ENGINES[dialect])
        inputs = Inputs(query, model)
        functions, prices = FunctionWriter(query, inputs), PriceWriter(query, inputs)
        scores = [ScorerWriter(query, functions, prices.prices(action)).of_action(action) for action in model.actions]
        self.columns = self._added_columns(model, scores, functions)

    def sql(self, table: list[str], prefix: str) -> str:
        """A row that `predict` would refuse gets NULL in every new column."""
        query, columns = self._query, self.columns
        if query.faults:
            is_faulty = query.named(any_of(query.faults))
            columns = {name: where(is_faulty, null(), value) for name, value in columns.items()}
        return query.select(table, {prefix + name: value for name, value in columns.items()})

    def _added_columns(self, model: FittedModel, scores: list[SqlScores], functions: FunctionWriter) -> dict[str, Sql]:
        names, gains = model.menu.names, [each.expected_gain for each in scores]
        highest_gain = self._query.named(greatest(*gains))

        def of_best(values: list[Sql]) -> Sql:
            """Ties go to the first."""
            earlier = [(gain >= highest_gain, value) for gain, value in zip(gains[:-1], values, strict=False)]
            return self._query.named(case(earlier, values[-1]))

        score = of_best([each.score for each in scores])
        columns = {
            "decision": where(score > 0, whole(1), whole(0)),
            "decision_score": score,
            "expected_gain": highest_gain,
        }
        if model.shows_probability:
            columns["probability"] = of_best([each.probability for each in scores if each.probability])
        if model.card:
            columns["points"] = functions.points(model.card)
        if names.are_given:
            columns["action"] = where(score > 0, of_best(list(map(text, names.actions))), text(names.otherwise))
        if len(scores) > 1:
            columns |= {f"gain_{name}": gain for name, gain in zip(names.actions, gains, strict=True)}
        return columns


# Writing a model as SQL.


_NAME_PART = r"`(?:[^`]|``)+`(?=\.|$)|[^.]+"


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    model: ModelSource
    dialect: SqlDialect
    table: str = "data"
    prefix: str = ""

    def __post_init__(self) -> None:
        if ".".join(re.findall(_NAME_PART, self.table)) != self.table or not self.table.strip():
            raise UsageError(f"--table {quoted(self.table)}: give a name, such as loans or risk.loans.")

    @property
    def table_parts(self) -> list[str]:
        """A dot ends a schema's name, unless it is in backticks."""
        parts = re.findall(_NAME_PART, self.table)
        return [part[1:-1].replace("``", "`") if re.fullmatch("`.+`", part) else part for part in parts]


def export_sql(request: ExportRequest, log: Log) -> str:
    model = open_model(request.model)
    query = DecidingQuery(model, request.dialect)
    _check_no_clash(model, [request.prefix + name for name in query.columns], log)
    for warning in filter(None, (outdated_money(action, restates_gamma=False) for action in model.actions)):
        log.warn(warning)
    learners = {ingredient.recipe.learner for action in model.actions for ingredient in action.training.ingredients}
    if request.dialect == "postgres" and "boost" in learners:
        log.note("Run `SET jit = off` before this query, or PostgreSQL may spend minutes on compiling its trees.")
    return query.sql(request.table_parts, request.prefix)


def _check_no_clash(model: FittedModel, added: list[str], log: Log) -> None:
    taken = {name.casefold() for name in added}
    advice = "Rename the new columns with --prefix."
    for name in (*(feature.name for feature in model.columns), *model.menu.known_columns()):
        if name.casefold() in taken:
            raise UsageError(f"The model reads a column {quoted(name)}, and the query would add another. {advice}")
    for column in model.ignored:
        if column.name.casefold() in taken:
            log.note(f"If the table has a column {quoted(column.name)}, as in training, it will come twice. {advice}")
