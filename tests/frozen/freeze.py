"""python -m tests.frozen.freeze: saves a model of each kind in today's format, with its decisions on simulated rows.

Run it once, for the release that brings in the format.
"""

import shlex
import shutil
import tempfile
from contextlib import chdir
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from edcli.cli.main import run
from edcli.models import boost
from edcli.models.file import VERSION
from tests.support import simulated, tickets

TRAINING_ROWS, SCORED_ROWS, BOOSTING_ROUNDS = 2_000, 90, 20
LENDING = "--label default --fp-cost lost_margin --fn-cost '0.75 * credit_line'"
LINEAR = "--method two-stage --learner linear"
# A name starts with that of its rows.
FLAGS = {
    "donors-linear-hinge": "--gamma 0.32 --loss hinge --lambda 0.001",
    "donors-priced-logistic": "--gamma '0.1 + 0.02 * last_gift' --loss logistic --transform standard",
    "donors-linear-regression": "--gamma 0.32 --method regression --learner linear --transform standard",
    "donors-scorecard": "--gamma 0.32 --learner scorecard",
    "donors-actions": (
        "--value amount --value 'email:0.3 * amount' --gamma \"letter:0.68 + 0.1 * (region in ('north', 'NA'))\" "
        f"--gamma email:0.1 {LINEAR}"
    ),
    "loans-boost-logistic": f"{LENDING} --learner boost --loss logistic",
    "loans-monotone-average": f"{LENDING} --increasing utilisation --decreasing income --cv 0",
    "loans-scorecard": f"{LENDING} --learner scorecard",
    "loans-label": f"--label default --gamma 0.2 --transform none {LINEAR} --cv 0",
    "loans-cost": "--label default --cost credit_line --loss squared --transform standard --cv 0",
    "ring-kernel-hinge": "--gamma 0.32 --learner kernel --loss hinge --cv 0",
    "ring-polynomial-regression": "--gamma 0.32 --kernel polynomial --method regression --cv 0",
    "campaign-caused": "--value amount --treatment contact --gamma email:0.05 --gamma letter:0.32 --method two-stage",
    "offers-amounts": f"--value margin --treatment offer --gamma 1 --ignore left {LINEAR} --transform standard",
    "offers-label": f"--label left --treatment offer --fn-cost 30 --tp-cost 31 --fp-cost 3 --ignore margin {LINEAR}",
    "loans-score": f"{LENDING} --score utilisation --learner linear",
    "loans-rules": f"{LENDING} --learner rules --depth 3",
    "campaign-rules": "--value amount --treatment contact --gamma email:0.4 --gamma letter:0.6 --learner rules",
    "tickets-text": f"--label left --gamma 0.3 {LINEAR}",
    "visits-date-parts": f"--value spend --gamma 1 {LINEAR}",
    "visits-scorecard": "--value spend --gamma 1 --learner scorecard --time moment",
}


# Models that make their own columns, each with the flags of its fit and of `predict`.
LOG_FLAGS = {
    "horizon": (f"--horizon 91d --value \"0.1 * amount * (channel == 'web')\" --gamma 0.3 {LINEAR}", ""),
    "related": (f"--label channel --positive web --delay 7d --related orders.csv {LINEAR}", "--related orders.csv"),
}


def visits(rows, seed):
    """The month, the weekday and the hour all matter, and a meter's readings differ only in their last digits."""
    rng = np.random.default_rng(seed)
    minutes, use = rng.integers(3 * 365 * 24 * 60, size=rows), rng.normal(size=rows).round(2)
    moment = pl.Series([datetime(2021, 1, 1) + timedelta(minutes=int(each)) for each in minutes])
    is_busy = (moment.dt.month() > 9, moment.dt.weekday() > 5, moment.dt.hour() > 17)
    spend = 2 * sum(each.to_numpy() for each in is_busy) + use + 0.3 * rng.normal(size=rows)
    return pl.DataFrame({"moment": moment.dt.to_string("%d/%m/%Y %T"), "meter": 5e8 + use, "spend": spend.round(2)})


def offers(rows, seed):
    """An experiment that changes the probability of leaving, and the size of both profits and losses."""
    rng = np.random.default_rng(seed)
    loyalty, size = rng.normal(size=(2, rows)).round(2)
    offer, sign = rng.integers(2, size=rows), rng.choice([-1, 1], rows)
    margin = sign * 20 + offer * (4 + sign) * size + rng.normal(size=rows)
    left = rng.logistic(size=rows) > loyalty + offer * 1.5 * size
    return pl.DataFrame({"loyalty": loyalty, "size": size, "offer": offer, "left": left, "margin": margin.round(2)})


def rows_of(name, rows, seed):
    own = {"visits": visits, "tickets": tickets, "offers": offers}
    return own[name](rows, seed) if name in own else simulated(name, rows, seed)


def respelled(donors):
    """As a spreadsheet may leave them, and with a level that training never saw."""
    index = pl.int_range(pl.len())
    return donors.with_columns(
        pl.col("homeowner").replace({"yes": "Y", "no": "FALSE"}),
        pl.col("channel").str.to_uppercase() + ". ",
        region=pl.when(index == 0).then(pl.lit("abroad")).when(index == 1).then(pl.lit("NA")).otherwise("region"),
    )


def freeze(name, folder):
    source = name.partition("-")[0]
    rows_of(source, 120 if source == "ring" else TRAINING_ROWS, seed=1).write_csv("training.csv")
    scored = rows_of(source, SCORED_ROWS, seed=2)
    (respelled(scored) if source == "donors" else scored).write_csv(folder / f"{source}.csv")
    assert run(["fit", "training.csv", *shlex.split(FLAGS[name]), "-q", "-o", "model.json"]) == 0
    assert run(["predict", "model.json", str(folder / f"{source}.csv"), "--reasons", "1", "-q", "-o", "out.csv"]) == 0
    pl.read_csv("out.csv").drop(scored.columns).write_csv(folder / f"{name}.expected.csv")
    shutil.copy("model.json", folder / f"{name}.json")


def freeze_logs(folder):
    folder.mkdir()
    with chdir(folder):
        simulated("orders", 600, seed=1).write_csv("orders.csv")
        for name, (of_fit, of_predict) in LOG_FLAGS.items():
            log = ["orders.csv", "--key", "customer", "--time", "date"]
            assert run(["fit", *log, *shlex.split(of_fit), "-q", "-o", f"{name}.json"]) == 0
            assert run(["predict", f"{name}.json", "orders.csv", *of_predict.split(), "-q", "-o", "out.csv"]) == 0
            pl.read_csv("out.csv", infer_schema_length=None).tail(SCORED_ROWS).write_csv(f"{name}.expected.csv")
            Path("out.csv").unlink()


if __name__ == "__main__":
    frozen = Path(__file__).resolve().parent / f"format-{VERSION}"
    frozen.mkdir()  # It fails for a format that is frozen already.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), patch.object(boost, "_MOST_ROUNDS", BOOSTING_ROUNDS):
        for name in FLAGS:
            freeze(name, frozen)
        freeze_logs(frozen / "logs")
