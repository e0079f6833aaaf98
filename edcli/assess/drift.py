"""Noticing that the input has moved away from the training data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from edcli.data.features import MISSING, Feature, codes
from edcli.log import quoted
from edcli.numerics.arrays import Array, Floats

WARN_AT = 0.2
SCORE = "decision_score"
_FALSE_ALARMS = 0.002
_SHARES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
_LEVELS = 12
# Past this many rows, a sample says as much.
_EVERY_ROW, _STRIDE = 50_000, 23


@dataclass(frozen=True)
class Histogram:
    """A number's bins end at `edges`. A category has a bin for each code in `edges`, then one for the rest.

    The last bin holds the missing values. `counts` has a row for each way that the training data may fairly
    be seen, such as with and without its sampling weights; a batch need only match one.
    """

    is_category: bool
    edges: Floats
    counts: Floats

    def __post_init__(self) -> None:
        if self.counts.shape[1:] != (len(self.edges) + 2,) or (self.counts < 0).any() or not self.counts.sum(1).all():
            raise ValueError("a histogram's counts do not match its edges")

    @cached_property
    def limits(self) -> Array:
        return np.append(self.edges, np.inf)

    def bins(self, values: Array) -> Array:
        return _bins(self.is_category, self.edges, values)


def _bins(is_category: bool, edges: Array, values: Array) -> Array:
    if not is_category:
        return np.append(edges, np.inf).searchsorted(values)
    known = np.full(int(edges.max(initial=0)) + 2, len(edges))
    known[edges.astype(int)], known[MISSING] = np.arange(len(edges)), len(edges) + 1
    return known.take(codes(values), mode="clip")


def summarise(kind: str, views: list[Array], weight: Array) -> Histogram:
    """The first view sets the bins. Later ones, such as out-of-fold scores, may have NaN for rows they lack."""
    present = views[0][~np.isnan(views[0])].astype(np.float64)
    edges = np.empty(0)  # Dates move on by nature, so only their gaps are watched.
    if kind == "category":
        counts = np.bincount(codes(present))
        edges = np.sort(np.argsort(-counts, kind="stable")[: min(_LEVELS, np.count_nonzero(counts))]).astype(np.float64)
    elif kind == "number" and len(present):
        outer = [np.nextafter(present.min(), -np.inf) if present.min() else -1e-300, present.max()]
        edges = np.unique(np.append(np.quantile(present, _SHARES, method="lower"), outer))
    rows = []
    for place, view in enumerate(views):
        kept = ~np.isnan(view) if place else np.ones(len(view), bool)
        bins, own = _bins(kind == "category", edges, view[kept]), weight[kept]
        rows.append(np.bincount(bins, None, len(edges) + 2))
        if own.any() and own.min() < own.max():  # Scaled to Kish's effective number of rows.
            rows.append(np.bincount(bins, own, len(edges) + 2) * own.sum() / (own @ own))
    return Histogram(kind == "category", edges, np.array([row for row in rows if row.any()], np.float64).round(3))


@dataclass(frozen=True)
class Drift:
    name: str
    index: float  # The population stability index.
    is_real: bool  # Larger than chance would give in a batch of this size.
    is_far: bool  # Some values lie far outside the training range.
    words: Callable[[], str]

    @property
    def is_alarming(self) -> bool:
        return self.is_far or (self.is_real and self.index >= WARN_AT)


class DriftMeter:
    def __init__(self, features: tuple[Feature, ...], histograms: tuple[Histogram, ...]) -> None:
        """The last histogram is that of the scores."""
        self._features, self._histograms = (*features, Feature(SCORE, "number")), histograms
        self._counts = [np.zeros(len(histogram.edges) + 2) for histogram in histograms]
        self._far = np.zeros(len(histograms))
        self._rows = self._looked_at = 0
        # Values this far outside the training range are in other units, however few they are.
        ranges = [h.edges[[0, -1]] if len(h.edges) and not h.is_category else (-np.inf, np.inf) for h in histograms]
        self._low, self._high = np.array([(low - 9 * (high - low), high + 9 * (high - low)) for low, high in ranges]).T[
            ..., None
        ]

    def add(self, matrix: Array, score: Array) -> None:
        stride = 1 if self._rows < _EVERY_ROW else _STRIDE
        values = np.vstack([matrix[:, ::stride], rounded(score[::stride])])
        self._far += stride * ((values < self._low) | (values > self._high)).sum(axis=1)
        for counts, histogram, row, ordered in zip(
            self._counts, self._histograms, values, np.sort(values), strict=True
        ):
            if histogram.is_category:
                counts += stride * np.bincount(histogram.bins(row), None, len(counts))
            else:
                below = stride * ordered.searchsorted(histogram.limits, "right")
                counts[:-1] += below
                counts[1:] -= below
                counts[-1] += stride * len(row)
        self._rows += len(score)
        self._looked_at += values.shape[1]

    def result(self) -> list[Drift]:
        """The largest moves first."""
        if not self._rows:
            return []
        drifts = []
        surprise = math.log(2 * sum(map(len, self._counts)) / _FALSE_ALARMS)
        for feature, histogram, counts, far in zip(
            self._features, self._histograms, self._counts, self._far, strict=True
        ):
            now = counts * self._looked_at / counts.sum()
            then = min(histogram.counts, key=lambda then: _index(then, now))
            index, is_far = _index(then, now), far >= 0.01 * self._rows and feature.name != SCORE
            is_real = bool(is_far) or _differ(then, now, surprise)
            words = partial(_words, feature, histogram, then / then.sum(), now / now.sum())
            drifts.append(Drift(feature.name, index, is_real, bool(is_far), words))
        return sorted(drifts, key=lambda drift: -drift.index)


def rounded(score: Array) -> Array:
    """Scores without the solver's last digits, which are all that varies in a constant model."""
    return np.asarray(score.clip(-1e30, 1e30).astype(np.float32).view(np.uint32) + 0x800 & 0xFFFFF000).view(np.float32)


