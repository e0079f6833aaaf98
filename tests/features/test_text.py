"""Free text: used where it pays, honest out of fold, private, and named in reasons."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.features import read
from edcli.features.words import Vocabulary
from tests.support import kinds, saved, says, scores, tickets

col = pl.col
COSTS = ["--label", "left", "--gamma", "0.4"]
FIT = [*COSTS, "--method", "two-stage", "--learner", "linear", "--cv", "3", "-o", "m.json"]


def reasons_left_out(result):
    return {column["name"]: column["reason"] for column in result["ignored"]}


def test_a_score_worked_by_hand():
    vocabulary = Vocabulary((" a", "ab", "zz"), np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 9.0]), 0.25)
    # "ab" has the first two runs, and "cab" the second. A word counts once, in any letter case.
    assert vocabulary.score("AB cab  ab") == pytest.approx(0.25 + (0.5 - 2 - 2) / (1 + 4 + 4) ** 0.5)
    assert np.isnan(vocabulary.score("xyz"))


@pytest.mark.parametrize(
    ("space", "words"), [(" ", ("refund", "broken", "thanks", "great")), ("", ("返金", "故障", "感謝", "最高"))]
)
def test_text_that_pays_is_used_and_its_words_are_named(cli, space, words):
    result = cli("fit", saved(tickets(1_200, 0, space, words)), *FIT, "--json")
    without = cli("fit", "data.csv", *FIT[:-1], "other.json", "--ignore", "note", "--json")
    assert kinds(result.json)["note"] == "text"
    assert result.policy()["savings"] > without.policy()["savings"] + 0.15

    fresh = tickets(3_000, 1, space, words)
    on_fresh_rows = cli("evaluate", "m.json", saved(fresh, "fresh.csv"), "--json")
    assert on_fresh_rows.policy()["savings"] == pytest.approx(result.policy()["savings"], abs=0.07)
    assert not on_fresh_rows.warnings

    shown = [point["value"] for point in cli("explain", "m.json", "--json").json["features"][0]["effect"]]
    assert set(words) <= set(shown) and max(map(shown.index, words[:2])) < min(map(shown.index, words[2:]))
    scored = cli("predict", "m.json", "fresh.csv", "--reasons", "1").frame
    telling = scored.filter(
        col("note").str.contains(words[0]), col("reason_1").str.starts_with("note"), col("reason_1_effect") > 0.1
    )
    assert telling["reason_1"].str.contains(words[0]).mean() > 0.95
    assert scores("m.json", fresh[5]) == scored["decision_score"][5]
    assert says(cli("export", "m.json", "--sql", "duckdb", code=2).error, "'note' ... --ignore")
    assert any("trained on" in line for line in cli("evaluate", "m.json", "data.csv").warnings)


def test_useless_text_changes_nothing(cli):
    frame = tickets(800, effect=0)
    result = cli("fit", saved(frame), *FIT, "--json")
    assert reasons_left_out(result.json)["note"] == "free text that did not pay in validation"
    with_text = scores("m.json", frame.drop("note"))
    assert cli("fit", "data.csv", *FIT, "--ignore", "note", "--json").json["policies"] == result.json["policies"]
    assert (scores("m.json", frame) == with_text).all()

    forced = cli("fit", "data.csv", *FIT, "--text", "note", "--json")
    assert kinds(forced.json)["note"] == "text" and forced.policy()["savings"] < result.policy()["savings"] + 0.03
    assert "--text" in cli("fit", saved(frame.drop("tenure")), *FIT, code=3).error


def test_text_that_only_repeats_a_column_is_left_out(cli):
    frame = tickets(800, effect=0).with_columns(tenure=col("tenure").sign().cast(int))
    frame = frame.with_columns(col("note") + pl.when(col("tenure") > 0).then(pl.lit(" loyal")).otherwise(pl.lit("")))
    assert "note" not in kinds(cli("fit", saved(frame), *FIT, "--json").json)


@pytest.mark.parametrize("flags", [["--group", "shop"], ["--time", "shop"]])
def test_scores_respect_groups_and_time(cli, flags):
    """Each shop has a word and a chance of its own, which tell nothing of another shop."""
    frame, rng = tickets(1_200, effect=0), np.random.default_rng(1)
    shop, names = np.arange(1_200) // 20, ["".join(each) for each in rng.choice(list("bfghjkpqxyz"), (60, 7))]
    left = rng.random(1_200) < rng.choice([0.05, 0.95], 60)[shop]
    frame = frame.with_columns(col("note") + " " + pl.Series(names).gather(shop), shop=shop, left=left)
    assert cli("fit", saved(frame), *FIT, "--text", "note", *flags, "--json").policy()["savings"] < 0.2


def test_texts_that_repeat_are_not_learned_by_heart(cli):
    """A person writes the same thing many times. Each person's outcome is chance, and one leaves a phone number."""
    people = tickets(300, effect=0).drop("tenure").with_columns(col("note") + pl.Series([" 0770091"] + [""] * 299))
    frame = people[np.append(np.random.default_rng(0).integers(300, size=900), [0] * 12)]
    frame = frame.with_columns(noise=np.random.default_rng(1).normal(size=len(frame)).round(3))
    assert "free text" in reasons_left_out(cli("fit", saved(frame), *FIT, "--json").json)["note"]
    assert cli("fit", "data.csv", *FIT, "--text", "note", "--json").policy()["savings"] < 0.1
    assert '"0770"' not in Path("m.json").read_text()


