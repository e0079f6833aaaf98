import polars as pl
import pytest

from tests.support import QUICK, linear_frame, saved, says, scores

col = pl.col
FRAME = linear_frame().with_columns(y=(col("value") > 0.3).cast(int), c=(col("value") - 0.3).abs())
ONLY = ["--features", "x0,x1", "--features", "x2"]


def fitted(cli, frame, *flags):
    cli("fit", saved(frame), *flags, *ONLY, "--loss", "hinge", "-o", "m.json")
    return scores("m.json", FRAME)


def test_equivalent_costs_give_the_same_model(cli):
    by_value = fitted(cli, FRAME, "--value", "value", "--gamma", "0.3")
    assert fitted(cli, FRAME, "--label", "y", "--cost", "c") == pytest.approx(by_value, abs=1e-6)
    matrix = ["--fn-cost", "c + 5", "--tp-cost", "5", "--fp-cost", "c + 1", "--tn-cost", "1", "--ignore", "c"]
    assert fitted(cli, FRAME, "--label", "y", *matrix) == pytest.approx(by_value, abs=1e-6)
    by_share = fitted(cli, FRAME, "--label", "y", "--gamma", "0.2")
    assert fitted(cli, FRAME, "--label", "y", "--fp-cost", "1", "--fn-cost", "4") == pytest.approx(by_share, abs=1e-6)
    assert fitted(cli, FRAME, "--value", "y", "--gamma", "0.2") == pytest.approx(by_share, abs=1e-6)


@pytest.mark.parametrize(
    ("yes", "no", "flags"),
    [
        ("1.0", "-1", []),
        (" YES", "no ", []),
        ("y", "N", []),
        ("TRUE", "False", []),
        ("Bad", "good", ["--positive", "bad"]),
        ("0", "1", ["--positive", "0"]),
        ("1", "2", ["--positive", "1"]),
    ],
)
def test_label_spellings(cli, yes, no, flags):
    single = ["--label", "y", "--lambda", "0.01", "--cv", "0"]
    expected = fitted(cli, FRAME, *single)
    profit = cli("evaluate", "m.json", "data.csv", "--json").policy()["profit"]
    respelled = FRAME.with_columns(y=pl.when(col("y") == 1).then(pl.lit(yes)).otherwise(pl.lit(no)))
    if not flags:
        assert cli("evaluate", "m.json", saved(respelled), "--json").policy()["profit"] == profit
    assert (fitted(cli, respelled, *single, *flags) == expected).all()
    assert cli("evaluate", "m.json", "data.csv", "--json").policy()["profit"] == profit


def test_known_costs_are_features_and_outcomes_are_not(cli):
    frame = FRAME.with_columns(w=col("x0").abs() + 1, late=col("c") * col("y"))
    flags = ["--label", "y", "--fp-cost", "c", "--fn-cost", "late + 1", "--weight", "w", "--ignore", "late,value"]
    result = cli("fit", saved(frame), *flags, "--method", "two-stage", "--learner", "linear", "--json")
    assert [feature["name"] for feature in result.json["features"]] == ["x0", "x1", "x2", "c"]
    assert says(result.err, "y is '1' ... costs 0 ... not acting ... late + 1")
    cli("predict", "data.model.json", saved(frame.select("x0", "x1", "x2", "c")))


def test_a_columns_whole_name_is_that_column(cli):
    frame = FRAME.rename({"c": "cost - of error (€)"})
    assert (
        fitted(cli, frame, "--label", "Y", "--cost", "Cost - of error (€)")
        == fitted(cli, FRAME, "--label", "y", "--cost", "c")
    ).all()


def test_a_column_named_loosely_in_a_new_cost_can_vary(cli):
    data = saved(linear_frame().with_columns(mail_cost=0.2))
    configuration = ["--method", "regression", "--learner", "linear"]
    cli("fit", data, "--value", "value", "--gamma", "0.1", *configuration, "-o", "m.json")
    loose, exact = (
        cli("evaluate", "m.json", data, "--gamma", name, "--vary", "mail_cost:0.3,0.5", "--json").json["scenarios"]
        for name in ("mail cost", "mail_cost")
    )
    assert loose == exact and exact[0]["profit"] > exact[1]["profit"]


