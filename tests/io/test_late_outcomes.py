"""--outcomes, and --value as an expression. Each is held to the same rows, joined or worked out beforehand."""

import polars as pl
import pytest

from edcli.io import files
from tests.support import LOAN_COSTS, QUICK, saved, says, scores, simulated

col = pl.col
FIT = ["--gamma", "0.32", "--loss", "logistic", "--lambda", "0.01", "--cv", "2", "--json"]
ON = ["--outcomes", "late.csv", "--on", "donor_id"]


@pytest.fixture
def rows(cli):
    frame = simulated("donors", 1_500, 3).with_columns(donor_id="00" + col("donor_id"))
    saved(frame, "joined.csv"), saved(frame.drop("amount"))
    saved(frame.filter(col("amount") > 0).select("donor_id", "amount").reverse(), "late.csv")
    return frame


def test_only_the_givers_need_be_listed(cli, rows, monkeypatch):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    joined = cli("fit", "joined.csv", *FIT)
    late = cli("fit", "data.csv", *FIT, *ON, "--missing-outcome", "zero")
    assert late.json["policies"] == joined.json["policies"] and late.json["features"] == joined.json["features"]
    assert says(late.err, f"{(rows['amount'] > 0).sum()} of 1,500")
    judged = cli("evaluate", "data.model.json", "data.csv", *ON, "--json")
    assert judged.json["policies"] == cli("evaluate", "joined.model.json", "joined.csv", "--json").json["policies"]


def test_a_row_with_no_match_follows_missing_outcome(cli, rows, donor_model):
    error = cli("evaluate", donor_model, "data.csv", *ON, code=3).error
    assert says(error, f"line 2 ... '{rows['donor_id'][0]}' ... late.csv ... --missing-outcome")
    dropped = cli("evaluate", donor_model, "data.csv", *ON, "--missing-outcome", "drop", "--json")
    assert dropped.json["rows"] == (rows["amount"] > 0).sum()


def test_a_blank_late_outcome_names_its_file(cli, rows, donor_model):
    saved(rows.select("donor_id", pl.when(pl.int_range(1_500) != 4).then("amount")), "late.csv")
    error = cli("evaluate", donor_model, "data.csv", *ON, code=3).error
    assert says(error, "data.csv, line 6 ... 'amount' of late.csv ... no value")


def test_the_late_file_has_its_own_dialect_and_hides_a_stale_column(cli, rows, donor_model):
    saved(rows.with_columns(amount=pl.lit("tbd")))
    late = rows.select((" " + col("donor_id")).alias("Donor ID"), col("amount").alias("AMOUNT"), gifts=99)
    saved("Gifts\n" + late.write_csv(separator=";", decimal_comma=True), "late.csv")
    late.write_parquet("late.parquet")
    expected = cli("evaluate", donor_model, "joined.csv", "--json").json["policies"]
    for name in ("late.csv", "late.parquet"):
        found = cli("evaluate", donor_model, "data.csv", "--outcomes", name, "--on", "donor_id", "--json")
        assert found.json["policies"] == expected


def test_keys_match_as_text(cli, rows, donor_model):
    command = ["evaluate", donor_model, "data.csv", *ON, "--missing-outcome", "zero"]
    stripped = col("donor_id").str.strip_chars_start("0")
    saved(rows.select(stripped, "amount"), "late.csv")
    assert says(cli(*command, code=3).error, "no key ... data.csv ... late.csv")
    assert says(cli(*command[:-2], code=3).error, "line 2 ... late.csv ... as text")
    saved(rows.select(pl.when(pl.int_range(1_500) < 7).then(stripped).otherwise("donor_id"), "amount"), "late.csv")
    assert says(cli(*command, code=3).error, "--on ... 7 rows ... zeros")
    # Where the data has both spellings, they are different keys.
    saved(pl.concat([rows, rows[:7].with_columns(stripped)]))
    cli(*command)
    saved(pl.concat([rows, rows[:3]]))
    saved(rows, "late.csv")
    assert says(cli(*command, code=3).error, "--on ... 3 keys")


@pytest.mark.parametrize(
    ("late", "words"),
    [
        ("donor_id,amount\n1,5\n2,6\n1,7\n", "late.csv, line 4 ... '1' ... late.csv, line 2"),
        ("donor_id,amount\n1,5\n,6\n3,7\n4,8\n", "late.csv, line 3 ... 'donor_id' ... no value"),
        ("donor_id,amount\n1,5\n2,much\n3,7\n", "late.csv, line 3 ... 'amount' ... 'much'"),
        ("id,amount\n1,5\n", "late.csv ... no column 'donor_id' ... --on"),
        ("donor_id,amounts\n1,5\n", "no column 'amount' ... 'amounts'"),
        ("donor_id,amount\n", "late.csv ... no rows"),
    ],
)
def test_a_late_file_that_cannot_be_used(cli, rows, donor_model, late, words):
    saved(late, "late.csv")
    error = cli("evaluate", donor_model, "data.csv", *ON, "--rejects", "r.csv", code=3).error
    assert says(error, words) and "--rejects" not in error


