"""The scikit-learn estimator and the scorer."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import edcli
from edcli import CostSensitiveClassifier, savings_scorer
from tests.support import LOAN_COSTS

pytestmark = pytest.mark.filterwarnings("ignore::edcli.EdcliWarning")
QUICK = {"loss": "logistic", "lambda_": 0.01, "cv": 0}
WITH_PROBABILITIES = {"method": "two-stage", "learner": "linear", "lambda_": 0.01, "cv": 0}
PRICED = {"fp_cost": "lost_margin", "fn_cost": "0.75 * credit_line"}
_SPLITS_FOR_CV = "It sets `cv` to a list of splits, and `cv` is a number of folds. A test below checks the weights."
EXPECTED_FAILURES = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"], _SPLITS_FOR_CV
)


@parametrize_with_checks([CostSensitiveClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_checks(few_trees, estimator, check):
    check(estimator)


def priced_rows(rows=300):
    """X, y, and what a miss costs."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, 3))
    return features, (features[:, 0] + rng.normal(size=rows) > 0.5).astype(int), np.exp(1 + features[:, 1])


def savings_by_hand(y, predicted, fp, fn, weight=1):
    def cost(acted):
        return np.sum(weight * np.where(y == 1, np.where(acted, 0, fn), np.where(acted, fp, 0)))

    return 1 - cost(predicted == 1) / min(cost(True), cost(False))


def test_it_is_the_commands_model(cli, loans):
    frame = pd.read_csv(loans)
    X, y = frame.drop(columns="default"), frame.default
    classifier = CostSensitiveClassifier(**PRICED, method="two-stage", learner="linear").fit(X, y)
    cli("fit", loans, *LOAN_COSTS, "--method", "two-stage", "--learner", "linear", "-o", "command.json")
    printed = cli("predict", "command.json", loans).frame
    assert classifier.decision_function(X).tolist() == printed["decision_score"].to_list()
    assert classifier.predict_proba(X)[:, 1].tolist() == printed["probability"].to_list()
    assert (classifier.predict(X) == classifier.classes_[1]).tolist() == (printed["decision"] == 1).to_list()
    classifier.model_.save("estimator.json")
    evaluated = cli("evaluate", "estimator.json", loans, "--json").policy()
    assert savings_scorer(**PRICED)(classifier, X, y) == pytest.approx(evaluated["savings"])


def test_a_weight_counts_as_copies():
    X, y, _ = priced_rows()
    copies = np.random.default_rng(1).integers(0, 4, len(y))
    classifier = CostSensitiveClassifier(fn_cost=3, **QUICK)
    weighted = clone(classifier).fit(X, y, sample_weight=copies).decision_function(X)
    repeated = clone(classifier).fit(X.repeat(copies, axis=0), y.repeat(copies)).decision_function(X)
    assert weighted == pytest.approx(repeated, abs=1e-3)


def test_arrays_of_costs_are_learned_and_not_needed_to_predict():
    X, y, miss = priced_rows(2_000)
    predicted = CostSensitiveClassifier(fp_cost=2, **WITH_PROBABILITIES).fit(X, y, fn_cost=miss).predict(X)
    blind = CostSensitiveClassifier(fp_cost=2, fn_cost=miss.mean(), **WITH_PROBABILITIES).fit(X, y).predict(X)
    assert savings_by_hand(y, predicted, 2, miss) > savings_by_hand(y, blind, 2, miss) + 0.05


def test_the_added_columns_take_no_name_of_x():
    X, y, miss = priced_rows()
    classifier = CostSensitiveClassifier(**QUICK)
    plain = clone(classifier).fit(pd.DataFrame(X, columns=["a", "b", "c"]), y, miss, fn_cost=miss)
    clashing = pd.DataFrame(X, columns=["FN cost", "sample_weight", "y"])
    scores = clone(classifier).fit(clashing, y, miss, fn_cost=miss).decision_function(clashing)
    assert scores.tolist() == plain.decision_function(pd.DataFrame(X, columns=["a", "b", "c"])).tolist()


@pytest.mark.parametrize(
    ("negative", "positive", "stated"),
    [
        (False, True, None),
        (-1, 1, None),
        ("no", "Yes", None),
        ("good", "bad", "bad"),
        (1, 0, 0),
        ("a", "A", "A"),
        ("EU", "NA", "NA"),
        (2.0, 7.0, 7),
    ],
)
def test_it_speaks_in_the_callers_labels(negative, positive, stated):
    X, y, _ = priced_rows()
    labels = np.array([negative, positive])[y]
    plain = CostSensitiveClassifier(fn_cost=4, **WITH_PROBABILITIES).fit(X, y)
    with warnings.catch_warnings(action="error"):
        classifier = CostSensitiveClassifier(fn_cost=4, positive=stated, **WITH_PROBABILITIES).fit(X, labels)
        saved = savings_scorer(fp_cost=1, fn_cost=4)(make_pipeline(classifier), X, labels)
    predicted = classifier.predict(X)
    assert predicted.dtype == labels.dtype and (predicted == np.array([negative, positive])[plain.predict(X)]).all()
    assert (classifier.classes_[(classifier.decision_function(X) > 0).astype(int)] == predicted).all()
    probability = classifier.predict_proba(X)[:, classifier.classes_.tolist().index(positive)]
    assert probability.tolist() == plain.predict_proba(X)[:, 1].tolist()
    assert saved == pytest.approx(savings_by_hand(y, plain.predict(X), 1, 4))