def test_rare_words_are_not_stored_and_the_order_of_rows_shows_nothing(cli):
    frame = tickets(600).sort("left")
    frame = frame.with_columns(
        col("note") + pl.when(pl.int_range(600) >= 591).then(pl.lit(" Qxyzj")).otherwise(pl.lit(""))
    )
    result = cli("fit", saved(frame), *FIT, "--json")
    assert "note" in kinds(result.json) and not result.warnings
    assert not any(part in Path("m.json").read_text().lower() for part in ("qx", "xyz", "zj"))


def test_words_that_give_the_outcome_away_are_a_leak(cli):
    closing = pl.when(col("left") == 1).then(pl.Series(["closed", "cancelled", "gone"] * 200)).otherwise(pl.lit("open"))
    data = saved(tickets(600).with_columns(col("note") + " " + closing))
    result = cli("fit", data, *FIT, "--json")
    assert "leak" in reasons_left_out(result.json)["note"]
    assert cli("fit", data, *FIT, "--known", "note", "--json").policy()["savings"] > 0.95


def test_many_words_that_together_give_the_outcome_away_stop_the_fit(cli):
    frame, rng = tickets(900), np.random.default_rng(0)
    words = np.array(["".join(each) for each in rng.choice(list("bfghjkpqxyz"), (24, 7))])
    closing = pl.Series(words[12 * frame["left"].to_numpy() + rng.integers(12, size=900)])
    assert says(cli("fit", saved(frame.with_columns(col("note") + " " + closing)), *FIT, code=2).error, "'note' gives")


def test_a_file_of_nothing_but_text(cli):
    cli("fit", saved(tickets(600).drop("tenure")), *FIT)
    notes = pl.DataFrame({"note": ["a refund; now; broken", "thanks | great", "n/a", "great, thanks"]})
    scored = cli("predict", "m.json", saved(notes)).frame
    assert scored["note"].to_list() == notes["note"].to_list()
    assert scored["decision"].gather([0, 1, 3]).to_list() == [1, 0, 0]
    assert len(cli("predict", "m.json", saved("Note\n\nid;note\n1;a refund\n2;thanks\n")).out.splitlines()) == 3
    unknown = pl.DataFrame({"note": [f"ж{'я' * length}" for length in range(20)]})
    assert "'note'" in cli("predict", "m.json", saved(unknown), code=4).error


def test_from_python_and_beside_a_rule_or_a_card(cli, few_trees):
    frame = tickets(600)
    assert kinds(edcli.fit(frame, label="left", text="note", loss="hinge", cv=0).fit_result.to_dict())["note"] == "text"
    card = cli("fit", saved(frame), *COSTS, "--learner", "scorecard", "--cv", "0", "--json").json
    assert "cannot use" in reasons_left_out(card)["note"]
    rule = cli("fit", "data.csv", *COSTS, "--learner", "rules", "--cv", "2", "-o", "m.json", "--json").json
    assert rule["automatic_choice"]["lead_interval"][1] < 0 and list(kinds(rule)) == ["tenure"]
    assert "cannot use" in reasons_left_out(rule)["note"]
    assert any("trained on" in line for line in cli("evaluate", "m.json", saved(frame.drop("note"))).warnings)
    assert "'note'" in cli("fit", saved(frame.drop("tenure")), *COSTS, "--learner", "rules", code=3).error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--categorical", "note"], "already says how to read it"),
        (["--ignore", "note"], "cannot be a feature"),
        (["--increasing", "note"], "no order"),
        (["--learner", "scorecard"], "cannot use"),
        (["--learner", "rules"], "a rule cannot use"),
    ],
)
def test_flags_that_text_cannot_honour(cli, flags, cause):
    assert cause in cli("fit", saved(tickets(100)), *COSTS, "--text", "note", *flags, code=2).error


def test_more_text_than_memory_allows(cli, monkeypatch):
    monkeypatch.setattr(read, "_TEXT_BYTES", 10_000)
    monkeypatch.setattr(read, "_ASKED_TEXT_BYTES", 10_000)
    assert "too much" in reasons_left_out(cli("fit", saved(tickets(300)), *FIT, "--json").json)["note"]
    assert "limit" in cli("fit", "data.csv", *FIT, "--text", "note", code=3).error
