"""What the default fit earns on held-out rows beside its peers, and what it costs in time."""

import warnings
from collections import defaultdict
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import edcli
from benchmarks import peers
from benchmarks.data import FOLDER, costs, data_sets, one_hot, scenario
from benchmarks.measure import EDCLI, in_turns, run, timed
from edcli import parallel
from edcli.training import samples

FOLDS = 5
# What a credit team would ask for.
SENSIBLE = {
    "credit": (
        "--increasing RevolvingUtilizationOfUnsecuredLines,DebtRatio,NumberOfTimes90DaysLate "
        "--increasing NumberOfTime30-59DaysPastDueNotWorse,NumberOfTime60-89DaysPastDueNotWorse "
        "--decreasing age,MonthlyIncome"
    ),
    "simulated loans": "--increasing utilisation,late_payments --decreasing age,income",
}


def decisions_of_fit(data, texts, training, flags=()):
    """On the other rows."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    texts.filter(training).write_csv(FOLDER / "training.csv")
    run([*EDCLI, "fit", FOLDER / "training.csv", *data.arguments, *flags, "-q", "-o", FOLDER / "scratch.json"])
    return (
        edcli.load(FOLDER / "scratch.json").predict(texts.filter(~training).drop(data.outcome))["decision"].to_numpy()
    )


def _cost_shares(acts, weight, acting, idle):
    """Each row's cost, as a share of what the cheaper of acting on all and on none costs."""
    return weight * np.where(acts, acting, idle) / min(weight @ acting, weight @ idle)


def savings(folder):
    """The lead's interval is paired, and shows the luck of the held-out rows, not that of the training."""
    for data in data_sets(folder):
        features, event, weight, prices = data.read()
        acting, idle = costs(event, prices)
        points, texts = one_hot(features), pl.read_csv(data.path, infer_schema=False)
        acts_by_name = defaultdict(partial(np.zeros, len(texts), bool))
        for fold in range(FOLDS):
            training, is_value = np.arange(len(texts)) % FOLDS != fold, "--label" not in data.flags
            with warnings.catch_warnings(action="ignore"):
                theirs = list(peers.cost_sensitive(points, event, weight, prices, idle - acting, training, is_value))
            for name, acts in [("edcli", decisions_of_fit(data, texts, training)), *theirs]:
                acts_by_name[name][~training] = acts
        cost_shares = {name: _cost_shares(acts, weight, acting, idle) for name, acts in acts_by_name.items()}
        ours = cost_shares.pop("edcli")
        best = min(cost_shares, key=lambda name: cost_shares[name].sum())
        leads = cost_shares[best] - ours
        yield (
            f"{data.name}: edcli {1 - ours.sum():.4f}, best peer {1 - cost_shares[best].sum():.4f} ({best}), "
            f"lead {leads.sum():+.4f} ± {1.96 * leads.std() * np.sqrt(len(leads)):.4f}"
        )


def held_out_savings(data, decide):
    """`decide` takes a fold's training rows, as a mask, and gives the decisions on the others."""
    _, event, weight, prices = data.read()
    (acting, idle), acts = costs(event, prices), np.zeros(len(event), bool)
    for fold in range(FOLDS):
        training = np.arange(len(event)) % FOLDS != fold
        acts[~training] = decide(training)
    return 1 - _cost_shares(acts, weight, acting, idle).sum()


def _our_savings(data, flags):
    return held_out_savings(
        data, partial(decisions_of_fit, data, pl.read_csv(data.path, infer_schema=False), flags=flags)
    )


def _lending_sets(folder):
    return [data for data in data_sets(folder) if data.outcome == "default"]


def scorecard(folder):
    for data in _lending_sets(folder):
        features, event, _, prices = data.read()
        with warnings.catch_warnings(action="ignore"):
            peer = held_out_savings(data, partial(peers.binned_scorecard, features, event, prices))
        yield f"{data.name}: edcli {_our_savings(data, ['--learner', 'scorecard']):.4f}, OptBinning {peer:.4f}"


def monotone(folder):
    data = _lending_sets(folder)[0]
    for name, learner in (("default", []), ("scorecard", ["--learner", "scorecard"])):
        free, constrained = (_our_savings(data, [*learner, *flags]) for flags in ([], SENSIBLE[data.name].split()))
        yield f"{data.name}, {name}: free {free:.4f}, monotone {constrained:.4f}, cost {free - constrained:+.4f}"


def default_fit(folder):
    from lightgbm import LGBMClassifier

    FOLDER.mkdir(parents=True, exist_ok=True)
    data = next(data for data in data_sets(folder) if data.name in ("credit", "simulated loans"))
    features, event, _, _ = data.read()
    points, fit = one_hot(features), [*EDCLI, "fit", "-q", "-o", FOLDER / "scratch.json"]
    with threadpool_limits(parallel.available()):
        peer, _ = timed(lambda: LGBMClassifier(verbose=-1).fit(points, event))
    seconds, _ = run([*fit, data.path, *data.arguments])
    yield f"{data.name}: {seconds / peer:.0f} times LGBMClassifier: edcli {seconds:.1f} s, LightGBM {peer:.2f} s"
    (seconds,) = in_turns([[*fit, FOLDER.parent.parent / "sample_data" / "donors.csv", "--gamma", "0.32"]], 2)
    yield f"sample donors: {seconds:.1f} s"


def sample_cost(folder):
    """The real sets are small, so there the limit is lowered to a quarter of the training rows."""
    for data in _lending_sets(folder):
        rows = pl.read_csv(data.path, infer_schema_length=None)
        saved = [
            held_out_savings(data, partial(_boosted_decisions, data, rows, most_rows))
            for most_rows in (len(rows), len(rows) // 5)
        ]
        yield f"{data.name}: {saved[0]:.4f} on all rows, {saved[1]:.4f} on a quarter, cost {saved[0] - saved[1]:+.4f}"

    fresh, all_rows = pl.read_csv(scenario("loans", 500_000, seed=1, truth=True)), 4_000_000
    true_gain, best_share = fresh["true_gain"].to_numpy(), []
    for most_rows in (all_rows, samples.IN_MEMORY_ROWS):
        acts = _boosted(scenario("loans", all_rows), most_rows).predict(fresh)["decision"].to_numpy()
        best_share.append(true_gain @ acts / true_gain.clip(min=0).sum())
    on_all, on_sample = best_share
    yield f"simulated loans: {on_all:.2%} of the best profit on {all_rows:,} rows, {on_sample:.2%} on the sample"


def _boosted_decisions(data, rows, most_rows, training):
    model = _boosted(rows.filter(training).drop(data.unused), most_rows)
    return model.predict(rows.filter(~training))["decision"]


def _boosted(loans, most_rows):
    lending = {"label": "default", "fp_cost": "lost_margin", "fn_cost": "0.75 * credit_line"}
    with patch.multiple(
        samples, IN_MEMORY_ROWS=most_rows, IN_MEMORY_CELLS=10**12, LEAST_ROWS=min(most_rows, samples.LEAST_ROWS)
    ):
        return edcli.fit(loans, **lending, learner="boost", method="two-stage")