def test_the_flags_go_together_and_the_file_is_never_overwritten(cli, rows):
    assert says(cli("fit", "data.csv", "--on", "donor_id", code=2).error, "--outcomes ... --on ... together")
    assert says(cli("fit", "data.csv", *ON, "-o", "late.csv", code=2).error, "late.csv ... overwrite")


def test_a_cost_in_the_late_file_is_only_known_afterwards(cli):
    rows = simulated("loans", 800).with_columns(
        default=col("default").replace_strict({1: "bad", 0: "good"}), loss=col("credit_line") * 0.6 * col("default")
    )
    costs = [*LOAN_COSTS[:4], "--positive", "bad", "--fn-cost", "loss", *FIT[2:]]
    joined = cli("fit", saved(rows, "joined.csv"), *costs, "--ignore", "loss")
    saved(rows.filter(col("default") == "bad").select("loan_id", "default", "loss"), "late.csv")
    late = ["--outcomes", "late.csv", "--on", "loan_id", "--missing-outcome", "zero"]
    assert cli("fit", saved(rows.drop("default", "loss")), *costs, *late).json["policies"] == joined.json["policies"]
    cli("predict", "data.model.json", "data.csv")


def test_a_value_is_an_expression_whose_columns_are_outcomes(cli, rows):
    rows = rows.with_columns(pledge=pl.when(col("age") > 80).then(2.0))
    worked_out = rows.with_columns(amount=1.25 * col("amount") + col("pledge").fill_null(0)).drop("pledge")
    plain = cli("fit", saved(worked_out, "plain.csv"), *FIT)
    value = ["--value", "125% * Amount + pledge"]
    assert says(cli("fit", saved(rows), *FIT, *value, code=3).error, "'pledge' ... no value")
    found = cli("fit", "data.csv", *FIT, *value, "--missing-outcome", "zero")
    assert found.json["policies"] == plain.json["policies"]
    new = rows.drop("amount", "pledge")
    assert scores("data.model.json", new) == pytest.approx(scores("plain.model.json", new))
    judged = cli("evaluate", "data.model.json", "data.csv", "--json").policy("all")
    assert judged["profit"] == pytest.approx((worked_out["amount"] - 0.32).sum())


@pytest.mark.parametrize("name", ["2025", "gift-amount", "gift (net)", "age * 2"])
def test_a_values_whole_name_is_that_column(cli, rows, name):
    cli("fit", saved(rows.rename({"amount": name})), "--value", name, "--gamma", "0.32", *QUICK)
    assert cli("explain", "data.model.json", "--json").json["costs"]["outcome"] == name


def test_values_that_cannot_be_used(cli, rows):
    for value, code, words in (
        ("5", 3, "no column '5'"),
        ("amuont", 3, "'amuont' ... 'amount'"),
        ("2 * * amount", 2, "not expected"),
        ("log(amount)", 3, "line 2 ... --value 'log(amount)' ... finite"),
    ):
        assert says(cli("fit", "joined.csv", "--value", value, code=code).error, words)


def test_a_row_with_no_match_is_one_with_a_blank_outcome(cli, rows):
    flags = ["--value", "amount - gifts / 10", "--missing-outcome", "zero", *FIT]
    assert cli("fit", "data.csv", *flags, *ON).json["policies"] == cli("fit", "joined.csv", *flags).json["policies"]


def test_arithmetic_is_not_taken_for_a_name_that_is_spelled_like_it(cli, rows):
    data = saved(rows.with_columns(fee=0.1, amount_fee=col("age"), refund=-col("amount")))
    for value, total in (("amount - fee", rows["amount"].sum() - 150), ("-refund", rows["amount"].sum())):
        profit = cli("fit", data, f"--value={value}", *FIT).policy("all")["profit"]
        assert profit == pytest.approx(total - 0.32 * 1_500)


def test_a_blank_text_in_a_value_is_missing(cli, rows):
    status = pl.when(col("amount") > 0).then(pl.lit("paid")).when(col("gifts") > 2).then(pl.lit("no"))
    frame = rows.with_columns(status=status).drop("amount")
    command = ["fit", saved(frame), *FIT, "--value"]
    assert says(cli(*command, "10 * (status == 'paid')", code=3).error, "'status' ... no value")
    assert cli(*command, "10 * (status == 'paid')", "--missing-outcome", "drop").json["rows"] == frame["status"].count()
    assert cli(*command, "10 * (status not in ('no', ''))").json["rows"] == 1_500


