"""Frames as people have them give the scores of the same rows in a plain file."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import edcli

QUICK = {"value": "gift", "gamma": 0.5, "loss": "logistic", "lambda_": 0.01, "cv": 0}
pytestmark = pytest.mark.filterwarnings("ignore::edcli.EdcliWarning")


def plain_rows(rows=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "count": rng.integers(0, 9, rows).astype(float),
            "share": rng.integers(0, 64, rows) / 8,  # Exact in every type of float.
            "town": rng.choice(["Ayr", "Bath", "Zürich"], rows).astype(object),
            "member": rng.choice(["true", "false"], rows).astype(object),
            "day": [str(datetime.date(2024, 1, 1) + datetime.timedelta(int(day))) for day in rng.permutation(rows)],
        }
    )
    gift = (frame["count"] + frame.share + 4 * (frame.town == "Ayr") + rng.normal(0, 3, rows) > 9) * 2.0
    return frame.mask(rng.random(frame.shape) < 0.1).assign(gift=gift)


def as_objects(column, change, missing=None):
    return pd.Series([missing if pd.isna(cell) else change(cell) for cell in column], dtype=object)


FORMS = {
    "nullable integers": ("count", lambda column: column.astype("Int64")),
    "small unsigned": ("count", lambda column: column.astype("UInt8")),
    "integer objects": ("count", lambda column: as_objects(column, int, pd.NA)),
    "numbers among texts": ("count", lambda column: as_objects(column, lambda n: f"${n:.2f}" if n % 2 else n, np.nan)),
    "durations": ("count", lambda column: pd.to_timedelta(column, "D")),
    "duration objects": ("count", lambda column: as_objects(column, datetime.timedelta)),
    "sparse": ("count", lambda column: column.astype(pd.SparseDtype(float, 0.0))),
    "nullable floats": ("share", lambda column: column.astype("Float32")),
    "half floats": ("share", lambda column: column.astype("float16")),
    "decimals": ("share", lambda column: as_objects(column, Decimal)),
    "floats among decimal commas": (
        "share",
        lambda column: as_objects(column, lambda share: str(share).replace(".", ",") if share % 1 == 0.5 else share),
    ),
    "strings": ("town", lambda column: column.astype(pd.StringDtype("python"))),
    "categories": ("town", lambda column: column.astype(pd.CategoricalDtype(["Zürich", "unused", "Bath", "Ayr"]))),
    "bytes": ("town", lambda column: as_objects(column, str.encode)),
    "nullable booleans": ("member", lambda column: column.map({"true": True, "false": False}).astype("boolean")),
    "boolean objects": ("member", lambda column: as_objects(column, "true".__eq__, np.nan)),
    "times": ("day", pd.to_datetime),
    "times in seconds": ("day", lambda column: pd.to_datetime(column).astype("datetime64[s]")),
    "times in a zone": ("day", lambda column: pd.to_datetime(column).dt.tz_localize("UTC")),
    "date objects": ("day", lambda column: as_objects(column, datetime.date.fromisoformat, pd.NaT)),
    "periods": ("day", lambda column: pd.to_datetime(column).dt.to_period("D")),
    "categories of dates": ("day", lambda column: pd.to_datetime(column).astype("category")),
}


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "plain.csv"
    plain_rows().to_csv(path, index=False)
    model = edcli.fit(path, **QUICK)
    assert len(model.explain().to_dict()["features"]) == 5
    return model, model.predict(pl.read_csv(path, infer_schema=False))["decision_score"].to_list()


@pytest.mark.parametrize("form", FORMS)
def test_a_column_of_any_type_gives_the_files_scores_and_is_not_changed(from_file, form):
    (model, scores), (name, change) = from_file, FORMS[form]
    frame = plain_rows()
    frame[name] = change(frame[name])
    untouched = frame.copy(deep=True)
    assert model.predict(frame).decision_score.tolist() == scores
    assert edcli.fit(frame, **QUICK).predict(frame).decision_score.tolist() == scores
    kept = model.decide(frame, keep=name)
    pd.testing.assert_series_equal(kept[name], frame[name])
    pd.testing.assert_frame_equal(frame, untouched)


def test_arrow_columns_give_the_files_scores(from_file):
    arrow = pytest.importorskip("pyarrow")
    frame = plain_rows().convert_dtypes(dtype_backend="pyarrow")
    frame["town"] = pd.arrays.ArrowExtensionArray(arrow.array(frame.town).cast(arrow.string_view()))
    assert from_file[0].predict(frame).decision_score.tolist() == from_file[1]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7] * 200),
        pd.date_range("2020-01-01", periods=200, name="when"),
        pd.MultiIndex.from_product([["a", "b"], range(100)], names=["count", None]),
    ],
)
def test_any_index_comes_back(from_file, index):
    model, scores = from_file
    frame = plain_rows().set_axis(index)
    pd.testing.assert_index_equal(model.decide(frame, keep="town").index, index)
    best_first = np.lexsort((np.negative(scores), -model.predict(frame).expected_gain.to_numpy()))
    assert model.decide(frame, sort=True).index.equals(index[best_first])
    assert model.predict(frame).decision_score.tolist() == scores


def test_no_rows_give_the_columns(from_file):
    decided = from_file[0].decide(plain_rows().iloc[:0], sort=True, reasons=1)
    assert decided.shape == (0, 6) and decided.dtypes["decision"] == np.int64


def test_numbers_declared_as_categories_are_learned_as_such():
    frame = plain_rows()
    stated = edcli.fit(frame, categorical="count", **QUICK).predict(frame).decision_score.tolist()
    in_polars = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    for declared in (
        frame.astype({"count": "category"}),
        in_polars.with_columns(pl.col("count").cast(pl.String).cast(pl.Categorical)),
    ):
        assert edcli.fit(declared, **QUICK).predict(frame).decision_score.tolist() == stated


def test_columns_may_have_numbers_or_tuples_for_names(from_file):
    numbered = plain_rows().set_axis(range(6), axis=1)
    model = edcli.fit(numbered, **QUICK | {"value": 5}, ignore=[0])
    assert {feature["name"] for feature in model.explain().to_dict()["features"]} == set("1234")
    assert list(model.decide(numbered, keep=0))[:2] == [0, "decision"]
    nested = plain_rows().pipe(lambda frame: frame.set_axis(pd.MultiIndex.from_product([frame.columns, [""]]), axis=1))
    assert from_file[0].decide(nested, keep="town").decision_score.tolist() == from_file[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame.rename(columns={"share": "count"}), "duplicate.*'count'"),
        (lambda frame: frame.assign(share=np.inf), "position 0.*'share'.*'inf'"),
        (lambda frame: frame.assign(share=1j), "'share' is in j.*plain numbers"),
        (lambda frame: frame.assign(town=pd.Series(["\ud800"] * 200, dtype=object)), "Unicode"),
        (lambda frame: frame.set_index("town"), "no column 'town'"),
        (lambda frame: frame[[]], "no columns"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(from_file, change, words):
    with pytest.raises(edcli.EdcliError, match=words):
        from_file[0].decide(change(plain_rows()))
