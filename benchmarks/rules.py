"""Rules beside other trees of the same depth, and free text beside a plain model of it."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.data import DataSet, costs, data_sets, one_hot
from benchmarks.measure import timed
from benchmarks.money import decisions_of_fit, held_out_savings
from edcli.features.kinds import NumberFeature
from edcli.training import tree_search

DEPTH = 3


def _streed(points, acting, idle):
    from pystreed import STreeDInstanceCostSensitiveClassifier

    # It takes whole numbers up to 2³¹ for bounds on the total cost, so the costs are scaled well under that.
    scaled = np.column_stack([idle, acting]) * 1e6 / (acting.sum() + idle.sum())
    return STreeDInstanceCostSensitiveClassifier(max_depth=DEPTH).fit(points, scaled)


def rules(folder):
    from sklearn.tree import DecisionTreeRegressor

    for data in data_sets(folder):
        features, event, weight, prices = data.read()
        (acting, idle), points = costs(event, prices), one_hot(features)

        def greedy(training, points=points, gain=idle - acting, weight=weight):
            tree = DecisionTreeRegressor(max_depth=DEPTH, random_state=0)
            return tree.fit(points[training], gain[training], weight[training]).predict(points[~training]) > 0

        texts, flags = pl.read_csv(data.path, infer_schema=False), ["--learner", "rules", "--depth", str(DEPTH)]
        ours = held_out_savings(data, partial(decisions_of_fit, data, texts, flags=flags))
        yield f"{data.name}: edcli {ours:.4f}, scikit-learn {held_out_savings(data, greedy):.4f}"


def rule_search(folder):
    """STreeD gets the yes and no of the very questions from which edcli picks its first."""
    data = next(data for data in data_sets(folder) if data.name in ("credit", "simulated loans"))
    frame, event, weight, prices = data.read()
    frame, (acting, idle) = frame.select(pl.selectors.numeric()), costs(event, prices)
    features, matrix = list(map(NumberFeature, frame.columns)), frame.to_numpy().T.astype(np.float32)
    gain = idle - acting
    seconds, fork = timed(lambda: tree_search.best_tree(features, matrix, gain[None], weight, DEPTH))

    def earned(fork, rows):
        if fork is None:
            return max(gain[rows].sum(), 0)
        is_yes = fork.question.answers(matrix)
        return earned(fork.yes, rows & is_yes) + earned(fork.no, rows & ~is_yes)

    columns = [tree_search.number_column(index, each, matrix[index], weight) for index, each in enumerate(features)]
    answers = np.vstack([column.is_yes.astype(np.int8)[:, column.bin_of_row] for column in columns]).T
    peer_seconds, peer = timed(lambda: _streed(answers, acting, idle))
    share = earned(fork, np.ones(len(gain), bool)) / (gain @ peer.predict(answers))
    yield (
        f"{data.name}, {len(gain):,} rows and {answers.shape[1]} cuts: {peer_seconds / seconds:.1f} times faster "
        f"than STreeD ({seconds:.2f} s and {peer_seconds:.2f} s), with {share:.2%} of its profit on those rows"
    )


def text(folder):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline

    if folder is None:
        yield "skipped, as it needs DATA"
        return
    data = DataSet("messages", folder / "messages.csv.gz", "--label spam --fp-cost 5 --fn-cost 1", "spam", (0, 5, 1, 0))
    texts = pl.read_csv(data.path, infer_schema=False)
    messages, is_spam = texts["message"].fill_null("").to_numpy(), (texts["spam"] == "1").to_numpy()

    def plain(training):
        tuned = LogisticRegressionCV(Cs=[1, 10, 100, 1_000], scoring="neg_log_loss", max_iter=500)
        peer = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True), tuned)
        return peer.fit(messages[training], is_spam[training]).predict_proba(messages[~training])[:, 1] > 5 / 6

    ours = held_out_savings(data, partial(decisions_of_fit, data, texts))
    yield f"edcli {ours:.4f}, TF-IDF of letters with a tuned logistic regression {held_out_savings(data, plain):.4f}"
