"""Ranking, calibration, stability, segments, periods and the record, each counted again from `predict`."""

import hashlib
import html
import re
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score, roc_curve

from edcli.evaluation import curves
from edcli.evaluation.curves import Forecasts, RankingMeter
from edcli.features.bands import calendar_periods
from tests.frozen import FORMAT_1
from tests.support import LOAN_COSTS, process, saved, simulated

col = pl.col
LINEAR = ["--learner", "linear", "--method", "two-stage", "--lambda", "0.01"]
FRESH = simulated("loans", 2_500, seed=1)
GAIN = pl.when(col("default") == 1).then(0.75 * col("credit_line") - 20).otherwise(-col("lost_margin"))


def by_scikit_learn(event, probability, weight=None):
    false_rate, true_rate, _ = roc_curve(event, probability, sample_weight=weight)
    auc = roc_auc_score(event, probability, sample_weight=weight)
    brier = brier_score_loss(event, probability, sample_weight=weight)
    return {"auc": auc, "gini": 2 * auc - 1, "ks": np.abs(true_rate - false_rate).max(), "brier": brier}


def decided_rows(cli, model, frame, *flags):
    decided = cli("predict", model, saved(frame), *flags).frame
    return frame.with_columns(decided["decision"], decided["probability"])


@pytest.mark.parametrize("flags", [LINEAR, ["--learner", "scorecard"]], ids=["linear", "scorecard, with ties"])
def test_the_ranking_is_that_of_scikit_learn_with_weights(cli, flags):
    training, fresh = (rows.with_columns(w=(col("age") % 4) / 3) for rows in (simulated("loans", 1_500), FRESH))
    cli("fit", saved(training), *LOAN_COSTS, "--weight", "w", *flags, "--cv", "0", "-o", "m.json")
    rows, found = decided_rows(cli, "m.json", fresh), cli("evaluate", "m.json", "data.csv", "--json").json
    assert found["ranking"] == pytest.approx(
        by_scikit_learn(rows["default"], rows["probability"], rows["w"]), abs=1e-12
    )
    in_order, start = rows.filter(col("w") > 0).sort("probability", descending=True), 0
    for decile in found["calibration"]:
        within, start = in_order.slice(start, decile["rows"]), start + decile["rows"]
        rates = [np.average(within[name], weights=within["w"]) for name in ("probability", "default")]
        assert [decile["predicted"], decile["actual"]] == pytest.approx(rates)
    assert start == len(in_order) and 5 < len(found["calibration"]) <= 10


def test_where_every_value_is_above_0_the_event_is_passing_the_fitted_gamma(cli):
    frame = FRESH.select("age", "utilisation", value=col("utilisation") + col("late_payments") + 0.1)
    cli("fit", saved(frame), "--gamma", "1", *LINEAR, "-o", "m.json")
    rows = decided_rows(cli, "m.json", frame)
    found = cli("evaluate", "m.json", "data.csv", "--gamma", "2", "--json").json["ranking"]
    assert found == pytest.approx(by_scikit_learn(rows["value"] > 1, rows["probability"]))


def test_no_probability_or_one_outcome(cli, donor_model, donors, loan_model):
    assert cli("evaluate", donor_model, donors, "--json").json["ranking"] is None
    found = cli("evaluate", loan_model, saved(FRESH.filter(col("default") == 0)), "--json").json["ranking"]
    assert found["auc"] is found["gini"] is found["ks"] is None and found["brier"] > 0


def test_past_the_limit_near_ties_are_merged(monkeypatch):
    monkeypatch.setattr(curves, "_MOST_DISTINCT", 2_000)
    rng, meter = np.random.default_rng(0), RankingMeter()
    probability, weight = rng.beta(1, 6, 30_000), rng.random(30_000)
    event = rng.random(30_000) < probability
    for rows in np.array_split(np.arange(30_000), 20):
        meter.add(Forecasts(probability[rows], event[rows]), weight[rows])
    found, expected = meter.result(), by_scikit_learn(event, probability, weight)
    assert found.auc == pytest.approx(expected["auc"], abs=1e-6) and found.ks == pytest.approx(expected["ks"], abs=2e-4)


def test_every_feature_has_its_stability_index(cli, loans, loan_model):
    moved = FRESH.with_columns(purpose=pl.when(col("age") > 35).then(pl.lit("car")).otherwise("purpose"))
    found = {each["feature"]: each for each in cli("evaluate", loan_model, saved(moved), "--json").json["stability"]}
    assert len(found) == 8 and [name for name in found if found[name]["alarm"]] == ["purpose"]
    levels = ["employed", "self-employed", "retired", "none", ""]
    then, now = (
        np.array([(each["employment"].fill_null("") == level).mean() for level in levels])
        for each in (pl.read_csv(loans), moved)
    )
    assert found["employment"]["psi"] == pytest.approx((now - then) @ np.log(now / then))


