from pathlib import Path

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.assess.drift import DriftMeter
from edcli.data.table import Table
from edcli.model.model import BatchReader
from tests.support import QUICK, linear_frame, saved, simulated

col = pl.col


def alarms(model, frame):
    table, meter = Table.of(frame), DriftMeter(model.features, model.histograms)
    reader = BatchReader(model, table)
    for cells in table.read(reader.numbers, reader.texts):
        batch = reader.read(cells)
        meter.add(batch.matrix, model.scores(batch).score)
    return {drift.name for drift in meter.result() if drift.is_alarming}


def test_fresh_batches_are_quiet_and_other_units_are_not(donor_model):
    model, false_alarms = edcli.load(donor_model), 0
    for seed, rows in enumerate(np.geomspace(50, 50_000, 60).astype(int), 1):
        frame = simulated("donors", rows, seed)
        false_alarms += bool(alarms(model, frame))
        name = ("age", "income", "gifts", "last_gift")[seed % 4]
        assert name in alarms(model, frame.with_columns(col(name) * 100))
    assert false_alarms == 0


def test_other_units_show_even_in_a_column_that_is_mostly_zero(cli):
    frame = linear_frame(2_000).with_columns(flag=(col("x0") > 2).cast(int))
    cli("fit", saved(frame), "--value", "value", *QUICK)
    batch = frame.filter(col("flag").cum_sum() <= 1).tail(50).with_columns(col("flag") * 100)
    assert batch["flag"].sum() == 100 and alarms(edcli.load("data.model.json"), batch) == {"flag"}


def test_a_weighted_sample_matches_its_population_too(cli):
    whole = linear_frame(20_000)
    kept = whole.filter((col("x0") > 1) | (pl.int_range(20_000) % 10 == 0)).with_columns(w=10 - 9 * (col("x0") > 1))
    cli("fit", saved(kept), "--value", "value", "--weight", "w", *QUICK)
    model = edcli.load("data.model.json")
    assert alarms(model, whole) == alarms(model, kept) == set()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (col("last_gift") * 100, "'last_gift' is 100% above"),
        (pl.lit(None).alias("income"), "'income' is 100% missing"),
        (pl.lit("post").alias("channel"), "'channel' is 100% rare or unseen"),
    ],
)
def test_drift_warns_and_can_gate(cli, donor_model, change, words):
    frame = simulated("donors", 500, 9)
    cli("predict", donor_model, saved(frame), "--max-drift", "0.1", "--strict", "-o", "out.csv")
    before = Path("out.csv").read_bytes()
    assert words in cli("predict", donor_model, saved(frame.with_columns(change)), "--quiet").err
    assert words in cli("evaluate", donor_model, "data.csv", "--json").json["warnings"][0]
    for gate in (["--max-drift", "0.25"], ["--strict"]):
        assert gate[0] in cli("predict", donor_model, "data.csv", *gate, "-o", "out.csv", code=4).error
    assert Path("out.csv").read_bytes() == before
    cli("predict", donor_model, "data.csv", "--max-drift", "100")
