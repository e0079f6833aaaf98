"""From a model to its stored form. `restoring` goes the other way."""

import itertools
from typing import cast

from edcli.costs.spec import CELL_NAMES, Costs, FixedPrices, Treatment
from edcli.data.duplicates import SeenRows
from edcli.features.drift import Histogram
from edcli.features.encoder import CategorySlots, Encoder
from edcli.models import schema
from edcli.models.base import Constant, Function, Settings
from edcli.models.binning import Bins, NumberBins
from edcli.models.forest import Forest
from edcli.models.kernel import KernelExpansion
from edcli.models.linear import Linear
from edcli.models.model import FittedModel, Ingredient, Period, Provenance, TrainingFacts
from edcli.models.scorecard import Card, CardColumn
from edcli.models.scorers import (
    Amount,
    Average,
    CausedGain,
    KnownStakes,
    PossibleGains,
    Regression,
    Scorer,
    Stakes,
    Surrogate,
    TwoStage,
)


def store(model: FittedModel) -> schema.StoredModel:
    scorers = _ScorerStorer()
    return schema.StoredModel(
        otherwise=model.otherwise,
        treatment=_treatment(model.treatment) if model.treatment else None,
        settings=_settings(model.settings),
        level_rule=model.level_rule,
        features=[
            schema.StoredFeature(
                name=feature.name,
                kind=feature.kind,
                levels=feature.levels,
                date_order=feature.date_order,
                offset=feature.offset,
                date_part=feature.date_part,
            )
            for feature in model.features
        ],
        ignored=[schema.StoredIgnored(name=column.name, reason=column.reason) for column in model.ignored],
        habits=schema.StoredHabits(separator=model.habits.separator, unnamed_columns=model.habits.unnamed_columns),
        provenance=_provenance(model.provenance) if model.provenance else None,
        seen_rows=_seen_rows(model.seen_rows) if model.seen_rows else None,
        histograms=schema.StoredHistograms(
            features=list(map(_histogram, model.histograms.features)),
            score=_histogram(model.histograms.score),
            dates={name: days.tolist() for name, days in model.histograms.dates.items()},
        ),
        actions=[
            schema.StoredAction(
                name=action.costs.action,
                costs=_costs(action.costs),
                training=_training(action.training),
                scorer=scorers.scorer(action.scorer),
            )
            for action in model.actions
        ],
    )


def _treatment(treatment: Treatment) -> schema.StoredTreatment:
    return schema.StoredTreatment(
        column=treatment.column,
        control=treatment.control or "",
        control_value=treatment.control_value,
        propensity=treatment.propensity,
        time_is_a_number=treatment.time_is_a_number,
        caveats=treatment.caveats,
    )


def _costs(costs: Costs) -> schema.StoredCosts:
    cells = costs.matrix
    return schema.StoredCosts(
        form=costs.form,
        outcome=costs.outcome,
        gamma=costs.gamma,
        cost=costs.error_cost,
        matrix=schema.StoredCellTexts(tp=cells.tp, fp=cells.fp, fn=cells.fn, tn=cells.tn) if cells else None,
        positive=costs.positive,
        negative=costs.negative,
        weight=costs.weight,
        missing_outcome=costs.missing_outcome,
        known_afterwards=costs.known_afterwards,
    )


def _settings(settings: Settings) -> schema.StoredSettings:
    return schema.StoredSettings(
        method=settings.method,
        learner=settings.learner,
        loss=settings.loss,
        penalty=settings.penalty,
        intercept=settings.intercept,
        transform=settings.transform,
        kernel=settings.kernel,
        kernel_width=settings.kernel_width,
        cv=settings.cv,
        seed=settings.seed,
        group=settings.group,
        time=settings.time,
        increasing=settings.monotone.increasing,
        decreasing=settings.monotone.decreasing,
    )


