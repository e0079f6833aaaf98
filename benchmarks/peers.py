"""How other libraries would decide the same rows, each at its default settings."""

import numpy as np


def _acts_at_least_cost(probability, prices):
    tp, fp, fn, tn = prices
    return probability * (fn - tp) + (1 - probability) * (tn - fp) > 0


def cost_sensitive(points, event, weight, prices, gain, training, is_value):
    """Each peer's name, and its decisions on the other rows."""
    from catboost import CatBoostClassifier, CatBoostRegressor
    from lightgbm import LGBMClassifier
    from sklearn.linear_model import LogisticRegression, Ridge

    known, fresh, stake = points[training], points[~training], (weight * np.abs(gain))[training]

    def prices_with_amount_from(regressor):
        tp, fp, _, tn = prices[:, ~training]
        given = training & event
        return tp, fp, regressor.fit(points[given], prices[2, given], sample_weight=weight[given]).predict(fresh), tn

    yield "ridge on the gain", Ridge().fit(known, gain[training], weight[training]).predict(fresh) > 0
    classifiers = {"logistic regression": LogisticRegression(), "LightGBM": LGBMClassifier(verbose=-1)}
    for name, model in classifiers.items():
        model.fit(known, gain[training] > 0, sample_weight=stake / stake.mean())
        yield f"{name}, cost weights", model.predict(fresh)

    quiet = {"verbose": 0, "allow_writing_files": False}
    probabilities = {
        name: model.fit(known, event[training], sample_weight=weight[training]).predict_proba(fresh)[:, 1]
        for name, model in (classifiers | {"CatBoost": CatBoostClassifier(**quiet)}).items()
    }
    # With --value, the amount is not known when deciding.
    fresh_prices = prices_with_amount_from(Ridge()) if is_value else prices[:, ~training]
    for name, probability in probabilities.items():
        yield f"{name}, minimum risk", _acts_at_least_cost(probability, fresh_prices)
    if is_value:
        boosted_prices = prices_with_amount_from(CatBoostRegressor(**quiet))
        yield "CatBoost for the amount too", _acts_at_least_cost(probabilities["CatBoost"], boosted_prices)


def binned_scorecard(features, event, prices, training):
    """OptBinning's decisions on the other rows, with as many bins as edcli's scorecard may have."""
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    table = features.to_pandas()
    card = Scorecard(BinningProcess(features.columns, max_n_bins=8), LogisticRegression())
    probability = card.fit(table[training], event[training].astype(int)).predict_proba(table[~training])[:, 1]
    return _acts_at_least_cost(probability, prices[:, ~training])


def causal_forest():
    from econml.dml import CausalForestDML
    from lightgbm import LGBMClassifier, LGBMRegressor

    return CausalForestDML(
        model_y=LGBMRegressor(verbose=-1), model_t=LGBMClassifier(verbose=-1), discrete_treatment=True, random_state=0
    )


def causal(points, arm, profit, training):
    """Each EconML method's name, and the arm that it picks for the other rows. Arm 0 is the control."""
    from econml.dr import LinearDRLearner
    from econml.metalearners import SLearner, TLearner, XLearner
    from econml.policy import DRPolicyForest
    from lightgbm import LGBMClassifier, LGBMRegressor

    regressor, classifier = LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1)
    doubly_robust = {"model_regression": regressor, "model_propensity": classifier, "random_state": 0}
    effect_models = {
        "S-learner": SLearner(overall_model=regressor),
        "T-learner": TLearner(models=regressor),
        "X-learner": XLearner(models=regressor, propensity_model=classifier),
        "LinearDRLearner": LinearDRLearner(**doubly_robust),
        "CausalForestDML": causal_forest(),
    }
    known, fresh = points[training], points[~training]
    for name, model in effect_models.items():
        model.fit(profit[training], arm[training], X=known)
        gains = [model.effect(fresh, T0=0, T1=action) for action in range(1, arm.max() + 1)]
        yield name, np.argmax([np.zeros(len(fresh)), *gains], axis=0)
    yield "DRPolicyForest", DRPolicyForest(**doubly_robust).fit(profit[training], arm[training], X=known).predict(fresh)
