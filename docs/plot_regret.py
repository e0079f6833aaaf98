"""Draws images/regret.png: true regret against sample size for each loss, beside its bounds."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edcli.commands.evaluate import evaluate
from edcli.commands.fit import fit
from edcli.commands.simulate import simulate
from edcli.io.files import DataFiles
from edcli.log import Caller
from edcli.options import EvaluateOptions, FitOptions, SimulateOptions
from edcli.solver.losses import LOSSES

SIZES, SEEDS = (100, 400, 1_600, 6_400, 25_600), range(1, 6)
LINES = {"true regret": "#1f5fa8", "exact bound (Theorem 1)": "#c2570c", "mean-stake bound": "#6b7280"}


def simulated(path, rows, seed):
    simulate(SimulateOptions(scenario="gaussian", rows=rows, seed=seed, gamma=0.32, truth=True, output=path), Caller())
    return DataFiles((path,))


def measure(loss, rows, seed, folder, test):
    training = simulated(f"{folder}/train.csv", rows, seed)
    model = fit(
        FitOptions(data=training, gamma=("0.32",), loss=loss, penalty=1 / rows, transform="standard", cv=0), Caller()
    )
    truth = evaluate(EvaluateOptions(model=model, data=test, truth=True), Caller()).truth
    return truth.regret, truth.bounds["exact"].regret, truth.bounds["mean-stake"].regret


figure = Figure(figsize=(10, 5), layout="constrained")
*panels, corner = figure.subplots(2, 4, sharey=True).flat
with tempfile.TemporaryDirectory() as folder:
    test = simulated(f"{folder}/test.csv", 20_000, 0)
    for loss, axes in zip(LOSSES, panels, strict=True):
        means = np.mean([[measure(loss, rows, seed, folder, test) for rows in SIZES] for seed in SEEDS], axis=0)
        for (label, colour), values in zip(LINES.items(), means.T, strict=True):
            axes.loglog(SIZES, values, "o--" if "stake" in label else "o-", color=colour, label=label, markersize=3)
        axes.set(title=loss, xlabel="training rows")
figure.supylabel("money per row")
corner.axis("off")
corner.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
figure.savefig(Path(__file__).parent / "images" / "regret.png", dpi=90)