def test_a_benefit_scores_as_the_cost_of_missing_it():
    X, y, _ = priced_rows()
    classifier = CostSensitiveClassifier(tp_cost=-4, fn_cost=0, **QUICK).fit(X, y)
    assert classifier.score(X, y) == pytest.approx(savings_by_hand(y, classifier.predict(X), 1, 4))


def test_a_positive_label_is_not_guessed_where_the_costs_depend_on_it():
    X, y, _ = priced_rows()
    labels = np.array(["paid", "default"])[y]
    with pytest.raises(ValueError, match=r"'default' and 'paid'.*`positive`"):
        CostSensitiveClassifier(fn_cost=4, **QUICK).fit(X, labels)
    with pytest.raises(ValueError, match=r"'default' and 'paid'.*`positive`"):
        savings_scorer(fp_cost=1, fn_cost=4)(CostSensitiveClassifier(**QUICK).fit(X, labels), X, labels)


def test_the_columns_of_x_count_as_known():
    X = np.random.default_rng(0).normal(size=(600, 3))
    for y in (X[:, 0] > 0, X[:, 0] > X[:, 1]):
        assert (CostSensitiveClassifier(loss="logistic", lambda_=1e-4).fit(X, y).predict(X) == y).mean() > 0.97


def test_it_has_probabilities_only_where_the_model_has():
    X, y, _ = priced_rows()
    surrogate = CostSensitiveClassifier(**QUICK)
    assert not hasattr(surrogate, "predict_proba") and not hasattr(surrogate.fit(X, y), "predict_proba")
    assert hasattr(CostSensitiveClassifier(**WITH_PROBABILITIES), "predict_proba")


def test_every_column_of_an_array_is_a_feature_and_a_sparse_one_is_the_same():
    X, y, _ = priced_rows()
    X[:, 2] = np.arange(len(y))
    classifier = CostSensitiveClassifier(**QUICK).fit(X, y)
    assert len(classifier.model_.explain().to_dict()["features"]) == 3
    again = pickle.loads(pickle.dumps(clone(classifier).fit(csr_array(X), y)))
    assert again.decision_function(X.tolist()).tolist() == classifier.decision_function(X).tolist()


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_a_pickle_holds_only_public_names_so_that_a_later_release_can_use_it(positive):
    X, y, _ = priced_rows()
    labels = np.where(y, "bad", "good")
    classifier = CostSensitiveClassifier(**QUICK, positive=positive).fit(X, labels)
    assert not [name for name in vars(classifier) if name.startswith("_")]
    assert (pickle.loads(pickle.dumps(classifier)).predict(X) == labels).mean() > 0.6


def test_costs_and_weights_follow_the_rows_into_each_fold():
    X, y, miss = priced_rows()
    weight, folds = np.random.default_rng(2).uniform(0.5, 2, len(y)), KFold(3, shuffle=True, random_state=0)

    def by_hand(lambda_):
        scores = []
        for train, test in folds.split(X):
            scaler = StandardScaler().fit(X[train])
            classifier = CostSensitiveClassifier(fp_cost=2, **QUICK | {"lambda_": lambda_})
            classifier.fit(scaler.transform(X[train]), y[train], weight[train], fn_cost=miss[train])
            predicted = classifier.predict(scaler.transform(X[test]))
            scores.append(savings_by_hand(y[test], predicted, 2, miss[test], weight[test]))
        return scores

    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            CostSensitiveClassifier(fp_cost=2, **QUICK).set_fit_request(sample_weight=True),
        )
        scorer = savings_scorer(fp_cost=2).set_score_request(sample_weight=True)
        routed = {"fn_cost": miss, "sample_weight": weight}
        scores = cross_val_score(pipeline, X, y, scoring=pickle.loads(pickle.dumps(scorer)), cv=folds, params=routed)
        grid = {"costsensitiveclassifier__lambda_": [0.01, 10]}
        search = clone(GridSearchCV(pipeline, grid, scoring=scorer, cv=folds)).fit(X, y, **routed)
    assert scores == pytest.approx(by_hand(0.01))
    assert search.cv_results_["mean_test_score"] == pytest.approx([np.mean(scores), np.mean(by_hand(10))])