def within(label, value):
    """The rows of a segment, from its name alone."""
    if label in ("true", "false", "(missing)"):
        return value.is_null() if label == "(missing)" else value == (label == "true")
    if not set(label) & set("<>"):
        return value.cast(pl.String) == label if label.replace(" ", "").isalpha() else value == float(label)
    low, high = re.fullmatch(r"(?:(?:>= )?([\d.]+))?(?: to )?(?:< ([\d.]+))?", label).groups()
    return value.is_between(float(low or "-inf"), float(high or "inf"), closed="left")


@pytest.mark.parametrize(
    ("by", "value", "key", "count"),
    [
        ("purpose", col("purpose"), "segments", 5),
        ("income", col("income"), "segments", 11),
        ("age", col("age"), "bands", 10),
        ("age < 25 or income < 20000", (col("age") < 25) | (col("income") < 20_000), "segments", 3),
        ("credit_line / income", col("credit_line") / col("income"), "segments", 11),
        ("min(late_payments, 2)", col("late_payments").clip(0, 2), "segments", 3),
    ],
)
def test_segments(cli, loan_model, monkeypatch, by, value, key, count):
    monkeypatch.setattr("edcli.evaluation.totals._MEMORY_BYTES", 0 if count > 5 else 10**7)
    limit = ["--top", "400"] if count == 11 else []
    rows = decided_rows(cli, loan_model, FRESH, *limit)
    segments = cli("evaluate", loan_model, "data.csv", "--by", by, *limit, "--json").json[key]
    parts = [rows.filter(within(segment["name"], value)) for segment in segments]
    assert sum(map(len, parts)) == len(rows) and len(parts) == count
    shares = [part["decision"].mean() for part in parts if len(part) >= 30]
    for segment, part in zip(segments, parts, strict=True):
        acted = part["decision"].mean()
        expected = {
            "rows": len(part),
            "acted_share": acted,
            "outcome_rate": part["default"].mean(),
            "profit": part.select(GAIN.dot("decision")).item(),
            "acted_ratio": acted / max(shares),
            "not_acted_ratio": (1 - acted) / (1 - min(shares)),
        }
        assert {name: segment[name] for name in expected} == pytest.approx(expected)


def test_a_column_of_up_to_200_numbers_keeps_a_segment_for_each(cli, loan_model):
    found = cli("evaluate", loan_model, saved(FRESH), "--by", "age", "--json").json["segments"]
    assert [segment["name"] for segment in found] == FRESH["age"].unique().sort().cast(pl.String).to_list()
    printed = cli("evaluate", loan_model, "data.csv", "--by", "age", "--details").out
    assert printed.index("By age") < printed.index(" to < ") < printed.index("age: < ")
    assert "age = " not in printed


def test_the_legend_says_what_is_weighted_and_when_ratios_are_noise(cli, loan_model):
    few = saved(FRESH.head(75).with_columns(third=pl.int_range(75) % 3))
    like = saved(simulated("loans", 200, seed=4), "now.csv")
    printed = " ".join(cli("evaluate", loan_model, few, "--by", "third", "--like", like).out.split())
    assert "Shares and money are weighted" in printed and "mostly luck" in printed


def test_the_record_gives_each_file_its_role(cli, blank_plots, loan_model):
    rows = FRESH.with_row_index("key")
    late = ["--outcomes", saved(rows.select("key", "default"), "late.csv"), "--on", "key"]
    like = ["--like", saved(simulated("loans", 600, seed=4), "now.csv")]
    cli("evaluate", loan_model, saved(rows.drop("default")), *late, *like, "--report", "r.html")
    roles = re.findall(r"<p>([A-Z][a-z ]+) (\w+)\.csv: [\d,]+ rows, SHA", Path("r.html").read_text())
    assert roles[:3] == [("Evaluated on", "data"), ("Outcomes from", "late"), ("Weighted to resemble", "now")]