def test_missing_outcomes(cli):
    incomplete = linear_frame().with_columns(pl.when(col("value") > -1).then("value").alias("value"))
    assert "--missing-outcome" in cli("fit", saved(incomplete), *QUICK, code=3).error
    for mode, same in (("zero", incomplete.fill_null(0)), ("drop", incomplete.drop_nulls())):
        assert (fitted(cli, incomplete, "--missing-outcome", mode) == fitted(cli, same)).all()
    assert cli("evaluate", "m.json", saved(incomplete), "--missing-outcome", "drop", "--json").json["rows"] == len(
        incomplete.drop_nulls()
    )


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--value", "value", "--label", "y"], 2, "--value and --label"),
        (["--label", "y", "--cost", "c", "--fp-cost", "1"], 2, "--cost and --fp-cost"),
        (["--label", "y", "--gamma", "0.3", "--tn-cost", "1"], 2, "--gamma and --tn-cost"),
        (["--cost", "c"], 2, "--cost ... --label"),
        (["--gamma", "nan"], 2, "--gamma 'nan' ... finite"),
        (["--gamma", "1/0"], 2, "--gamma 1/0 ... finite"),
        (["--label", "y", "--gamma", "1.5"], 2, "--gamma ... 0 and 1"),
        (["--label", "y", "--gamma", "c / 100", "--ignore", "c"], 2, "--gamma ... 'c' ... afterwards"),
        (["--label", "y", "--gamma", "c / 100", "--weight", "c"], 2, "--gamma ... 'c' ... afterwards"),
        (["--weight", "-1"], 2, "--weight -1 ... negative"),
        (["--lambda", "nan"], 2, "--lambda"),
        (["--cv", "1"], 2, "--cv"),
        (["--value", "value", "--features", "value"], 2, "--features 'value' ... outcome"),
        (["--method", "regression"], 2, "--loss"),
        (["--value", "valeu"], 3, "'valeu' ... 'value'"),
        (["--value", "value", "--gamma", "100"], 3, "one side"),
        (["--value", "value", "--weight", "x0"], 3, "--weight ... negative"),
        (["--label", "y", "--cost", "x0"], 3, "--cost ... negative"),
        (["--label", "y", "--fp-cost", "log(x0)", "--fn-cost", "1"], 3, "--fp-cost ... finite"),
        (["--label", "c"], 3, "--value"),
        (["--value", "value", "--ignore", "x0,x1,x2,y,c"], 3, "no usable feature"),
    ],
)
def test_refusals_name_the_cause(cli, tmp_path, flags, code, words):
    assert says(cli("fit", saved(FRAME), "--loss", "hinge", *flags, code=code).error, words)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    ("text", "words"), [("", "no header"), ("a,b\n", "no rows"), ("a,b\n1,x\n2,z\n", "--positive")]
)
def test_files_with_nothing_to_learn(cli, text, words):
    assert words in cli("fit", saved(text), "--label", "b", code=3).error


@pytest.mark.parametrize(
    ("gamma", "other", "are_same"),
    [
        ("1.5 * x1", "15 * x1", False),
        ("x1 - x2", "x2 - x1", False),
        ("0.1", "-0.1", False),
        ("0.5 * x1 + 1", "1.0+X1*(1/2)", True),
    ],
)
def test_costs_are_the_same_if_they_mean_the_same(cli, gamma, other, are_same):
    data = saved(linear_frame())
    for name, text in (("a.json", gamma), ("b.json", other)):
        cli("fit", data, f"--gamma={text}", *QUICK, "-o", name)
    assert ("other costs" not in cli("evaluate", "a.json", data, "--against", "b.json").err) == are_same


def test_a_word_for_a_missing_value_matches_only_itself(cli):
    cli("fit", saved(linear_frame()), *QUICK)
    data = saved(linear_frame(6).with_columns(region=pl.Series(["NA", "na ", None, "n/a", "EU", "?"])))
    result = cli("evaluate", "data.model.json", data, "--baseline=region == 'NA'", "--baseline=region == ''", "--json")
    assert [policy["acted"] for policy in result.json["policies"][4:]] == [2, 5]


def test_a_constant_feature_that_was_asked_for_gets_the_right_hint(cli):
    result = cli("fit", saved(linear_frame().select(a=1, value="value")), "--features", "a", *QUICK, code=3)
    assert says(result.error, "'a' is constant ... varies")
