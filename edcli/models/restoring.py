"""From the stored form to a model. `storing` goes the other way, and `consistency` checks the result."""

from collections.abc import Sequence

import numpy as np

from edcli.arrays import Array
from edcli.costs.spec import CELL_NAMES, CostMatrix, Costs, FixedPrices, Treatment
from edcli.data.duplicates import SeenRows
from edcli.features.drift import Histogram, TrainingHistograms
from edcli.features.encoder import CategorySlots, Encoder
from edcli.features.kinds import Feature, IgnoredColumn, whole_columns
from edcli.io.dialect import FileHabits
from edcli.io.sources import FileRecord
from edcli.models import schema
from edcli.models.base import Constant, Function, Monotone, Recipe, Settings
from edcli.models.binning import Bins, LevelBins, NumberBins
from edcli.models.forest import Forest
from edcli.models.kernel import Kernel, KernelExpansion
from edcli.models.linear import Linear
from edcli.models.model import FittedAction, FittedModel, Ingredient, Period, Provenance, TrainingFacts
from edcli.models.reasons import Influence
from edcli.models.scorecard import Card, CardColumn, PointScale
from edcli.models.scorers import (
    Amount,
    AmountRange,
    Average,
    CausedGain,
    EstimatedStakes,
    GainMap,
    KnownStakes,
    PossibleGains,
    Regression,
    Scorer,
    Stakes,
    Surrogate,
    TwoStage,
)
from edcli.models.trees import Splits, Trees


def restore(stored: schema.StoredModel) -> FittedModel:
    features = tuple(
        Feature(each.name, each.kind, each.levels, each.date_order, each.offset, each.date_part)
        for each in stored.features
    )
    scorers, treatment, seen = _ScorerRestorer(), stored.treatment, stored.seen_rows
    return FittedModel(
        actions=tuple(
            FittedAction(
                _costs(action.costs, action.name, is_caused=treatment is not None),
                scorers.scorer(action.scorer),
                _training(action.training),
            )
            for action in stored.actions
        ),
        otherwise=stored.otherwise,
        treatment=_treatment(treatment) if treatment else None,
        settings=_settings(stored.settings),
        level_rule=stored.level_rule,
        features=features,
        ignored=tuple(IgnoredColumn(column.name, column.reason) for column in stored.ignored),
        habits=FileHabits(stored.habits.separator, stored.habits.unnamed_columns),
        histograms=_histograms(stored.histograms, whole_columns(features)),
        seen_rows=SeenRows(_ints(seen.fingerprints), seen.limit, seen.total, seen.chance_share) if seen else None,
        provenance=_provenance(stored.provenance) if stored.provenance else None,
    )


def _floats(values: Sequence[float] | Sequence[Sequence[float]]) -> Array:
    if len({len(row) for row in values if isinstance(row, list)}) > 1:
        raise ValueError("the rows of an array differ in length")
    return np.array(values, np.float64)


def _ints(values: Sequence[int]) -> Array:
    return np.array(values, np.int64)


def _costs(stored: schema.StoredCosts, action: str, is_caused: bool) -> Costs:
    cells = stored.matrix
    return Costs(
        form=stored.form,
        outcome=stored.outcome,
        gamma=stored.gamma,
        error_cost=stored.cost,
        matrix=CostMatrix(cells.tp, cells.fp, cells.fn, cells.tn) if cells else None,
        positive=stored.positive,
        negative=stored.negative,
        weight=stored.weight,
        missing_outcome=stored.missing_outcome,
        known_afterwards=stored.known_afterwards,
        action=action,
        is_caused=is_caused,
    )


def _treatment(stored: schema.StoredTreatment) -> Treatment:
    return Treatment(
        stored.column, stored.control, stored.control_value, stored.propensity, stored.time_is_a_number, stored.caveats
    )


def _provenance(stored: schema.StoredProvenance) -> Provenance:
    files = tuple(FileRecord(file.name, file.rows, file.sha256) for file in stored.files)
    return Provenance(files, _period(stored.period) if stored.period else None, stored.command, stored.version)


def _period(stored: schema.StoredPeriod) -> Period:
    return Period(Feature(stored.column, stored.kind, date_order=stored.date_order), stored.first, stored.last)


def _settings(stored: schema.StoredSettings) -> Settings:
    return Settings(
        method=stored.method,
        learner=stored.learner,
        loss=stored.loss,
        penalty=stored.penalty,
        intercept=stored.intercept,
        transform=stored.transform,
        kernel=stored.kernel,
        kernel_width=stored.kernel_width,
        cv=stored.cv,
        seed=stored.seed,
        group=stored.group,
        time=stored.time,
        monotone=Monotone(stored.increasing, stored.decreasing),
    )


def _training(stored: schema.StoredTraining) -> TrainingFacts:
    prices, fixed = stored.usual_prices, stored.fixed_prices
    return TrainingFacts(
        rows=stored.rows,
        mean_stake=stored.mean_stake,
        event=stored.event,
        ingredients=tuple(
            Ingredient(Recipe(each.method, each.learner, each.loss), each.share, each.penalty)
            for each in stored.ingredients
        ),
        objective=stored.objective,
        duality_gap=stored.duality_gap,
        usual_prices=CostMatrix(prices.tp, prices.fp, prices.fn, prices.tn),
        base_score=stored.base_score,
        influences=tuple(Influence(each.name, each.importance, each.direction) for each in stored.influences),
        sample_rows=stored.sample_rows,
        directions_hold=stored.directions_hold,
        fixed_prices=FixedPrices(CELL_NAMES.map(lambda name: name in fixed.cells), fixed.columns),
    )


