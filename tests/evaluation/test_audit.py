"""Laws about money, over seeded combinations of costs, methods, learners, weights, groups, time and limits.

The money is counted here, from the rows that edcli writes and the simulation's truth.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from edcli.io.files import FrameData
from edcli.log import Log
from edcli.models import boost
from edcli.models.base import Configuration, Settings
from edcli.options import FitOptions
from edcli.training.candidates import CrossValidator
from edcli.training.folds import FoldRules, make_folds
from edcli.training.read import LocalRowStore, read_training_set
from tests.support import expected_spend, replacing, saved, some_of
from tests.worlds import COST_CASES, col, world

FEATURES = ("x", "y", "kind", "size")
METHODS = {
    "logistic": ["--loss", "logistic"],
    "hinge": ["--loss", "squared-hinge"],
    "regression": ["--method", "regression"],
    "two-stage": ["--method", "two-stage"],
    "automatic": [],
}
LEARNERS = {
    "linear": ["--learner", "linear"],
    "boost": ["--learner", "boost"],
    "kernel": ["--learner", "kernel", "--kernel-width", "4", "--lambda", "0.0003"],
}
VALIDATIONS = {
    "folds": [],
    "groups": ["--group", "branch"],
    "time": ["--time", "day"],
    "groups in time": ["--group", "branch", "--time", "day"],
    "unvalidated": ["--cv", "0"],
}
# Where the spend depends on the event, it is an estimate for the few rows at the top.
SPEND_TOLERANCE = 0.35


@dataclass(frozen=True)
class Case:
    costs: str
    method: str
    learner: str
    validation: str
    is_weighted: bool
    seed: int

    def __str__(self):
        return f"{self.costs}/{self.method}/{self.learner}/{self.validation}/{'weights' * self.is_weighted}"

    @property
    def flags(self):
        weight = ["--weight", "weight"] if self.is_weighted else []
        how = [
            *METHODS[self.method],
            *LEARNERS[self.learner],
            *replacing(["--cv", "3"], *VALIDATIONS[self.validation]),
            *weight,
        ]
        return [*COST_CASES[self.costs].flags, "--features", ",".join(FEATURES), *how]


def cases(seed):
    """Every form of costs under every method, with the rest drawn at random."""
    rng = random.Random(seed)
    return [
        Case(
            costs,
            method,
            rng.choice(["linear", "linear", "boost", "boost", "kernel"]),
            rng.choice(list(VALIDATIONS)),
            rng.random() < 0.4,
            rng.randrange(10**6),
        )
        for costs, method in itertools.product(COST_CASES, METHODS)
    ]


@pytest.mark.parametrize("case", some_of(cases(0), one_in=4), ids=str)
def test_the_money(cli, case):
    costs = COST_CASES[case.costs]
    # With groups in time about a third of the rows are scored, and the spend's tolerance is for 3,000 scored ones.
    rows = 9_000 if case.validation == "groups in time" else 3_000
    cli("fit", saved(world(costs, rows, case.seed)), *case.flags, "-o", "m.json")
    fresh = saved(world(costs, 3_000, case.seed + 1), "fresh.csv")
    scored = cli("predict", "m.json", fresh, "--reasons", "9").frame
    check_expected_gains(scored, costs)
    check_reasons(scored, cli("explain", "m.json", "--json").json["base_score"])
    weight = col("weight") if case.is_weighted else 1
    judged = cli("evaluate", "m.json", fresh, "--json").policy()
    assert judged["profit"] == pytest.approx(total(scored, col("gain") * weight), abs=1e-6)
    assert judged["acted"] == scored["decision"].sum()
    if (
        costs.spend
        and case.method == "regression"
        and "event_probability" in costs.spend(col("event_probability")).meta.root_names()
    ):
        assert "--method two-stage" in cli("predict", "m.json", fresh, "--budget", 100, code=2).error
    elif costs.spend:
        check_budgets(cli, scored, costs, random.Random(case.seed).choice([[], ["--top", "150"]]))


def total(scored, value):
    """Over the rows acted on."""
    return scored.select((value * col("decision")).sum()).item()


def check_expected_gains(scored, costs):
    assert scored.filter(~col("expected_gain").is_between(col("lowest") - 1e-6, col("highest") + 1e-6)).is_empty()
    assert ((scored["expected_gain"] > 0) == (scored["decision"] == 1)).all()
    if costs.has_known_outcomes and "probability" in scored:
        implied = col("probability") * costs.gain_if_event + (1 - col("probability")) * costs.gain_otherwise
        assert scored.select((implied - col("expected_gain")).abs().max()).item() < 1e-6


def check_reasons(scored, base_score):
    effects = scored.select(pl.sum_horizontal(col("^reason_._effect$"))).to_series().to_numpy()
    score = scored["decision_score"].to_numpy()
    assert base_score + effects == pytest.approx(score, abs=1e-5 * np.abs(score).max())


def check_budgets(cli, unlimited, costs, top):
    true_spend = costs.spend(col("event_probability"))
    earned = []
    for share in (0.1, 0.3, 0.31, 1_000):
        budget = share * total(unlimited, true_spend)
        result = cli("predict", "m.json", "fresh.csv", "--budget", budget, *top)
        stated = expected_spend(result)
        assert stated <= budget * 1.001
        is_exact = "event_probability" not in true_spend.meta.root_names()
        low, high = (0.999, 1.001) if is_exact else (1 - 2 * SPEND_TOLERANCE, 1 + SPEND_TOLERANCE / 2)
        assert low * stated <= total(result.frame, true_spend) <= high * stated
        earned.append(total(result.frame, col("expected_gain")))
    assert earned == sorted(earned)
    penniless = cli("predict", "m.json", "fresh.csv", "--budget", 0)
    assert total(penniless.frame, true_spend) == 0
    assert result.frame["decision"].equals(cli("predict", "m.json", "fresh.csv", *top).frame["decision"])


def examples_of(frame, case):
    flags = dict(zip(*[iter(COST_CASES[case.costs].flags)] * 2, strict=True))

    def typed(flag):
        return (flags[flag],) if flag in flags else ()

    options = FitOptions(
        value=typed("--value"),
        label=flags.get("--label"),
        gamma=typed("--gamma"),
        cost=flags.get("--cost"),
        **{f"{cell}_cost": typed(f"--{cell}-cost") for cell in ("tp", "fp", "fn", "tn")},
        weight="weight" if case.is_weighted else None,
        features=FEATURES,
        ignore=("loss",),
    )
    training = read_training_set(FrameData(frame.get_columns()), options, Log(), None, LocalRowStore())
    return training.examples_as_recorded


@pytest.mark.parametrize("case", [case for case in cases(1) if case.method not in ("automatic", "hinge")], ids=str)
def test_a_held_out_outcome_has_no_say_in_its_score(case, monkeypatch):
    """With the folds and the settings fixed: one λ, one width, and one number of trees."""
    monkeypatch.setattr(boost, "_MOST_ROUNDS", 10)
    frame = world(COST_CASES[case.costs], 400, case.seed)
    flags = VALIDATIONS[case.validation]
    group, time = (frame[name].to_numpy() if name in flags else None for name in ("branch", "day"))
    folds = make_folds(frame["gain"].to_numpy(), 3, case.seed, FoldRules(group, time))
    loss = "logistic" if case.method == "logistic" else None
    configuration = Configuration("surrogate" if loss else case.method, case.learner, loss)
    settings = Settings(penalty=0.01, kernel_width=4.0)

    def scores(rows):
        return CrossValidator(settings, examples_of(rows, case), folds).candidates(configuration)[0].scores

    before, fold = scores(frame), case.seed % folds.count
    is_changed = pl.Series(folds.of_row == fold)
    changed = frame.with_columns(
        event=pl.when(is_changed).then(1 - col("event")).otherwise("event"),
        gift=pl.when(is_changed).then(5_000 * (1 - col("event")) * (2 + col("y")).abs()).otherwise("gift"),
        loss=pl.when(is_changed).then(100 * col("loss")).otherwise("loss"),
    )
    after = scores(changed)
    assert after[is_changed] == pytest.approx(before[is_changed], rel=1e-9, abs=1e-12)
    assert np.ptp(before[is_changed]) > 0
    if not folds.is_forward:  # The change does reach the folds that train on those rows.
        assert (after != before).any()
