"""What the default fit causes on public experiments, and how long it takes beside a causal forest."""

import io
import subprocess

import numpy as np
import polars as pl

from benchmarks.data import FOLDER, one_hot
from benchmarks.measure import EDCLI, run, timed
from edcli.simulation.scenarios import simulated_frames

col = pl.col
FOLDS = 3
EMAIL_COSTS = {"Mens E-Mail": 0.5, "Womens E-Mail": 0.3}


def _experiments(folder):
    """Each has a name, its rows with the columns `arm` and `value`, its control, and each action's cost."""
    if folder is None:
        rows = pl.concat(simulated_frames("campaign", 64_000, 0, 0.32, truth=False)).drop("donor_id")
        yield "simulated", rows.rename({"contact": "arm", "amount": "value"}), "none", {"email": 0.05, "letter": 0.32}
        return
    emails = pl.read_csv(folder / "emails.csv.gz", infer_schema_length=None).rename({"segment": "arm"})
    for name, value in (("spend", col("spend")), ("visits", 7.0 * col("visit"))):
        yield name, emails.with_columns(value=value).drop("visit", "conversion", "spend"), "No E-Mail", EMAIL_COSTS
    offers = pl.read_csv(folder / "promotion.csv.gz").rename({"Promotion": "arm"})
    yield "promotion", offers.with_columns(value=10.0 * col("purchase")).drop("ID", "purchase"), "No", {"Yes": 0.15}


def _fit_command(rows, control, costs):
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows.write_csv(FOLDER / "training.csv")
    gammas = [word for action, cost in costs.items() for word in ("--gamma", f"{action}:{cost}")]
    flags = ["--value", "value", "--treatment", "arm", "--control", control, *gammas]
    return [*EDCLI, "fit", FOLDER / "training.csv", *flags, "-q", "-o", FOLDER / "scratch.json"]


def _actions_for(rows):
    command = [*EDCLI, "predict", FOLDER / "scratch.json", "-q"]
    scored = subprocess.run(command, input=rows.write_csv().encode(), check=True, stdout=subprocess.PIPE).stdout
    return pl.read_csv(io.BytesIO(scored), infer_schema=False)["action"]


def caused_profit(folder):
    """A row counts where it got the model's action, over the chance of that. edcli's estimates play no part."""
    for name, rows, control, costs in _experiments(folder):
        weighted = rows.with_columns(
            fold=pl.int_range(pl.len()) % FOLDS,
            centred=(col("value") - col("value").mean()) * pl.len() / pl.len().over("arm"),
        )
        gains = []
        for fold in range(FOLDS):
            is_held_out = weighted["fold"] == fold
            run(_fit_command(rows.filter(~is_held_out), control, costs))
            held_out = weighted.filter(is_held_out).with_columns(action=_actions_for(rows.filter(is_held_out)))
            change = (col("arm") == col("action")).cast(int) - (col("arm") == control).cast(int)
            cost = col("action").replace_strict(costs, default=0.0)
            gains.append(1_000 * held_out.select(col("centred") * change - cost).to_series().to_numpy())
        gain = np.concatenate(gains)
        yield f"{name}: {gain.mean():.1f} for each 1,000 rows, standard error {gain.std() / np.sqrt(len(gain)):.1f}"


def experiment_fit(folder):
    from econml.dml import CausalForestDML
    from lightgbm import LGBMClassifier, LGBMRegressor

    name, rows, control, costs = next(_experiments(folder))
    points = one_hot(rows.drop("arm", "value"))
    forest = CausalForestDML(
        model_y=LGBMRegressor(verbose=-1), model_t=LGBMClassifier(verbose=-1), discrete_treatment=True, random_state=0
    )
    peer, _ = timed(lambda: forest.fit(rows["value"].to_numpy(), rows["arm"].to_numpy(), X=points))
    seconds, _ = run(_fit_command(rows, control, costs))
    yield f"{name}, {len(rows):,} rows: {peer / seconds:.2f} times faster: edcli {seconds:.1f} s, peer {peer:.1f} s"
