"""The density of one set of rows with respect to another, learned by telling the two apart.

With both sets given the same total weight, the odds that a row is of the target set are its density.
"""

from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import CostMatrix, constant_prices
from edcli.dataset.examples import Examples
from edcli.dataset.store import FeatureStore
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.training.comparison import compare
from edcli.training.folds import FoldRules, make_folds
from edcli.training.settings import Recipe, Settings

_FOLDS = 5
_RECIPES = [Recipe("two-stage", "linear"), Recipe("two-stage", "boost")]
_LARGEST_DENSITY = 1e6


@dataclass(frozen=True, eq=False)
class Densities:
    """Each row's is from a model that did not see it."""

    of_source: Array
    of_target: Array


def estimate_density(both: FeatureStore, source_weight: Array, seed: int, log: Log) -> Densities:
    """`both` has the source's rows, and then the target's."""
    sources, targets = len(source_weight), len(both) - len(source_weight)
    each_total = min(sources, targets)
    weight = np.concatenate([source_weight * each_total / source_weight.sum(), np.full(targets, each_total / targets)])
    is_target = np.arange(len(both)) >= sources
    # Under these costs, the expected gain is the chance of the target less that of the source.
    prices = constant_prices(CostMatrix(tp=0.0, fp=1.0, fn=1.0, tn=0.0), len(both))
    examples = Examples(both, np.where(is_target, 1.0, -1.0), weight, is_target, prices)
    folds = make_folds(examples.gain, _FOLDS, seed, FoldRules())
    margin = compare(_RECIPES, [examples], Settings(method="two-stage", seed=seed), folds, log).choice.score[0]
    density = (1 + margin) / np.maximum(1 - margin, 2 / _LARGEST_DENSITY)
    return Densities(density[:sources], density[sources:])