def _histograms(stored: schema.StoredHistograms, features: tuple[Feature, ...]) -> TrainingHistograms:
    if len(stored.features) != len(features):
        raise ValueError("the histograms do not match the features")
    by_feature = tuple(
        Histogram(feature.kind == "category", _floats(histogram.edges), _floats(histogram.counts))
        for feature, histogram in zip(features, stored.features, strict=True)
    )
    of_score = Histogram(False, _floats(stored.score.edges), _floats(stored.score.counts))
    return TrainingHistograms(by_feature, of_score, {name: _floats(days) for name, days in stored.dates.items()})


class _ScorerRestorer:
    """It meets the functions in the schema's order, by which the shared ones are numbered."""

    def __init__(self) -> None:
        self._functions: list[Function] = []

    def scorer(self, stored: schema.StoredScorer) -> Scorer:
        match stored:
            case schema.StoredSurrogate():
                gain_map = GainMap(_floats(stored.gain_map.scores), _floats(stored.gain_map.gains))
                function = self._function(stored.function)
                return Surrogate(function, gain_map, _stakes(stored.stakes), _possible(stored.possible))
            case schema.StoredAverage():
                return Average(tuple(map(self._gain_scorer, stored.members)), stored.shares)
        return self._gain_scorer(stored)

    def _gain_scorer(self, stored: schema.StoredGainScorer) -> Regression | TwoStage | CausedGain:
        if isinstance(stored, schema.StoredRegression):
            return Regression(self._amount(stored.gain), _possible(stored.possible))
        stages = self._function(stored.log_odds), self._amount(stored.if_positive), self._amount(stored.if_negative)
        if isinstance(stored, schema.StoredTwoStage):
            return TwoStage(*stages)
        changes = stored.idle_shift, stored.on_chance, stored.on_positive_amount, stored.on_negative_amount
        return CausedGain(*stages, *map(self._amount, changes))

    def _amount(self, stored: schema.StoredAmount) -> Amount:
        return Amount(self._function(stored.function), stored.centre, stored.scale, stored.low, stored.high)

    def _function(self, stored: schema.StoredFunction) -> Function:
        if isinstance(stored, schema.StoredConstant):
            return Constant(stored.value)
        if not isinstance(stored, schema.StoredShared):
            self._functions.append(_function(stored))
            return self._functions[-1]
        if stored.number >= len(self._functions):
            raise ValueError("a shared function is not there")
        return self._functions[stored.number]


def _stakes(stored: schema.StoredStakes | None) -> Stakes | None:
    if isinstance(stored, schema.StoredEstimatedStakes):
        return EstimatedStakes(_floats(stored.if_acting), _floats(stored.if_not_acting))
    return None if stored is None else KnownStakes()


def _possible(stored: schema.StoredPossibleGains | None) -> PossibleGains | None:
    if stored is None:
        return None
    ranges = [AmountRange(each.low, each.mean, each.high) for each in (stored.if_positive, stored.if_negative)]
    return PossibleGains(ranges[0], ranges[1], stored.one_sided_chance)


def _function(stored: schema.StoredLinear | schema.StoredKernel | schema.StoredForest | schema.StoredCard) -> Function:
    match stored:
        case schema.StoredLinear():
            return Linear(_encoder(stored.encoder), _floats(stored.coefficients), stored.intercept)
        case schema.StoredKernel():
            return KernelExpansion(
                encoder=_encoder(stored.encoder),
                kernel=Kernel(stored.kernel, stored.width, stored.degree),
                landmarks=_floats(stored.landmarks),
                coefficients=_floats(stored.coefficients),
                intercept=stored.intercept,
            )
        case schema.StoredForest():
            return Forest(stored.base, _trees(stored))
        case schema.StoredCard():
            columns = (
                CardColumn(_bins(each.bins), _ints(each.points), _floats(each.shares)) for each in stored.columns
            )
            return Card(stored.base_points, tuple(columns), PointScale(stored.at_zero, stored.per_point))


def _bins(stored: schema.StoredNumberBins | schema.StoredLevelBins) -> Bins:
    if isinstance(stored, schema.StoredNumberBins):
        return NumberBins(stored.feature, _floats(stored.cuts), stored.offset)
    return LevelBins(stored.feature, tuple(map(_ints, stored.codes)), stored.bin_of_others)


def _trees(stored: schema.StoredForest) -> Trees:
    splits = stored.splits
    return Trees(
        leaf_counts=_ints(stored.leaf_counts),
        leaf_values=_floats(stored.leaf_values),
        leaf_rows=_ints(stored.leaf_rows),
        splits=Splits(
            feature=_ints(splits.feature),
            first=_ints(splits.first),
            middle=_ints(splits.middle),
            end=_ints(splits.end),
            threshold=_floats(splits.threshold),
            missing_left=np.array(splits.missing_left, bool),
        ),
        categories=tuple(map(_slots, stored.categories)),
        left_slots=tuple(map(_ints, stored.left_slots)),
    )


def _encoder(stored: schema.StoredEncoder) -> Encoder:
    return Encoder(
        transform=stored.transform,
        numbers=_ints(stored.numbers),
        fill=_floats(stored.fill),
        centre=_floats(stored.centre),
        scale=_floats(stored.scale),
        clip=stored.clip,
        knots=_floats(stored.knots),
        ranks=_floats(stored.ranks),
        slope_share=stored.slope_share,
        with_gaps=_ints(stored.with_gaps),
        categories=tuple(map(_slots, stored.categories)),
        typical=_floats(stored.typical),
    )


def _slots(stored: schema.StoredSlots) -> CategorySlots:
    return CategorySlots(stored.feature, stored.code_count, _ints(stored.common_codes))
