"""The printed card is the model."""

import itertools
import re
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import edcli
from edcli.features.bands import roundest_number
from edcli.models.binning import BinSums, best_merge
from tests.model_files import at, in_newest_format, resealed
from tests.support import LOAN_COSTS, replacing, saved, simulated

CARD = ["--learner", "scorecard", "--cv", "3", "-o", "m.json"]


def is_in_bin(label, cell):
    """From the label alone, as a reader of the card would tell."""
    if cell is None or label == "(missing)":
        return cell is None and label == "(missing)"
    if label.startswith(("'", "any other")):
        return f"'{cell}'" in label
    read = date.fromisoformat if isinstance(cell, date) else float
    low, high = re.fullmatch(
        r"(?:(?:>= )?([\d.e+-]+))?(?: to )?(?:< ([\d.e+-]+))?", label.replace("any value", "")
    ).groups()
    return (low is None or read(low) <= cell) and (high is None or cell < read(high))


def by_hand(card, row):
    total = card["base_points"]
    for feature, group in itertools.groupby(card["bins"], key=lambda line: line["feature"]):
        lines = list(group)
        [line] = [each for each in lines if is_in_bin(each["label"], row[feature])] or [
            each for each in lines if "any other" in each["label"]
        ]
        assert len(lines) <= 9 and type(line["points"]) is int
        total += line["points"]
    return total


def probability_of(points):
    return 1 / (1 + 50 * 2 ** ((points - 600) / 20))


def test_adding_up_by_hand_gives_the_points_and_the_decision(cli):
    cli("fit", saved(simulated("loans", 6_000)), *LOAN_COSTS, *CARD)
    card, rows = cli("explain", "m.json", "--json").json["scorecard"], simulated("loans", 600, seed=1)
    rows[0, "purpose"], rows[1, "utilisation"], rows[2, "purpose"] = "unheard of", None, None
    decided = cli("predict", "m.json", saved(rows)).frame
    points = np.array([by_hand(card, row) for row in rows.iter_rows(named=True)])
    probability = probability_of(points)
    gain = probability * 0.75 * rows["credit_line"].to_numpy() - (1 - probability) * rows["lost_margin"].to_numpy()
    assert decided["points"].to_list() == points.tolist() and decided["decision"].to_list() == (gain > 0).tolist()
    assert decided["probability"].to_numpy() == pytest.approx(probability, rel=1e-12)
    assert decided["expected_gain"].to_numpy() == pytest.approx(gain, abs=1e-8)
    printed = cli("explain", "m.json").out
    assert all(re.search(rf"{re.escape(line['label'][:15])}.* {line['points']} ", printed) for line in card["bins"])
    assert "p * (0.75 * credit_line) + (1 - p) * (-lost_margin)" in printed
    assert not any("boat" in line["label"] for line in card["bins"])  # It is rare, and goes with any other.


def test_an_amount_has_a_card_of_its_own(cli):
    cli("fit", saved(simulated("donors", 9_000)), "--gamma", "0.32", *CARD)
    card, rows = cli("explain", "m.json", "--json").json["scorecard"], simulated("donors", 300, seed=1)
    [amount], decided = card["amounts"], cli("predict", "m.json", saved(rows)).frame
    assert amount["bins"] and "points of card 2" in cli("explain", "m.json").out
    for row, gain in zip(rows.iter_rows(named=True), decided["expected_gain"], strict=True):
        gift = np.clip(amount["at_zero"] + amount["per_point"] * by_hand(amount, row), amount["low"], amount["high"])
        assert gain == pytest.approx(probability_of(by_hand(card, row)) * gift - 0.32)


def test_the_bins_are_found_and_their_points_fitted_jointly(cli):
    rng, rows = np.random.default_rng(0), 20_000
    age, day = rng.integers(18, 80, rows), rng.integers(0, 730, rows)
    twin, is_missing = age + rng.normal(0, 8, rows).round(), rng.random(rows) < 0.1
    steps = np.array([age < 30, (twin >= 60) & ~is_missing, is_missing, day >= 365]).T
    frame = pl.DataFrame(
        {
            "age": age,
            "twin": pl.Series(np.where(is_missing, np.nan, twin), nan_to_null=True),
            "day": [date(2023, 1, 1) + timedelta(each) for each in day.tolist()],
            "noise": rng.normal(size=rows),
            "code": rng.choice([f"c{each}" for each in range(40)], rows),
            "bad": (rng.logistic(size=rows) < steps @ [1.5, -1, 0.8, 0.7] - 2).astype(int),
        }
    )
    cli("fit", saved(frame), "--label", "bad", *CARD)
    labels = [line["label"] for line in cli("explain", "m.json", "--json").json["scorecard"]["bins"]]
    assert [label for label in labels if label.startswith("<")] == ["< 30", "< 2024-01-01", "< 60"] and len(labels) == 9
    peer = LogisticRegression(C=1e6).fit(steps, frame["bad"]).predict_proba(steps)[:, 1]
    points = cli("predict", "m.json", "data.csv").frame["points"].to_numpy()
    assert points == pytest.approx(600 + 20 * np.log2((1 - peer) / peer / 50), abs=2)


