"""The fitted functions of `edcli.scoring`."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from edcli.dataset.encoding import CategorySlots, Encoder
from edcli.dataset.features import MISSING
from edcli.errors import UsageError
from edcli.export.forest import tree_terms
from edcli.export.inputs import Inputs, boundary_above
from edcli.export.query import Query
from edcli.export.sql import Sql, call, case, clipped, number, where, whole
from edcli.numerics.arrays import Array
from edcli.scoring.card import Card, CardColumn, NumberBins
from edcli.scoring.forest import Forest
from edcli.scoring.functions import Constant, Function, Linear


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
