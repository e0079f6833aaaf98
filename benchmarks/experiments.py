"""The incremental profit of the default fit on public experiments, and how long it takes beside a causal forest."""

import io
import subprocess
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import polars as pl

from benchmarks import peers
from benchmarks.data import FOLDER, one_hot
from benchmarks.measure import EDCLI, run, timed
from edcli.datasets import simulated_frames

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


def _held_out_arms(rows, control, costs, arm, arm_costs):
    """The arm that edcli and each peer pick for every row, from a fit on the other folds."""
    points, profit = one_hot(rows.drop("arm", "value")), rows["value"].to_numpy() - arm_costs[arm]
    picks_by_name = defaultdict(partial(np.zeros, len(rows), int))
    for fold in range(FOLDS):
        training = np.arange(len(rows)) % FOLDS != fold
        run(_fit_command(rows.filter(training), control, costs))
        picks_by_name["edcli"][~training] = _numbered(_actions_for(rows.filter(~training)), control, costs)
        with warnings.catch_warnings(action="ignore"):
            for name, picks in peers.causal(points, arm, profit, training):
                picks_by_name[name][~training] = picks
    return picks_by_name


def _numbered(arm_names, control, costs):
    return arm_names.replace_strict({name: number for number, name in enumerate([control, *costs])}).to_numpy()


def _uplift_of(picks, value, arm, arm_costs):
    """For each 1,000 rows. A row counts where it got the picked action, over the probability of that."""
    centred = (value - value.mean()) * len(arm) / np.bincount(arm)[arm]
    change = (arm == picks).astype(int) - (arm == 0)
    return 1_000 * (centred * change - arm_costs[picks])


def _mean_and_error(gains):
    return f"{gains.mean():.1f} (standard error {gains.std() / np.sqrt(len(gains)):.1f})"


def incremental_profit(folder):
    """edcli's own estimates play no part."""
    for name, rows, control, costs in _experiments(folder):
        arm, arm_costs = _numbered(rows["arm"], control, costs), np.array([0, *costs.values()])
        uplift_of = partial(_uplift_of, value=rows["value"].to_numpy(), arm=arm, arm_costs=arm_costs)
        gains = {who: uplift_of(picks) for who, picks in _held_out_arms(rows, control, costs, arm, arm_costs).items()}
        ours = gains.pop("edcli")
        best = max(gains, key=lambda peer: gains[peer].mean())
        best_constant = max(uplift_of(action).mean() for action in range(len(arm_costs)))
        yield (
            f"{name}: edcli {_mean_and_error(ours)}, best peer {gains[best].mean():.1f} ({best}), "
            f"lead {_mean_and_error(ours - gains[best])}, one action for all {best_constant:.1f}"
        )


def experiment_fit(folder):
    name, rows, control, costs = next(_experiments(folder))
    points, forest = one_hot(rows.drop("arm", "value")), peers.causal_forest()
    peer, _ = timed(lambda: forest.fit(rows["value"].to_numpy(), rows["arm"].to_numpy(), X=points))
    seconds, _ = run(_fit_command(rows, control, costs))
    yield f"{name}, {len(rows):,} rows: {peer / seconds:.2f} times faster: edcli {seconds:.1f} s, peer {peer:.1f} s"
