"""`model.decide` on a dict, against the same row in a frame."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import edcli
from edcli.api.row import RowScorer
from tests.frozen import FROZEN_MODELS, model_name, rows_for
from tests.support import simulated


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=model_name)
def test_a_row_decides_to_the_bit_as_in_a_batch(path, recwarn):
    model, frame = edcli.load(path), pl.read_csv(rows_for(path), infer_schema_length=None).head(12)
    frame = frame.with_columns(pl.col("^moment$").str.to_datetime("%d/%m/%Y %T"))
    assert list(map(model.decide, frame.to_dicts())) == model.decide(frame).to_dicts()


@pytest.fixture(scope="module")
def model():
    donors = simulated("donors", 1_000)
    return edcli.fit(donors, gamma="0.1 + 0.02 * last_gift", learner="linear", method="two-stage", missing=-9, cv=0)


ROW = simulated("donors", 1, seed=1).drop("amount").row(0, named=True)
CELLS = {
    "age": [None, math.nan, "", "41", "41.5", "$41", "n/a", -9, "-9", np.float32(41.5), np.int64(41)],
    "region": [None, math.nan, " NORTH ", "abroad", 7, 7.0, True, "-9"],
    "homeowner": [True, "Y", 0],
    "last_gift_date": [None, "2024-02-03", date(2024, 2, 3), "2024-02-03 10:00:00", "3 Feb 2024"],
}


@pytest.mark.parametrize(("name", "cell"), [(name, cell) for name, cells in CELLS.items() for cell in cells], ids=str)
def test_any_cell_is_read_as_in_a_table(model, name, cell, monkeypatch):
    row = ROW | {name: cell}
    decided = model.decide(row)
    monkeypatch.setattr(RowScorer, "decided", lambda *_: None)
    assert decided == model.decide(row)


def test_a_plain_row_needs_no_table(model, monkeypatch):
    expected = model.decide(pl.DataFrame([ROW])).row(0, named=True)
    monkeypatch.setattr("edcli.commands.predict.predict", None)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.decide, [ROW] * 40)) == [expected] * 40


def test_options_and_loose_names(model):
    assert model.decide({name.upper(): cell for name, cell in ROW.items()}) == model.decide(ROW)
    options = {"reasons": 2, "gamma": 5, "keep": "donor_id"}
    assert model.decide(ROW, **options) == model.decide(pl.DataFrame([ROW]), **options).row(0, named=True)


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        (ROW | {"age": "old"}, {}, "'age' holds 'old'"),
        (ROW | {"age": math.inf}, {}, "infinite"),
        (ROW | {"last_gift": None}, {}, "'last_gift' has no value"),
        ({name: cell for name, cell in ROW.items() if name != "age"}, {}, "'age'"),
        ({name: [cell] for name, cell in ROW.items()}, {}, "as a frame"),
        (ROW, {"top": 1}, "`top` needs many rows"),
    ],
)
def test_a_bad_row_is_refused(model, row, options, cause):
    with pytest.raises(edcli.EdcliError, match=cause):
        model.decide(row, **options)


def test_a_cost_that_has_changed_stops_the_row():
    donors = simulated("donors", 500).with_columns(postage=0.32)
    model = edcli.fit(donors, value="amount", gamma="postage", loss="hinge", cv=0)
    assert "decision" in model.decide(ROW | {"postage": 0.32})
    with pytest.raises(edcli.EdcliError, match="on every training row"):
        model.decide(ROW | {"postage": 3.2})


@pytest.mark.parametrize(
    ("cell", "cause"), [(["north"], "several values"), ({"a": 1}, "several"), ("\ud83d", "Unicode")]
)
def test_a_malformed_category_is_refused(model, cell, cause):
    with pytest.raises(edcli.EdcliError, match=cause):
        model.decide(ROW | {"region": cell})


def test_costs_in_other_units_are_warned_of():
    path = next(each for each in FROZEN_MODELS if each.name == "loans-rules.json")
    row = pl.read_csv(rows_for(path)).row(0, named=True)
    with pytest.warns(UserWarning, match="unlike those of training"):
        edcli.load(path).decide(row | {"lost_margin": row["lost_margin"] * 1_000})


def test_a_whole_decimal_among_integers_is_the_same_code():
    donors = simulated("donors", 600).with_columns(code=1 + pl.int_range(600) % 2)
    model = edcli.fit(donors, gamma=0.32, value="amount", categorical="code", loss="logistic", cv=0)
    frame = pd.DataFrame(donors.head(2).to_dict(as_series=False))
    assert model.decide(frame.assign(code=[Decimal(2), 1])).equals(model.decide(frame.assign(code=[2, 1])))