def test_a_column_that_is_mostly_0_is_cut_just_above_it(cli):
    rng = np.random.default_rng(0)
    due = (rng.random(3_000) < 0.1) * rng.integers(21, 2_000, 3_000)
    cli(
        "fit",
        saved(pl.DataFrame({"due": due, "bad": rng.random(3_000) < np.where(due, 0.7, 0.05)})),
        "--label",
        "bad",
        *CARD,
    )
    assert 0 < cli("explain", "m.json", "--json").json["scorecard"]["bins"][0]["below"] <= due[due > 0].min()
    assert (
        cli("evaluate", "m.json", "data.csv", "--by", "due", "--json").json["segments"][0]["rows"] == (due == 0).sum()
    )


def test_with_nothing_to_learn_the_card_is_its_base(cli):
    frame = pl.DataFrame({"x": [1, 2] * 102, "bad": [1] * 4 + [0] * 200})
    cli("fit", saved(frame), "--label", "bad", *CARD)
    assert set(cli("predict", "m.json", "data.csv").frame["points"]) == {600}


def test_a_weight_counts_as_copies(cli):
    frame, copies = simulated("loans", 1_500), np.random.default_rng(0).integers(0, 4, 1_500)
    cards = []
    for rows, flags in (
        (frame.with_columns(k=copies), ["--weight", "k"]),
        (frame[np.repeat(range(1_500), copies)], []),
    ):
        cli("fit", saved(rows), *LOAN_COSTS, *replacing(CARD, "--cv", "0"), "--ignore", "loan_id", *flags)
        cards.append(cli("predict", "m.json", saved(frame)).frame["points"].to_list())
    assert cards[0] == cards[1]


@pytest.mark.parametrize("seed", range(12))
def test_the_best_merge_is_that_of_brute_force(seed):
    rng, direction = np.random.default_rng(seed), seed % 3 - 1
    hessian = rng.uniform(1, 9, 10)
    sums = BinSums(-hessian * rng.normal(np.linspace(-1, 1, 10) * direction), hessian, np.ones(10))

    def gain(group):
        gradient, weight, rows = (np.bincount(group, each) for each in sums)
        is_allowed = (
            len(rows) <= 8 and (direction * np.diff(-gradient / weight) >= 0).all() and rows.min() >= least_rows
        )
        return (gradient**2 / weight).sum() - 0.5 * group.max() if is_allowed else -np.inf

    least_rows = 1 if direction else 2
    best = max(gain(np.cumsum([0, *cuts])) for cuts in itertools.product([0, 1], repeat=9))
    assert gain(best_merge(sums, direction, 0.5, 1e-12, least_rows).group) == pytest.approx(best)


@pytest.mark.parametrize(
    ("low", "high", "cut"),
    [(0, 1, 1), (0.37, 0.52, 0.5), (-3, 8, 0), (41, 44, 43), (-0.26, -0.21, -0.25), (18_400, 23_000, 20_000)],
)
def test_a_cut_is_as_round_as_can_be(low, high, cut):
    assert roundest_number(low, high) == cut


@pytest.mark.parametrize(
    "flags", [["--loss", "hinge"], ["--method", "regression"], ["--lambda", "1"], ["--treatment", "late"]]
)
def test_what_a_scorecard_cannot_be(cli, flags):
    frame = simulated("loans", 200).with_columns(late=pl.int_range(200) % 2)
    assert "scorecard" in cli("fit", saved(frame), *LOAN_COSTS, *CARD, *flags, code=2).error


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        (("per_point",), lambda scale: 2 * scale),
        (("columns", 0, "points"), lambda points: points[1:]),
        (("columns", 0, "bins", "feature"), lambda _: 99),
        (("columns", -1, "bins", "cuts"), lambda cuts: cuts[::-1]),
    ],
)
def test_a_card_whose_parts_disagree_is_refused(cli, shared_fit, loans, keys, change):
    shared_fit(loans, *LOAN_COSTS, *CARD[:-2], name="m.json")
    document = in_newest_format("m.json")
    card = at(document, ("actions", 0, "scorer", "log_odds"))
    at(card, keys[:-1])[keys[-1]] = change(at(card, keys))
    with pytest.raises(edcli.EdcliError, match="damaged"):
        edcli.load(resealed(document))