def test_a_late_file_that_hardly_matches_or_has_a_third_label(cli, rows, donor_model, loan_model):
    others = simulated("donors", 2_000, 8).select("donor_id", "amount")
    saved(pl.concat([others, rows.select("donor_id", "amount")[:9]]), "late.csv")
    assert "belong together" in cli("evaluate", donor_model, "data.csv", *ON, "--missing-outcome", "zero", "-q").err
    loans = simulated("loans", 50).cast({"default": pl.String})
    saved(loans.select("loan_id", "default").with_columns(col("default").shift(fill_value="maybe")), "late.csv")
    late = ["--outcomes", "late.csv", "--on", "loan_id"]
    error = cli("evaluate", loan_model, saved(loans.drop("default")), *late, code=3).error
    assert says(error, "'default' of late.csv ... 'maybe'")


OUTCOME_COLUMNS = {
    "filled": col("amount"),
    "givers": pl.when(col("amount") > 0).then("amount"),
    "partly": pl.when(pl.int_range(pl.len()) % 2 == 0).then("amount"),
    "at_the_end": pl.when(pl.int_range(pl.len()) >= 1_100).then("amount"),
    "zeros": pl.lit(0),
    "empty": pl.lit(None),
    "na": pl.lit("NA"),
}


def with_outcome(frame, kind, name):
    return saved(frame.with_columns(amount=OUTCOME_COLUMNS[kind]) if kind != "absent" else frame.drop("amount"), name)


@pytest.mark.parametrize(
    ("first", "second", "are_listed", "words"),
    [
        ("filled", "empty", False, None),
        ("filled", "na", True, None),
        ("givers", "absent", False, None),
        ("empty", "absent", True, None),
        ("zeros", "partly", True, None),
        ("filled", "partly", True, None),
        ("filled", "partly", False, "a.csv, line ... 'amount' ... late.csv ... wipe"),
        ("filled", "zeros", False, "a.csv, line ... 'amount' ... late.csv ... wipe"),
        ("partly", "absent", True, "late.csv differs ... keys"),
        ("at_the_end", "empty", True, "late.csv differs ... keys"),
        ("zeros", "empty", True, "late.csv differs ... keys"),
    ],
)
def test_files_with_outcomes_of_their_own(cli, rows, donor_model, first, second, are_listed, words):
    files = with_outcome(rows[:1_300], first, "a.csv"), with_outcome(rows[1_300:], second, "b.csv")
    saved((rows if are_listed else rows[1_300:]).filter(col("amount") > 0).select("donor_id", "amount"), "late.csv")
    for order in (files, files[::-1]):
        command = "evaluate", donor_model, *order, *ON, "--missing-outcome", "zero", "--json"
        if words:
            assert says(cli(*command, code=3).error, words)
        else:
            assert cli(*command).policy("all")["profit"] == pytest.approx((rows["amount"] - 0.32).sum())


def test_an_earlier_file_may_have_the_same_people_and_other_columns_of_the_value(cli, rows):
    earlier = rows.with_columns(amount=col("amount").reverse())
    files = with_outcome(earlier, "givers", "a.csv"), with_outcome(rows, "empty", "b.csv")
    found = cli("fit", *files, *ON, "--missing-outcome", "zero", "--value", "amount - gifts / 10", *FIT)
    assert found.policy("all")["profit"] == pytest.approx(2 * (rows["amount"] - rows["gifts"] / 10 - 0.32).sum())
    assert says(found.err, "keep their own ... a.csv")


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("bad", "good")])
def test_labels_of_the_data_are_not_wiped(cli, yes, no):
    loans = simulated("loans", 400).with_columns(col("default").replace_strict({1: yes, 0: no}))
    bad, late = loans.filter(col("default") == yes), ["--outcomes", "late.csv", "--on", "loan_id"]
    flags = [*LOAN_COSTS, "--positive", yes, *FIT[2:]]
    expected = cli("fit", saved(loans), *flags, "--ignore", "loan_id").json["policies"]
    flags += [*late, "--missing-outcome", "zero"]
    saved(bad.select("loan_id", "default"), "late.csv")
    assert cli("fit", "data.csv", *flags).json["policies"] == expected
    files = saved(loans[:200], "a.csv"), saved(loans[200:].with_columns(default=None), "b.csv")
    assert cli("fit", *files, *flags).json["policies"] == expected
    saved(bad[1:].select("loan_id", "default"), "late.csv")
    assert says(cli("fit", "data.csv", *flags, code=3).error, f"'default' holds '{yes}' ... wipe")