def _training(facts: TrainingFacts) -> schema.StoredTraining:
    prices = facts.usual_prices
    return schema.StoredTraining(
        rows=facts.rows,
        mean_stake=facts.mean_stake,
        event=facts.event,
        ingredients=list(map(_ingredient, facts.ingredients)),
        objective=facts.objective,
        duality_gap=facts.duality_gap,
        usual_prices=schema.StoredPrices(tp=prices.tp, fp=prices.fp, fn=prices.fn, tn=prices.tn),
        base_score=facts.base_score,
        influences=[
            schema.StoredInfluence(name=influence.name, importance=influence.importance, direction=influence.direction)
            for influence in facts.influences
        ],
        sample_rows=facts.sample_rows,
        directions_hold=facts.directions_hold,
        fixed_prices=_fixed_prices(facts.fixed_prices),
    )


def _fixed_prices(fixed: FixedPrices) -> schema.StoredFixedPrices:
    return schema.StoredFixedPrices(
        cells=list(itertools.compress(CELL_NAMES, fixed.cells)), columns=dict(fixed.columns)
    )


def _provenance(provenance: Provenance) -> schema.StoredProvenance:
    return schema.StoredProvenance(
        files=[schema.StoredFile(name=file.name, rows=file.rows, sha256=file.sha256) for file in provenance.files],
        period=_period(provenance.period) if provenance.period else None,
        command=provenance.command,
        version=provenance.version,
    )


def _period(period: Period) -> schema.StoredPeriod:
    return schema.StoredPeriod(
        column=period.column.name,
        kind="date" if period.column.kind == "date" else "number",
        date_order=period.column.date_order,
        first=period.first,
        last=period.last,
    )


def _seen_rows(seen: SeenRows) -> schema.StoredSeenRows:
    return schema.StoredSeenRows(
        fingerprints=seen.fingerprints.tolist(), limit=seen.limit, total=seen.total, chance_share=seen.chance_share
    )


def _ingredient(ingredient: Ingredient) -> schema.StoredIngredient:
    recipe = ingredient.recipe
    return schema.StoredIngredient(
        method=cast(schema.StoredMethod, recipe.method),
        learner=cast(schema.StoredLearner, recipe.learner),
        loss=recipe.loss,
        share=ingredient.share,
        penalty=ingredient.penalty,
    )


def _histogram(histogram: Histogram) -> schema.StoredHistogram:
    return schema.StoredHistogram(edges=histogram.edges.tolist(), counts=histogram.counts.tolist())


class _ScorerStorer:
    """A function that several actions share is stored once."""

    def __init__(self) -> None:
        self._numbers: dict[Function, int] = {}

    def scorer(self, scorer: Scorer) -> schema.StoredScorer:
        match scorer:
            case Surrogate(function, gain_map, stakes, possible):
                return schema.StoredSurrogate(
                    function=self._function(function),
                    gain_map=schema.StoredGainMap(scores=gain_map.scores.tolist(), gains=gain_map.gains.tolist()),
                    stakes=_stakes(stakes) if stakes else None,
                    possible=_possible(possible),
                )
            case Average(members, shares):
                return schema.StoredAverage(members=list(map(self._gain_scorer, members)), shares=shares)
        return self._gain_scorer(scorer)

    def _gain_scorer(self, scorer: Regression | TwoStage | CausedGain) -> schema.StoredGainScorer:
        if isinstance(scorer, Regression):
            return schema.StoredRegression(gain=self._amount(scorer.gain), possible=_possible(scorer.possible))
        log_odds = self._function(scorer.log_odds)
        if_positive, if_negative = self._amount(scorer.if_positive), self._amount(scorer.if_negative)
        if isinstance(scorer, TwoStage):
            return schema.StoredTwoStage(log_odds=log_odds, if_positive=if_positive, if_negative=if_negative)
        return schema.StoredCausedGain(
            log_odds=log_odds,
            if_positive=if_positive,
            if_negative=if_negative,
            idle_shift=self._amount(scorer.idle_shift),
            on_chance=self._amount(scorer.on_chance),
            on_positive_amount=self._amount(scorer.on_positive_amount),
            on_negative_amount=self._amount(scorer.on_negative_amount),
        )

    def _amount(self, amount: Amount) -> schema.StoredAmount:
        function = self._function(amount.function)
        return schema.StoredAmount(
            function=function, centre=amount.centre, scale=amount.scale, low=amount.low, high=amount.high
        )

    def _function(self, function: Function) -> schema.StoredFunction:
        if function in self._numbers:
            return schema.StoredShared(number=self._numbers[function])
        if not isinstance(function, Constant):
            self._numbers[function] = len(self._numbers)
        return _function(function)


