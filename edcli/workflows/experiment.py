"""From an experiment's observations to each action's gains, for `fit` and `evaluate` alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edcli.assess.overlap import least_chances
from edcli.costs.matrix import Prices
from edcli.costs.menu import Menu
from edcli.dataset.features import Feature
from edcli.dataset.observations import Observations
from edcli.dataset.store import FeatureStore
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.training.doubly_robust import CausedGains, caused_gains
from edcli.training.folds import FoldRules, folds_of_whole_groups, make_folds_anyhow
from edcli.training.forecasts import Forecaster
from edcli.training.settings import Settings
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
    time: Array | None  # The --time and --group columns, which are no features but may have driven the choice.
    group: Array | None


class EstimatedGains(NamedTuple):
    gains: CausedGains
    design: Design
    caveats: list[str]


def estimate_gains(
    experiment: Experiment, settings: Settings, rules: FoldRules, shared: SharedWork, log: Log
) -> EstimatedGains:
    menu, seen, seed = experiment.menu, experiment.seen, settings.seed
    store = _with_time(experiment, settings.time)
    checks = ExperimentChecks(experiment.name, menu.names, seen, experiment.group, log)
    checks.check_rows()
    if experiment.group is not None and checks.has_whole_groups:
        folds = folds_of_whole_groups(experiment.group, seen.arm, _FOLDS)
    else:  # Every row needs a forecast, so these folds never go forward in time.
        folds = make_folds_anyhow(seen.strata, _FOLDS, seed, replace(rules, time=None))
    forecaster = Forecaster(store, folds, seed, shared, log)
    assignment = forecaster.assignment(seen, len(menu), experiment.group)
    checks.check_overlap(store, assignment.propensities, settings.time)
    design = checks.design(assignment)
    forecast = forecaster.outcome(seen)
    if forecast.has_two_cases:
        checks.check_events()
    propensities = assignment.propensities
    if assignment.follows_features:
        propensities = np.maximum(propensities, least_chances(propensities))
        propensities /= propensities.sum(axis=0)
    has_spend = menu.prices_acting and all(costs.knows_spend for costs in menu.costs)
    gains = caused_gains(seen, forecast, propensities, folds, experiment.prices, has_spend)
    return EstimatedGains(gains, design, checks.caveats)


def _with_time(experiment: Experiment, name: str | None) -> FeatureStore:
    """An action that was rolled out by stages must not be credited with the trend."""
    store, time, treatment = experiment.store, experiment.time, experiment.menu.treatment
    if name is None or time is None or treatment is None or any(feature.name == name for feature in store.features):
        return store
    if not treatment.time_is_a_number:
        return store.with_one_more(Feature(name, "date"), time)
    return store.with_one_more(Feature(name, "number", offset=float(time.min())), time - time.min())