def test_the_scorer_on_a_case_worked_by_hand():
    # Acting on all costs 1 + 1 + 5 + 5 + 5 = 17, and on none 20 + 30 = 50. Guessing 'yes' saves nothing.
    X, y = pd.DataFrame({"loss": [20, 30, 0, 0, 0]}), ["yes", "yes", "no", "no", "no"]
    scorer = savings_scorer(tp_cost=1, fp_cost=5, fn_cost="loss")
    assert scorer(DummyClassifier(strategy="constant", constant="yes").fit(X, y), X, y) == 0
    assert scorer(DummyClassifier(strategy="constant", constant="no").fit(X, y), X, y) == pytest.approx(1 - 50 / 17)
    assert scorer(LogisticRegression().fit(X, y), X, y) == pytest.approx(1 - 2 / 17)


def test_the_scorer_serves_any_classifier_beside_other_scorers():
    texts, y = ["cheap pills", "dear friend", "cheap friend", "dear pills"] * 6, np.array([1, 0, 1, 0] * 6)
    scoring = {"savings": savings_scorer(fp_cost=5), "accuracy": "accuracy"}
    scores = cross_validate(make_pipeline(CountVectorizer(), LogisticRegression()), texts, y, scoring=scoring, cv=2)
    assert scores["test_savings"].tolist() == [1, 1]


def test_a_scorer_that_an_array_does_not_reach_says_so():
    X, y, miss = priced_rows()
    classifier, scorer = CostSensitiveClassifier(fp_cost=2, **QUICK), savings_scorer(fp_cost=2)
    with pytest.warns(edcli.EdcliWarning, match="no `fn_cost`.*enable_metadata_routing"):
        cross_val_score(classifier, X, y, scoring=scorer, params={"fn_cost": miss}, cv=2)


def test_the_scorer_tunes_a_threshold():
    X, y, miss = priced_rows()
    fitted = LogisticRegression().fit(X, y)
    tuner = TunedThresholdClassifierCV(
        fitted, scoring=savings_scorer(fp_cost=2), cv="prefit", refit=False, thresholds=9
    )
    with sklearn.config_context(enable_metadata_routing=True):
        tuner.fit(X, y, fn_cost=miss)
    probability = fitted.predict_proba(X)[:, 1]
    by_hand = [
        savings_by_hand(y, probability >= cut, 2, miss) for cut in np.linspace(probability.min(), probability.max(), 9)
    ]
    assert tuner.best_score_ == pytest.approx(max(by_hand))


@pytest.mark.parametrize("labels", [(1, 0), ("good", "bad")])
def test_a_threshold_is_tuned_for_the_estimators_positive_label(labels):
    X, is_positive, _ = priced_rows()
    y = np.array(labels)[is_positive.astype(int)]
    classifier = CostSensitiveClassifier(fn_cost=4, positive=labels[1], **WITH_PROBABILITIES)
    fitted, scorer = make_pipeline(StandardScaler(), classifier).fit(X, y), savings_scorer(fp_cost=1, fn_cost=4)
    other = fitted.predict_proba(X)[:, 1]
    best = max(savings_by_hand(is_positive, other < cut, 1, 4) for cut in np.linspace(other.min(), other.max(), 9))
    for estimator in (fitted, FrozenEstimator(fitted)):
        tuner = TunedThresholdClassifierCV(estimator, scoring=scorer, cv="prefit", refit=False, thresholds=9).fit(X, y)
        assert savings_by_hand(is_positive, tuner.predict(X) == labels[1], 1, 4) == pytest.approx(best)
        assert scorer(tuner, X, y) == pytest.approx(best)
    with pytest.raises(ValueError, match="give `positive`"):
        (lambda: scorer._score_func(y, y))()  # From a caller that has no estimator.


@pytest.mark.parametrize("positive", [0, 1])
def test_the_decision_function_agrees_with_predict_where_nothing_is_at_stake(positive):
    X, y, miss = priced_rows()
    frame = pd.DataFrame(X).add_prefix("c").assign(stake=miss * (np.arange(len(y)) % 3 > 0))
    model = CostSensitiveClassifier(fp_cost="stake", fn_cost="2 * stake", positive=positive, **WITH_PROBABILITIES)
    score = model.fit(frame, y.astype(int)).decision_function(frame)
    assert score[::3] == pytest.approx(0)
    assert (model.predict(frame) == (score > 0)).all()


def test_a_cost_that_an_earlier_step_has_scaled_is_noticed():
    X, y, miss = priced_rows()
    frame, classifier = pd.DataFrame(X).add_prefix("c").assign(miss=miss), CostSensitiveClassifier(fn_cost="2 * miss")
    with pytest.warns(edcli.EdcliWarning, match="`fn_cost`.*'miss'.*scaled"):
        make_pipeline(MinMaxScaler().set_output(transform="pandas"), classifier.set_params(**QUICK)).fit(frame, y)
    with pytest.raises(ValueError, match=r"`fn_cost`.*'miss'.*scaled"):
        make_pipeline(StandardScaler().set_output(transform="pandas"), classifier.set_params(**QUICK)).fit(frame, y)


