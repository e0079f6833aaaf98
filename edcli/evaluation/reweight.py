"""`evaluate --like`: reweighting the evaluated rows to resemble those of another file.

The weights are density ratios, learned by a classifier that tells the two sets of rows apart. With both sets given the
same total weight, the odds that a row is of the target set are its density ratio.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array, effective_sample_size, own_generator
from edcli.costs.spec import CostMatrix, constant_prices
from edcli.data.examples import Examples
from edcli.errors import DataError
from edcli.features.read import FeatureReader
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.io.files import Data
from edcli.io.scan import Scan
from edcli.io.table import check_column_count
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.models.model import FittedModel
from edcli.spelling import LEVEL_RULES
from edcli.text import mention, quoted
from edcli.training.folds import FoldRules, make_folds
from edcli.training.selection import compare

_SAMPLE_ROWS = 100_000
_LEAST_ROWS = 50
# A row is unlike any seen if its density is above this, and above that of all but a few evaluated rows.
_UNLIKE_DENSITY, _FEW_ROWS = 5, 2
_MOST_UNLIKE_SHARE = 0.02
_LEAST_EFFECTIVE_SHARE = 0.1

_FOLDS = 5
_CONFIGURATIONS = [Configuration("two-stage", "linear"), Configuration("two-stage", "boost")]
_LARGEST_DENSITY = 1e6


@dataclass(frozen=True)
class Resemblance:
    """How well the reweighted rows stand for the other file. Its fields are keys of the JSON, but for `name`."""

    name: str
    rows: int
    effective_rows: float  # The effective sample size of the reweighted rows.
    unlike_share: float  # The share of its rows that are unlike any evaluated.


class Population:
    """A sample of the other file, which is compared with the evaluated rows on the model's columns."""

    def __init__(self, data: Data, model: FittedModel, log: Log) -> None:
        self._features, self._seed, self._name = model.columns, model.settings.seed, data.name
        self._sample, self.row_counts = _read_sample(data, model, log)
        self._rows = sum(self.row_counts)
        if self._rows < _LEAST_ROWS:
            raise DataError(
                f"{data.name}: {mention('--like')} needs at least {_LEAST_ROWS} rows, and it has {self._rows:,}."
            )
        self._both = StoreBuilder(len(self._features))
        self._lowest, self._highest = np.full(len(self._features), np.inf), np.full(len(self._features), -np.inf)

    def add(self, matrix: Array) -> None:
        """Take in some evaluated rows."""
        columns = matrix[: len(self._features)]
        self._both.add(columns)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(columns, axis=1, initial=np.inf))
        self._highest = np.fmax(self._highest, np.fmax.reduce(columns, axis=1, initial=-np.inf))

    def reweight(self, weight: Array, log: Log) -> tuple[Array, Resemblance]:
        """Work out new weights for the rows that were added. They sum to the other file's number of rows."""
        if (count := int(np.count_nonzero(weight))) < _LEAST_ROWS:
            raise DataError(
                f"{mention('--like')} needs at least {_LEAST_ROWS} rows to evaluate, and there are {count:,}."
            )
        self._both.add(self._sample)
        both = self._both.finish(self._features).select(self._comparable_columns(log))
        source_density, target_density = estimate_density(both, weight, self._seed, log)
        new_weight = weight * source_density
        new_weight *= self._rows / new_weight.sum()
        highest_seen = np.partition(source_density[weight > 0], -1 - _FEW_ROWS)[-1 - _FEW_ROWS]
        unlike_share = float(np.mean(target_density > max(highest_seen, _UNLIKE_DENSITY)))
        resemblance = Resemblance(self._name, self._rows, effective_sample_size(new_weight), unlike_share)
        if unlike_share >= _MOST_UNLIKE_SHARE:
            log.warn(
                f"{mention('--like')}: about {unlike_share:.0%} of the rows of {self._name} are unlike any that were "
                "evaluated. No weights can stand for those, so the figures may be far off."
            )
        elif resemblance.effective_rows < _LEAST_EFFECTIVE_SHARE * effective_sample_size(weight):
            log.warn(
                f"{mention('--like')}: few of the evaluated rows resemble {self._name}. They tell only as much as "
                f"{resemblance.effective_rows:,.0f} rows, so the figures are rough."
            )
        return new_weight, resemblance

    def _comparable_columns(self, log: Log) -> list[int]:
        """List the indices of all columns but the dates that have moved on, which alone would tell the files apart."""
        indices = []
        for index, (feature, values) in enumerate(zip(self._features, self._sample, strict=True)):
            present = values[~np.isnan(values)]
            is_outside = (present < self._lowest[index]) | (present > self._highest[index])
            if feature.moves_with_time and 2 * is_outside.sum() > len(present):
                log.note(
                    f"{mention('--like')}: {quoted(feature.name)} has moved on in {self._name}, so the weights leave "
                    "it out."
                )
            else:
                indices.append(index)
        if not indices:
            raise DataError(
                f"{mention('--like')}: the model has no column by which to compare the rows with {self._name}."
            )
        return indices


def estimate_density(both: FeatureStore, source_weight: Array, seed: int, log: Log) -> tuple[Array, Array]:
    """Estimate the density ratio, out of fold, on the source's rows and on the target's. `both` has them in turn."""
    sources, targets = len(source_weight), len(both) - len(source_weight)
    total_weight = min(sources, targets)
    weight = np.concatenate(
        [source_weight * total_weight / source_weight.sum(), np.full(targets, total_weight / targets)]
    )
    is_target = np.arange(len(both)) >= sources
    # Under these costs, the expected gain is the probability of the target less that of the source.
    prices = constant_prices(CostMatrix(tp=0.0, fp=1.0, fn=1.0, tn=0.0), len(both))
    examples = Examples(both, np.where(is_target, 1.0, -1.0), weight, is_target, prices)
    folds = make_folds(examples.gain, _FOLDS, seed, FoldRules())
    margin = compare(_CONFIGURATIONS, [examples], Settings(method="two-stage", seed=seed), folds, log).choice.score[0]
    density = (1 + margin) / np.maximum(1 - margin, 2 / _LARGEST_DENSITY)
    return density[:sources], density[sources:]


def _read_sample(data: Data, model: FittedModel, log: Log) -> tuple[Array, list[int]]:
    """Read a matrix of random rows, and each file's number of rows. The sample is halved whenever it is too large."""
    random, kept_share = own_generator(model.settings.seed), 1.0
    parts = [np.empty((len(model.columns), 0), np.float32)]
    with data.as_saved(model.saved_dialect, model.levels_by_column).open_table(log) as table:
        check_column_count(table, model.saved_dialect, model.action_set.first.outcome_words)
        if model.action_set.first.has_weights_in(table.get):
            log.note(f"{mention('--like')}: each row of {table.name} counts once, whatever its weight.")
        reader = FeatureReader(model.columns, table, LEVEL_RULES[model.level_rule])
        for matrix in Scan(table, reader.needs, offers_rejects=False).blocks(reader.read):
            parts.append(matrix[:, random.random(matrix.shape[1]) < kept_share])
            if (kept := sum(part.shape[1] for part in parts)) > 2 * _SAMPLE_ROWS:
                parts, kept_share = [np.concatenate(parts, axis=1)[:, random.random(kept) < 0.5]], kept_share / 2
    return np.concatenate(parts, axis=1), table.row_counts
