"""Whether the figures that edcli reports can be trusted, on simulated data."""

import os

import numpy as np
import polars as pl

import edcli
from benchmarks.data import FOLDER, GAMMA, scenario
from benchmarks.measure import edcli_json
from edcli.commands.predict import predict
from edcli.data.outcomes import Outcomes
from edcli.datasets import simulated_frames
from edcli.evaluation.profit import Ledger
from edcli.log import Caller
from edcli.options import PredictOptions

MODEL = FOLDER / "statistics.json"
SAMPLES, ROWS = 2_000, 10_000


def _donors(rows, seed):
    return pl.concat(simulated_frames("donors", rows, seed, GAMMA, True))


def _donor_model(*flags):
    edcli_json("fit", scenario("donors", 6_000), "--gamma", GAMMA, *flags, "-o", MODEL)
    return edcli.load(MODEL)


def coverage(_):
    """With weights, every donor is kept and a fifth of the others, which leaves about 2,300 of the 10,000 rows."""
    model, rng = _donor_model("--loss", "hinge"), np.random.default_rng(0)
    intervals, expected = {"plain": [], "weighted": []}, []
    for batch in range(SAMPLES // 50):
        frame = _donors(50 * ROWS, batch + 1)
        acts, gain = model.predict(frame)["decision"].to_numpy() == 1, frame["amount"].to_numpy() - GAMMA
        expected.append(ROWS * (frame["true_gain"].to_numpy() * acts).mean())
        for rows in np.split(np.arange(len(frame)), 50):
            kept = rows[(gain[rows] > 0) | (rng.random(ROWS) < 0.2)]
            for name, sample, weight in (
                ("plain", rows, np.ones(ROWS)),
                ("weighted", kept, np.where(gain[kept] > 0, 1.0, 5.0)),
            ):
                ledger = Ledger(0)
                outcomes = Outcomes(gain[None, sample], weight, np.zeros(len(sample)), gain[None, sample] > 0)
                ledger.add(outcomes, {"model": acts[None, sample]})
                intervals[name].append(ledger.table()["model"].profit_interval)
    truth = np.mean(expected)
    for name, found in intervals.items():
        share = np.mean([low <= truth <= high for low, high in found])
        yield f"{name}: {share:.1%} of {len(found):,} intervals hold the truth"


def noise(_):
    FOLDER.mkdir(parents=True, exist_ok=True)
    savings = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        # Acting on all and on none cost the same here, so a flattering table would show.
        value = rng.exponential(2 * GAMMA, 2_000) * (rng.random(2_000) < 0.5)
        pl.DataFrame(rng.normal(size=(2_000, 10))).with_columns(value=value).write_csv(FOLDER / "noise.csv")
        savings.append(
            edcli_json("fit", FOLDER / "noise.csv", "--gamma", GAMMA, "--seed", seed, "-o", MODEL)["policies"][0][
                "savings"
            ]
        )
    yield f"mean reported savings {np.mean(savings):+.4f}, standard error {np.std(savings, ddof=1) / np.sqrt(20):.4f}"


def ring(_):
    test = scenario("ring", 100_000, 1, truth=True)
    for learner in ("linear", "kernel", "boost"):
        regrets = []
        for rows in (500, 2_000, 20_000):
            edcli_json(
                "fit",
                scenario("ring", rows),
                "--gamma",
                GAMMA,
                "--learner",
                learner,
                "--transform",
                "standard",
                "-o",
                MODEL,
            )
            regrets.append(f"{edcli_json('evaluate', MODEL, test, '--truth')['truth']['regret']:.4f} at {rows:,} rows")
        yield f"{learner}: true regret {', '.join(regrets)}"


def drift(_):
    _donor_model()
    batch, false_alarms, caught = FOLDER / "batch.csv", 0, 0

    def alarms(frame):
        frame.write_csv(batch)
        return predict(PredictOptions(model=str(MODEL), data=str(batch), output=os.devnull), Caller()).drifted

    for seed, rows in enumerate(np.geomspace(50, 50_000, 200).round().astype(int), 1):
        frame, name = _donors(rows, seed), ("age", "income", "gifts", "last_gift")[seed % 4]
        false_alarms += bool(alarms(frame))
        caught += name in alarms(frame.with_columns(pl.col(name) * 100))
    yield f"{false_alarms} false alarms in 200 batches; a column times 100 caught in {caught}"
