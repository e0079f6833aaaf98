"""From an experiment's observations to each action's gains, for `fit` and `evaluate` alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.assess.overlap import least_chances
from edcli.costs.matrix import Prices
from edcli.costs.menu import Menu
from edcli.dataset.observations import Observations
from edcli.dataset.store import FeatureStore
from edcli.log import Log
from edcli.training.doubly_robust import CausedGains, caused_gains
from edcli.training.folds import FoldRules, make_folds_anyhow
from edcli.training.forecasts import Forecaster
from edcli.training.shared_work import SharedWork
from edcli.workflows.experiment_checks import Design, ExperimentChecks

_FOLDS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    name: str  # Its file's.
    menu: Menu
    store: FeatureStore
    seen: Observations
    prices: Sequence[Prices]  # For each action.


def estimate_gains(
    experiment: Experiment, rules: FoldRules, seed: int, shared: SharedWork, log: Log
) -> tuple[CausedGains, Design]:
    menu, seen = experiment.menu, experiment.seen
    checks = ExperimentChecks(experiment.name, menu.names, seen, log)
    checks.check_arms()
    # Every row needs a forecast, so these folds never go forward in time.
    folds = make_folds_anyhow(seen.signature, _FOLDS, seed, replace(rules, time=None))
    forecaster = Forecaster(experiment.store, folds, seed, shared, log)
    assignment = forecaster.assignment(seen, len(menu))
    checks.check_overlap(experiment.store, assignment.propensities)
    design = checks.design(assignment.follows_features)
    forecast = forecaster.outcome(seen)
    checks.check_events(forecast.event)
    propensities = assignment.propensities
    if assignment.follows_features:
        propensities = np.maximum(propensities, least_chances(propensities.mean(axis=1))[:, None])
        propensities /= propensities.sum(axis=0)
    has_spend = menu.prices_acting and all(costs.knows_spend for costs in menu.costs)
    return caused_gains(seen, forecast, propensities, folds, experiment.prices, has_spend), design