def _stakes(stakes: Stakes) -> schema.StoredStakes:
    if isinstance(stakes, KnownStakes):
        return schema.StoredKnownStakes()
    return schema.StoredEstimatedStakes(
        if_acting=tuple(stakes.if_acting.tolist()), if_not_acting=tuple(stakes.if_not_acting.tolist())
    )


def _possible(possible: PossibleGains | None) -> schema.StoredPossibleGains | None:
    if possible is None:
        return None
    if_positive, if_negative = (
        schema.StoredRange(low=amount.low, mean=amount.mean, high=amount.high)
        for amount in (possible.if_positive, possible.if_negative)
    )
    return schema.StoredPossibleGains(
        if_positive=if_positive, if_negative=if_negative, one_sided_chance=possible.one_sided_chance
    )


def _function(function: Function) -> schema.StoredFunction:
    match function:
        case Constant():
            return schema.StoredConstant(value=function.value)
        case Linear():
            return schema.StoredLinear(
                encoder=_encoder(function.encoder),
                coefficients=function.coefficients.tolist(),
                intercept=function.intercept,
            )
        case KernelExpansion():
            return schema.StoredKernel(
                encoder=_encoder(function.encoder),
                kernel=function.kernel.name,
                width=function.kernel.width,
                degree=function.kernel.degree,
                landmarks=function.landmarks.tolist(),
                coefficients=function.coefficients.tolist(),
                intercept=function.intercept,
            )
        case Forest():
            return _forest(function)
        case Card(base_points, columns, scale):
            return schema.StoredCard(
                base_points=base_points,
                columns=list(map(_card_column, columns)),
                at_zero=scale.at_zero,
                per_point=scale.per_point,
            )
    raise TypeError(f"{type(function).__name__} has no stored form.")


def _card_column(column: CardColumn) -> schema.StoredCardColumn:
    return schema.StoredCardColumn(
        bins=_bins(column.bins), points=column.points.tolist(), shares=column.shares.tolist()
    )


def _bins(bins: Bins) -> schema.StoredNumberBins | schema.StoredLevelBins:
    if isinstance(bins, NumberBins):
        return schema.StoredNumberBins(feature=bins.feature, cuts=bins.cuts.tolist(), offset=bins.offset)
    codes = [each.tolist() for each in bins.codes]
    return schema.StoredLevelBins(feature=bins.feature, codes=codes, bin_of_others=bins.bin_of_others)


def _forest(forest: Forest) -> schema.StoredForest:
    trees, splits = forest.trees, forest.trees.splits
    return schema.StoredForest(
        base=forest.base,
        categories=list(map(_slots, trees.categories)),
        leaf_counts=trees.leaf_counts.tolist(),
        leaf_values=trees.leaf_values.tolist(),
        leaf_rows=trees.leaf_rows.tolist(),
        splits=schema.StoredSplits(
            feature=splits.feature.tolist(),
            first=splits.first.tolist(),
            middle=splits.middle.tolist(),
            end=splits.end.tolist(),
            threshold=splits.threshold.tolist(),
            missing_left=splits.missing_left.astype(int).tolist(),
        ),
        left_slots=[slots.tolist() for slots in trees.left_slots],
    )


def _encoder(encoder: Encoder) -> schema.StoredEncoder:
    return schema.StoredEncoder(
        transform=encoder.transform,
        numbers=encoder.numbers.tolist(),
        fill=encoder.fill.tolist(),
        centre=encoder.centre.tolist(),
        scale=encoder.scale.tolist(),
        clip=encoder.clip,
        knots=encoder.knots.tolist(),
        ranks=encoder.ranks.tolist(),
        slope_share=encoder.slope_share,
        with_gaps=encoder.with_gaps.tolist(),
        categories=list(map(_slots, encoder.categories)),
        typical=encoder.typical.tolist(),
    )


def _slots(category: CategorySlots) -> schema.StoredSlots:
    return schema.StoredSlots(
        feature=category.feature, code_count=category.code_count, common_codes=category.common_codes.tolist()
    )
