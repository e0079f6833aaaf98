import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from edcli.commands.predict import predict
from edcli.log import Caller
from edcli.options import PredictOptions
from tests.support import QUICK, linear_frame, saved, says, simulated

col = pl.col


def alarms(model, frame):
    options = PredictOptions(model=str(model), data=saved(frame, "batch.csv"), output=os.devnull, max_drift="100")
    return set(predict(options, Caller()).drifted)


def test_fresh_batches_are_quiet_and_other_units_are_not(cli, donor_model):
    false_alarms = 0
    for seed, rows in enumerate(np.geomspace(50, 50_000, 30).astype(int), 1):
        frame = simulated("donors", rows, seed)
        false_alarms += bool(alarms(donor_model, frame))
        name = ("age", "income", "gifts", "last_gift")[seed % 4]
        assert name in alarms(donor_model, frame.with_columns(col(name) * 100))
    assert false_alarms == 0


def test_other_units_show_even_in_a_column_that_is_mostly_zero(cli):
    frame = linear_frame(2_000).with_columns(flag=(col("x0") > 2).cast(int))
    cli("fit", saved(frame), "--value", "value", *QUICK)
    batch = frame.filter(col("flag").cum_sum() <= 1).tail(50).with_columns(col("flag") * 100)
    assert batch["flag"].sum() == 100 and alarms("data.model.json", batch) == {"flag"}


def test_a_weighted_sample_matches_its_population_too(cli):
    whole = linear_frame(20_000)
    kept = whole.filter((col("x0") > 1) | (pl.int_range(20_000) % 10 == 0)).with_columns(w=10 - 9 * (col("x0") > 1))
    cli("fit", saved(kept), "--value", "value", "--weight", "w", *QUICK)
    model = "data.model.json"
    assert alarms(model, whole) == alarms(model, kept) == set()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (col("last_gift") * 100, "'last_gift' ... 100% above"),
        (pl.lit(None).alias("income"), "'income' ... 100% missing"),
        (pl.lit("post").alias("channel"), "'channel' ... 100% rare"),
    ],
)
def test_drift_warns_and_can_gate(cli, donor_model, change, words):
    frame = simulated("donors", 500, 9)
    cli("predict", donor_model, saved(frame), "--max-drift", "0.1", "--strict", "-o", "out.csv")
    before = Path("out.csv").read_bytes()
    assert says(cli("predict", donor_model, saved(frame.with_columns(change)), "--max-drift", "100", "-q").err, words)
    assert says(cli("evaluate", donor_model, "data.csv", "--json").json["warnings"][0], words)
    for gate in (["--max-drift", "0.25"], ["--strict", "--max-drift", "100"]):
        assert gate[0] in cli("predict", donor_model, "data.csv", *gate, "-o", "out.csv", code=4).error
    assert Path("out.csv").read_bytes() == before


BROKEN = {
    "grams": (col("weight") * 1_000, "'weight' is far outside"),
    "tonnes": (col("weight") / 1_000, "'weight' is far outside"),
    "cents": (col("price") * 100, "'price' is far outside"),
    "zeros": (col("price") * 0, "'price' is far outside"),
    "blank": (pl.when(pl.int_range(pl.len()) < 5).then("weight").alias("weight"), "'weight' is blank on 98%"),
    "codes": (col("kind").replace({"box": "1", "bag": "2"}), "'kind' is a level"),
    "blank levels": (pl.lit(None).alias("kind"), "'kind' is blank"),
    "no matter": (col("noise") * 1_000, None),
    "larger": (col("weight", "price") * 1.5, None),
    "half blank": (pl.when(col("noise") > 0).then("weight").alias("weight"), None),
    "one level": (pl.lit("bag").alias("kind"), None),
}


def test_a_broken_column_that_matters_stops_the_run(cli):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"weight": rng.uniform(1, 100, 3_000), "price": rng.lognormal(3, 0.9, 3_000)}).with_columns(
        kind=rng.choice(["box", "bag"], 3_000), noise=rng.normal(size=3_000)
    )
    signal = col("weight") / 25 + col("price").log() + 2 * (col("kind") == "box") - 6
    cli("fit", saved(rows.with_columns(value=signal + rng.normal(size=3_000))), *QUICK)
    command = ["predict", "data.model.json", "new.csv", "-o", "out.csv"]
    for change, words in BROKEN.values():
        saved(rows[:300].with_columns(change), "new.csv")
        result = cli(*command, code=4 if words else 0)
        assert not words or (words in result.error and not Path("out.csv").exists())
    for batch in (rows.sort("price").tail(30), rows[:2].with_columns(kind=pl.lit("crate"))):
        saved(batch, "new.csv")
        cli(*command)
