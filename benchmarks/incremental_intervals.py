"""Whether the intervals of incremental profit hold the truth, and how often a lead is claimed where there is none."""

import tempfile
from contextlib import contextmanager
from functools import partial

import numpy as np
import polars as pl

from benchmarks.measure import on_every_core
from edcli import parallel
from edcli.commands.evaluate import evaluate
from edcli.commands.fit import train_model
from edcli.datasets import simulated_frames
from edcli.io.files import DataFiles
from edcli.log import Caller, Log
from edcli.models.file import ModelFile
from edcli.options import EvaluateOptions, FitOptions

SAMPLES, NULL_SAMPLES = 300, 150
ROWS = 3_000
col = pl.col
# Letters go to the regular donors, who give most anyway, and the others are mostly left alone.
_IS_REGULAR = 1 / (1 + (3 / col("gifts")) ** 3)
_KEPT_BY_CONTACT = {"letter": 0.15 + 0.85 * _IS_REGULAR, "email": pl.lit(0.5), "none": 1 - 0.85 * _IS_REGULAR}


def gifts(seed, is_confounded, has_effect=True):
    rows, rng = (
        pl.concat(simulated_frames("campaign", 9 * ROWS, seed, 0.32, truth=True)),
        np.random.default_rng(seed),
    )
    if not has_effect:
        rows = rows.filter(contact="none")
        rows = rows.with_columns(contact=rng.choice(list(_KEPT_BY_CONTACT), len(rows)))
    if is_confounded:
        probability = pl.sum_horizontal(
            kept * (col("contact") == contact) for contact, kept in _KEPT_BY_CONTACT.items()
        )
        rows = rows.filter(pl.Series(rng.random(len(rows))) < probability)
    return rows.head(ROWS).drop("donor_id")


def baskets(seed):
    """Everyone buys. The coupon goes mostly to big spenders, whose baskets are several times its effect larger."""
    rng = np.random.default_rng(seed)
    income, visits, age, *others = rng.normal(size=(6, ROWS)).round(3)
    is_sent = rng.random(ROWS) < 0.1 + 0.8 / (1 + np.exp(-income - np.maximum(visits, 0) + 0.4))
    effect = 1.5 + 2 * np.tanh(age) - (income > 0.5)
    basket = 60 + 6 * income + 5 * np.maximum(visits, 0) + 3 * np.abs(age) + is_sent * effect
    features = {"income": income, "visits": visits, "age": age} | {f"x{n}": each for n, each in enumerate(others)}
    outcome = {"true_gain": effect - 1, "amount": (basket + 10 * rng.normal(size=ROWS)).round(2)}
    return pl.DataFrame(features | {"contact": np.where(is_sent, "coupon", "none")} | outcome)


GIFT_COSTS = ("email:0.05", "letter:0.32")
POPULATIONS = {
    "gifts, randomised": (partial(gifts, is_confounded=False), GIFT_COSTS),
    "gifts, confounded": (partial(gifts, is_confounded=True), GIFT_COSTS),
    "baskets, confounded": (baskets, ("1",)),
}


@contextmanager
def _as_file(rows):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        rows.write_csv(file.name)
        yield DataFiles((file.name,))


def _fitted(rows, gamma):
    with _as_file(rows) as data:
        return train_model(FitOptions(gamma=gamma, treatment="contact", threads=1), data, None, Log())


def _coverage_of(name, seeds):
    """For each sample: whether the interval holds the true profit, and whether each action's holds its true gain."""
    draw, gamma = POPULATIONS[name]
    model, results = _fitted(draw(10**6), gamma).model, []
    for rows in map(draw, seeds):
        with _as_file(rows) as data:
            evaluation = evaluate(
                EvaluateOptions(model=ModelFile("model", b"", model), data=data, truth=True, threads=1), Caller()
            )
        low, high = evaluation.assessment.table["model"].profit_interval
        columns = (
            [f"true_gain_{action}" for action in model.action_set.names.actions] if len(gamma) > 1 else ["true_gain"]
        )
        effects = zip(evaluation.assessment.effects, rows.select(columns).mean().row(0), strict=True)
        gains_held = [effect.gain_interval[0] <= truth <= effect.gain_interval[1] for effect, truth in effects]
        results.append((low <= evaluation.truth.profit <= high, np.mean(gains_held)))
    return results


def _claims_a_lead(is_confounded, seeds):
    """The actions are free, so every policy earns exactly the same, and luck alone can make one lead."""
    fits = (_fitted(gifts(seed, is_confounded, has_effect=False), ("0",)) for seed in seeds)
    return [result.out_of_fold.assessment.verdict.is_good for result in fits]


def _over_seeds(work, samples):
    cores = parallel.available()
    return np.concatenate(list(on_every_core(work, [range(first, samples, cores) for first in range(cores)])))


def incremental_coverage(_):
    for name in POPULATIONS:
        of_profit, of_gains = _over_seeds(partial(_coverage_of, name), SAMPLES).mean(axis=0)
        yield f"{name}: in {SAMPLES} samples, the profit is covered in {of_profit:.1%}, a mean gain in {of_gains:.1%}"


def no_effect(_):
    for design, is_confounded in (("randomised", False), ("confounded", True)):
        claims = _over_seeds(partial(_claims_a_lead, is_confounded), NULL_SAMPLES)
        yield f"{design}: fit claims a lead in {claims.sum()} of {NULL_SAMPLES} samples"