def test_none_is_the_usual_cost_and_other_forms_of_x_and_y_change_nothing():
    X, y, _ = priced_rows()
    X[::9, 1] = np.nan
    plain = CostSensitiveClassifier(fn_cost=3, ignore="x2", **QUICK).fit(X, y)
    masked, nullable = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999), pd.Series(y == 1, dtype="boolean")
    other = CostSensitiveClassifier(fn_cost=3, fp_cost=None, ignore="X2", **QUICK).fit(masked, nullable)
    assert other.decision_function(masked).tolist() == plain.decision_function(X).tolist()
    assert other.predict(X).dtype == bool


@pytest.mark.parametrize(
    ("stated", "arrays", "words"),
    [
        ({"fn_cost": np.ones(300)}, {}, r"fit\(X, y, fn_cost="),
        ({"fn_cost": "amount"}, {}, "`fn_cost` reads 'amount', but X has only x0"),
        ({"positive": 2}, {}, "`positive`.*0 or 1"),
        ({"fn_cost": "3 * y"}, {}, "`fn_cost` reads 'y', but X has only x0"),
        ({"loss": "l2"}, {}, "`loss`.*'hinge'"),
        ({}, {"fp_cost": np.ones(3)}, "`fp_cost`.*300 rows"),
        ({}, {"fp_cost": np.full(300, np.nan)}, "`fp_cost`.* nan .*position 0"),
        ({}, {"sample_weight": -np.ones(300)}, "X, position 0.*`sample_weight`.* -1"),
    ],
)
def test_its_errors_are_edclis_and_scikit_learns(stated, arrays, words):
    X, y, _ = priced_rows()
    with pytest.raises(edcli.EdcliError, match=words) as error:
        CostSensitiveClassifier(**QUICK | stated).fit(X, y, **arrays)
    assert isinstance(error.value, ValueError)


def test_wide_sparse_rows_are_refused_before_they_are_made_dense():
    class NeverDense(csr_array):
        toarray = None

    wide, rows = NeverDense((40, 20_000)), np.random.default_rng(0).normal(size=(40, 2))
    estimator = edcli.CostSensitiveClassifier(loss="logistic", cv=0)
    with pytest.raises(ValueError, match="limit is 10,000"):
        estimator.fit(wide, np.arange(40) % 2)
    with pytest.raises(ValueError, match="expecting 2 features"):
        estimator.fit(rows, np.arange(40) % 2).predict(wide)


def test_score_is_the_savings_so_a_plain_search_picks_by_money():
    X, y, miss = priced_rows()
    weight = 1 + np.arange(len(y)) % 3
    classifier = CostSensitiveClassifier(fp_cost=2, **QUICK).fit(X, y, fn_cost=miss)
    by_hand = savings_by_hand(y, classifier.predict(X), 2, miss, weight)
    assert classifier.score(X, y, weight, fn_cost=miss) == pytest.approx(by_hand)
    for fitted in (classifier, clone(classifier).set_params(fn_cost="abs(x0)").fit(X, y, fn_cost=miss)):
        with pytest.raises(ValueError, match="`score` needs it too"):
            fitted.score(X, y)
    with pytest.raises(ValueError, match="did not see"):
        classifier.score(X, y + 1, fn_cost=miss)
    with sklearn.config_context(enable_metadata_routing=True):
        plain, told = (
            GridSearchCV(classifier, {"lambda_": [0.01, 10]}, scoring=scoring, cv=2).fit(X, y, fn_cost=miss)
            for scoring in (None, savings_scorer(fp_cost=2))
        )
    assert plain.cv_results_["mean_test_score"] == pytest.approx(told.cv_results_["mean_test_score"])


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_renamed_cost_column_gets_advice_that_works(output):
    X, y, miss = priced_rows()
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(miss=miss)
    prepare = ColumnTransformer([("scale", StandardScaler(), ["a"])], remainder="passthrough")
    pipeline = make_pipeline(prepare.set_output(transform=output), CostSensitiveClassifier(fn_cost="2 * miss", **QUICK))
    with pytest.raises(ValueError, match="verbose_feature_names_out=False"):
        pipeline.fit(frame, y)
    prepare.set_params(verbose_feature_names_out=False).set_output(transform="pandas")
    by_hand = savings_by_hand(y, pipeline.fit(frame, y).predict(frame), 1, 2 * miss, np.ones(len(y)))
    assert pipeline.score(frame, y) == pytest.approx(by_hand)
