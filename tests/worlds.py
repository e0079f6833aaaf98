"""Simulated rows whose truth is known, under each way of stating costs. It shares no code with edcli."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

col = pl.col
MEAN_GIFT = 0.01  # For each unit of `size`.


@dataclass(frozen=True)
class CostCase:
    flags: list[str]
    gain_if_event: pl.Expr  # It may use `gift` and `loss`, which are only known afterwards.
    gain_otherwise: pl.Expr
    spend: Callable[[pl.Expr], pl.Expr] | None = None  # The expected cost of acting, from the event's probability.
    has_known_outcomes: bool = True


COST_CASES = {
    "gift": CostCase(["--value", "gift", "--gamma", "8"], col("gift") - 8, pl.lit(-8.0), lambda _: pl.lit(8.0), False),
    "gift, own postage": CostCase(
        ["--value", "gift", "--gamma", "postage"],
        col("gift") - col("postage"),
        -col("postage"),
        lambda _: col("postage"),
        False,
    ),
    "label": CostCase(["--label", "event", "--gamma", "0.3"], pl.lit(0.7), pl.lit(-0.3), lambda _: pl.lit(0.3)),
    "cost of an error": CostCase(["--label", "event", "--cost", "loss"], col("loss"), -col("loss"), None, False),
    "lending": CostCase(
        ["--label", "event", "--fp-cost", "margin", "--fn-cost", "0.6 * size"],
        0.6 * col("size"),
        -col("margin"),
        lambda probability: (1 - probability) * col("margin"),
    ),
    # On a small account the check costs more than it can save.
    "checking": CostCase(
        ["--label", "event", "--tp-cost", "700", "--fp-cost", "500", "--fn-cost", "size", "--tn-cost", "2"],
        col("size") - 700,
        pl.lit(-498.0),
        lambda probability: 500 + 200 * probability,
    ),
    "lending, loss unknown": CostCase(
        ["--label", "event", "--fp-cost", "margin", "--fn-cost", "loss", "--ignore", "loss"],
        col("loss"),
        -col("margin"),
        None,
        False,
    ),
}


def world(costs, rows, seed):
    """Beside the columns that a user would have: `event_probability`, `gain`, and the gain's `lowest` and `highest`."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, rows)).round(3)
    kind = rng.choice(["a", "b", "c"], rows)
    size = rng.lognormal(7.7, 0.8, rows).round()
    probability = 1 / (1 + np.exp(1.5 - 1.3 * x + 0.6 * y - 0.5 * (kind == "a")))
    event = rng.random(rows) < probability
    frame = pl.DataFrame(
        {
            "x": x,
            "y": y,
            "kind": kind,
            "size": size,
            "margin": (30 + 0.12 * size * rng.uniform(0.5, 1.5, rows)).round(2),
            "postage": rng.choice([2.0, 8.0, 20.0], rows),
            "branch": rng.integers(rows // 4, size=rows),
            "day": rng.integers(365, size=rows),
            "weight": rng.choice([0.0, 0.5, 1.0, 3.0], rows, p=[0.02, 0.28, 0.5, 0.2]),
            "event": event.astype(int),
            "gift": (event * MEAN_GIFT * size * rng.uniform(0.2, 1.8, rows)).round(2),
            "loss": (size * rng.uniform(0.2, 1.0, rows)).round(2),
            "event_probability": probability,
        }
    )
    # Where an amount is not known, it can be any sum above 0.
    unbounded = not costs.has_known_outcomes
    outcomes = costs.gain_if_event, costs.gain_otherwise
    return frame.with_columns(
        gain=pl.when(col("event") == 1).then(outcomes[0]).otherwise(outcomes[1]),
        lowest=pl.lit(-np.inf) if "--cost" in costs.flags else pl.min_horizontal(outcomes),
        highest=pl.lit(np.inf) if unbounded else pl.max_horizontal(outcomes),
    )