def test_bands_of_a_column_that_the_model_does_not_read(cli, loan_model):
    written = FRESH.with_columns(fee=pl.format("${},000.50", pl.int_range(2_500) // 5 + 1))
    assert len(cli("evaluate", loan_model, saved(written), "--by", "fee", "--json").json["segments"]) == 10
    written[7, "fee"] = "soon"
    assert "line 9" in cli("evaluate", loan_model, saved(written), "--by", "fee", code=3).error
    assert "'cars'" in cli("evaluate", loan_model, "data.csv", "--by", "purpose == 'cars'").err


@pytest.mark.parametrize(
    ("last", "names"),
    [
        (date(2025, 12, 31), ["2025-12-30", "2025-12-31"]),
        (date(2026, 1, 25), ["week of 2025-12-29", "week of 2026-01-05"]),
        (date(2026, 9, 1), ["2025-12", "2026-01"]),
        (date(2029, 1, 1), ["2025 Q4", "2026 Q1"]),
        (date(2040, 1, 1), ["2025", "2026"]),
    ],
)
def test_periods_follow_the_calendar(last, names):
    first, end, placeholder = ((day - date(1970, 1, 1)).days for day in (date(2025, 12, 30), last, date(9999, 12, 31)))
    starts, labels = calendar_periods(np.append(np.arange(first, end + 1) + 0.5, placeholder))
    assert labels[:2] == names and len(labels) == len(starts) <= 24


def dated(frame, year):
    return frame.with_columns(opened=pl.date(year, pl.int_range(len(frame)) % 6 + 1, col("age") % 28 + 1))


def page_text(name):
    return html.unescape(re.sub(r"<[^>]*>", " ", Path(name).read_text()))


def test_periods_and_the_record(cli):
    fit = [
        "fit",
        saved(dated(simulated("loans", 1_500), 2024), "old loans.csv"),
        *LOAN_COSTS,
        "--time",
        "opened",
        *LINEAR,
    ]
    cli(*fit, "-o", "m.json", "--report", "fit.html")
    rows = decided_rows(cli, "m.json", dated(FRESH, 2025))
    Path("new").mkdir()
    saved(dated(FRESH, 2025)[:1_000], "new/a.csv")
    dated(FRESH, 2025)[1_000:].write_parquet("new/b.parquet")
    periods = cli("evaluate", "m.json", "new", "--json", "--report", "r.html").json["periods"]
    assert [period["name"] for period in periods] == [f"2025-0{month}" for month in range(1, 7)]
    march = rows.filter(col("opened").dt.month() == 3)
    expected = [len(march), march["probability"].mean(), roc_auc_score(march["default"], march["probability"])]
    assert [periods[2][key] for key in ("rows", "predicted_rate", "auc")] == pytest.approx(expected)
    counts = {
        "old loans.csv": "1,500 rows, ",
        "m.json": "",
        "new/a.csv": "1,000 rows, ",
        "new/b.parquet": "1,500 rows, ",
    }
    records = [
        f"{name}: {rows}SHA-256 {hashlib.sha256(Path(name).read_bytes()).hexdigest()}" for name, rows in counts.items()
    ]
    of_fit = [
        *records[:2],
        "from 2024-01-01 to 2024-06-28",
        "edcli fit 'old loans.csv' --label default",
        "Gini",
        "By period",
    ]
    assert [words for words in of_fit if words not in page_text("fit.html")] == []
    assert [words for words in [*of_fit, *records, "2025-06-28", "PSI"] if words not in page_text("r.html")] == []
    unclear = saved(rows.with_columns(opened=pl.lit("soon")).drop("decision", "probability"))
    assert "periods" not in cli("evaluate", "m.json", unclear, "--json", "--strict").json


@pytest.mark.parametrize(("spelling", "march"), [("%Y%m%d", "2024-03"), ("%Y%m", "202403"), ("%d/%m/%Y", "2024-03")])
def test_evaluate_reads_the_time_as_fit_did(cli, spelling, march):
    rows = dated(simulated("loans", 900), 2024)
    training, early = (
        each.with_columns(col("opened").dt.strftime(spelling))
        for each in (rows, rows.filter(col("opened").dt.day() <= 12))
    )
    cli("fit", saved(training), *LOAN_COSTS, "--time", "opened", *LINEAR, "-o", "m.json")
    periods = cli("evaluate", "m.json", saved(early), "--json").json["periods"]
    assert periods[2]["name"] == march and periods[2]["rows"] == len(
        rows.filter(col("opened").dt.strftime("%m%d").is_between(pl.lit("0301"), pl.lit("0312")))
    )


def test_the_ranking_in_the_report_of_a_fit_is_out_of_fold(cli, blank_plots):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(400, 60))).with_columns(bad=rng.integers(0, 2, 400))
    cli("fit", saved(noise), "--label", "bad", *LINEAR, "--report", "r.html", "-o", "m.json")
    assert cli("evaluate", "m.json", "data.csv", "--json").json["ranking"]["auc"] > 0.7
    assert float(re.search(r"Brier\s+(0\.\d+)", page_text("r.html"))[1]) < 0.55


def test_a_pipe_has_its_hash_and_an_old_model_says_what_it_lacks(cli):
    content = (FORMAT_1 / "loans.csv").read_bytes()
    assert process("evaluate", FORMAT_1 / "loans-average.json", "--report", "r.html", input=content).returncode == 0
    assert f"standard input: 40 rows, SHA-256 {hashlib.sha256(content).hexdigest()}" in page_text("r.html")
    assert "recorded no files" in page_text("r.html")
