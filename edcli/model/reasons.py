"""What moved a score, in terms of the user's own columns."""

from dataclasses import dataclass

import numpy as np

from edcli.data.costs import Costs
from edcli.data.examples import Batch, Examples
from edcli.data.features import FIRST_LEVEL, MISSING, Feature, codes
from edcli.learners.scorers import Scorer, has_two_stages
from edcli.log import quoted
from edcli.numerics.arrays import Array, mean


@dataclass(frozen=True)
class Influence:
    name: str
    importance: float  # The mean size of its contribution, about its own mean.
    direction: str


class Explainer:
    """A known cost's contribution goes to the columns in its expression, in equal parts."""

    def __init__(self, scorer: Scorer, features: tuple[Feature, ...], costs: Costs, usual_prices: Array) -> None:
        self._scorer, self._usual = scorer, usual_prices
        self._priced = costs.known_columns() if has_two_stages(scorer) else [[]] * 4
        self.names = list(
            dict.fromkeys([feature.name for feature in features] + [n for own in self._priced for n in own])
        )

    def contributions(self, batch: Batch) -> tuple[float, Array]:
        """The base score, and a row for each name. Together they add up to the scores."""
        base, parts = self._scorer.parts(batch, self._usual)
        named = np.pad(parts[:-4], ((0, len(self.names) - len(batch.matrix)), (0, 0)))
        for columns, part in zip(self._priced, parts[-4:], strict=True):
            for name in columns:
                named[self.names.index(name)] += part / len(columns)
        return float(base), named

    def influence(self, sample: Examples) -> tuple[float, tuple[Influence, ...]]:
        batch, weight = sample.whole(), sample.weight if sample.weight.any() else np.ones(len(sample))
        base, parts = self.contributions(batch)
        found = []
        for feature, values, part in zip(sample.rows.features, batch.matrix, parts, strict=False):
            part = part - mean(part, weight)
            importance = mean(np.abs(part), weight)
            words = (
                "none"
                if importance < 1e-6 * np.abs(parts).max() or not importance
                else _direction(feature, values, part)
            )
            found.append(Influence(feature.name, importance, words))
        return base, tuple(sorted(found, key=lambda influence: -influence.importance))


def _direction(feature: Feature, values: Array, part: Array) -> str:
    if feature.kind == "category":
        level = codes(values)
        # Damping keeps a level with a row or two from speaking for the column.
        effect = np.bincount(level, part) / (np.bincount(level) + 5)

        def name(code: int) -> str:
            return (
                quoted(feature.levels[code - FIRST_LEVEL])
                if code >= FIRST_LEVEL
                else "a gap"
                if code == MISSING
                else "rare"
            )

        return f"{name(int(effect.argmax()))} most, {name(int(effect.argmin()))} least"
    present = ~np.isnan(values)
    ordered = np.sort(values[present])
    rank = ordered.searchsorted(values[present]) + ordered.searchsorted(values[present], "right")
    if not present.any() or not np.ptp(rank) or not np.ptp(part[present]):
        return "a gap favours acting" if part[~present].sum() > 0 else "a gap favours not acting"
    correlation = np.corrcoef(rank, part[present])[0, 1]
    more, less = ("later", "earlier") if feature.kind == "date" else ("higher", "lower")
    return "mixed" if abs(correlation) < 0.3 else f"{more if correlation > 0 else less} favours acting"