def _index(then: Array, now: Array) -> float:
    before, after = (np.maximum(counts / counts.sum(), 1e-4) for counts in (then, now))
    return float((after - before) @ np.log(after / before))


def _differ(then: Array, now: Array, surprise: float) -> bool:
    """A likelihood-ratio test on each bin and on all together, at tail bounds that allow for every bin tested."""

    def evidence(first: Array, second: Array) -> Array:
        pooled = np.maximum(first + second, 1e-300) / (then.sum() + now.sum())
        pairs = ((first, then.sum()), (second, now.sum()))
        return np.asarray(sum(count * np.log(np.maximum(count, 1e-300) / (pooled * size)) for count, size in pairs))

    within, outside = evidence(then, now), evidence(then.sum() - then, now.sum() - now)
    return bool(
        (within + outside).max() > surprise or within.sum() > len(then) / 2 + math.sqrt(len(then) * surprise) + surprise
    )


def _words(feature: Feature, histogram: Histogram, then: Array, now: Array) -> str:
    """The plainest change: the bin, or for numbers the cut, whose share moved most."""
    edges = histogram.edges
    changes = [("missing", then[-1], now[-1])]
    if histogram.is_category:
        names = [quoted(feature.levels[int(code) - 2]) if code >= 2 else "rare" for code in edges]
        changes += zip([*names, "rare or unseen"], then, now, strict=False)
    for place in reversed(range(0 if histogram.is_category else len(edges))):
        changes.append((f"above {edges[place]:.6g}", then[place + 1 : -1].sum(), now[place + 1 : -1].sum()))
        changes.append((f"at most {edges[place]:.6g}", then[: place + 1].sum(), now[: place + 1].sum()))
    what, before, after = max(changes, key=lambda change: round(change[2] - change[1], 2))
    return f"{after:.0%} {what}, against {before:.0%} in training"


def drift_warning(drifts: list[Drift]) -> str | None:
    moved = [drift for drift in drifts if drift.is_alarming]
    if not moved:
        return None
    moved = [drift for drift in moved if drift.name != SCORE] or moved
    listed = "; ".join(f"{quoted(drift.name)} is {drift.words()} (PSI {drift.index:.2f})" for drift in moved[:3])
    return f"The data has drifted: {listed}{f'; and {len(moved) - 3} more columns' if len(moved) > 3 else ''}."
