"""Every flag of every command reaches its work: giving it changes what the command does.

Whether the change is the right one is for the tests of each topic.
"""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from typer.main import get_command

from edcli import parallel
from edcli.cli.main import application, run
from edcli.options import ARGUMENTS, COMMANDS, REPEATABLE_KINDS, AssumptionOptions
from tests.support import QUICK, linear_frame, saved, says, some_of

col = pl.col
FIT = "fit data.csv -o m.json --loss logistic --cv 2"
BY_LABEL = f"{FIT} --label y --ignore value"
PREDICT = "predict model.json data.csv"
EVALUATE = "evaluate model.json data.csv"
EXPORT = "export model.json --sql sqlite"
BOUND = "bound --loss logistic --surrogate-regret 0.1"

# For each flag: a command without it, and the words to add.
CASES = {
    "fit": {
        "--value": (FIT, "x2"),
        "--gamma": (FIT, "0.5"),
        "--label": (FIT, "y"),
        "--positive": (BY_LABEL, "0"),
        "--cost": (BY_LABEL, "size"),
        "--tp-cost": (f"{BY_LABEL} --fp-cost 2 --fn-cost 3", "1"),
        "--fp-cost": (f"{BY_LABEL} --tn-cost -1 --fn-cost 3", "1"),
        "--fn-cost": (f"{BY_LABEL} --tp-cost -1 --fp-cost 2", "1"),
        "--tn-cost": (f"{BY_LABEL} --fp-cost 2 --fn-cost 3", "1"),
        "--weight": (FIT, "size"),
        "--otherwise": (FIT, "wait"),
        "--control": (f"{FIT} --treatment y", "1"),
        "--treatment": (FIT, "y"),
        "--propensity": (f"{FIT} --treatment y", "0.5"),
        "--outcomes": (f"{FIT} --on x0", "late.csv"),
        "--on": (f"{FIT} --outcomes late.csv", "x0"),
        "--missing-outcome": ("fit missing.csv -o m.json --loss logistic --cv 2", "drop"),
        "--loss": ("fit data.csv --method surrogate --learner linear --cv 0", "squared"),
        "--learner": (FIT, "kernel"),
        "--method": ("fit data.csv --learner linear --cv 0", "regression"),
        "--lambda": (FIT, "7"),
        "--no-intercept": (FIT, ""),
        "--transform": (FIT, "none"),
        "--kernel": (f"{FIT} --kernel-width 2", "polynomial"),
        "--kernel-width": (f"{FIT} --kernel polynomial", "2"),
        "--features": (FIT, "x0"),
        "--ignore": (FIT, "x0"),
        "--known": (FIT.replace("data", "leaking"), "copy"),
        "--categorical": (FIT, "size"),
        "--text": (FIT, "day"),
        "--depth": ("fit data.csv --learner rules --cv 0 --value value --ignore true_gain", "4"),
        "--increasing": (FIT, "x2"),
        "--decreasing": (FIT, "x0"),
        "--cv": ("fit data.csv --loss logistic", "3"),
        "--group": (f"{FIT} --ignore size", "size"),
        "--time": (f"{FIT} --ignore size", "size"),
        "--seed": (FIT, "1"),
        "--baseline": (FIT, "x0>0"),
        "--horizon": (f"{FIT} --value value --key size --time day --related notes.csv", "60d"),
        "--key": (f"{FIT} --time day --related notes.csv", "size"),
        "--related": (f"{FIT} --key size --time day", "notes.csv"),
        "--event-time": (f"{FIT} --key size --time day --related visits.csv", "left"),
        "--score": ("fit data.csv --learner linear --cv 0", "x0"),
        "--observed": (FIT.replace("data", "missing"), "acted"),
        "--delay": (f"{FIT} --time day", "30d"),
        "--as-of": (f"{FIT} --time day", "2025-10-01"),
        "--output": ("fit data.csv --loss logistic --cv 0", "other.json"),
        "--report": (FIT, "report.html"),
        "--json": (FIT, ""),
        "--details": (FIT, ""),
        "--quiet": (FIT, ""),
        "--strict": ("fit broken.csv --loss logistic --cv 0 --rejects r.csv", ""),
    },
    "predict": {
        "--output": (PREDICT, "out.csv"),
        "--keep": (PREDICT, "x0"),
        "--prefix": (PREDICT, "new_"),
        "--selected": (PREDICT, ""),
        "--sort": (PREDICT, ""),
        "--related": ("predict linked.json data.csv", "notes.csv"),
        "--as-of": ("predict linked.json data.csv --related notes.csv", "2025-02-01"),
        "--holdout": (PREDICT, "10%"),
        "--explore": (PREDICT, "10%"),
        "--seed": (f"{PREDICT} --holdout 30%", "1"),
        "--reasons": (PREDICT, "1"),
        "--supporting": (f"{PREDICT} --reasons 2", ""),
        "--max-drift": ("predict model.json drifted.csv", "0.1"),
        "--spreadsheet": (PREDICT, ""),
        "--quiet": (PREDICT, ""),
        "--strict": ("predict model.json drifted.csv", ""),
    },
    "evaluate": {
        "--against": (EVALUATE, "model.json"),
        "--baseline": (EVALUATE, "x0>0"),
        "--truth": (EVALUATE, ""),
        "--propensity": ("evaluate experiment.json data.csv", "0.5"),
        "--treatment": ("evaluate model.json arms.csv", "arm"),
        "--control": ("evaluate model.json arms.csv --treatment arm", "1"),
        "--value": (EVALUATE, "x2"),
        "--weight": (EVALUATE, "size"),
        "--observed": ("evaluate model.json missing.csv", "acted"),
        "--time": (EVALUATE, "day"),
        "--delay": (f"{EVALUATE} --time day", "30d"),
        "--as-of": (f"{EVALUATE} --time day", "2025-10-01"),
        "--related": ("evaluate linked.json data.csv", "notes.csv"),
        "--by": (EVALUATE, "size"),
        "--vary": (EVALUATE, "gamma:0,1"),
        "--like": (EVALUATE, "drifted.csv"),
        "--outcomes": (f"{EVALUATE} --on x0", "late.csv"),
        "--on": (f"{EVALUATE} --outcomes late.csv", "x0"),
        "--min-lead": (EVALUATE, "999"),
        "--min-savings": (EVALUATE, "0.99"),
        "--missing-outcome": ("evaluate model.json missing.csv", "drop"),
        "--report": (EVALUATE, "report.html"),
        "--json": (EVALUATE, ""),
        "--details": (EVALUATE, ""),
        "--quiet": ("evaluate model.json missing.csv --missing-outcome drop", ""),
        "--strict": ("evaluate model.json drifted.csv", ""),
    },
    "explain": {"--json": ("explain model.json", "")},
    "export": {
        "--sql": ("export model.json", "duckdb"),
        "--table": (EXPORT, "loans"),
        "--prefix": (EXPORT, "new_"),
        "--output": (EXPORT, "query.sql"),
    },
    "bound": {
        "--loss": ("bound", "hinge"),
        "--loss-pos": ("bound --loss-neg exp(t)", "exp(-t)"),
        "--loss-neg": ("bound --loss-pos exp(-t)", "exp(t)"),
        "--surrogate-regret": ("bound --loss hinge", "0.1"),
        "--target-regret": ("bound --loss hinge", "0.1"),
        "--mean-stake": (BOUND, "2"),
        "--variance": (BOUND, "2"),
        "--tail": (BOUND, "3 2"),
        "--sigma": (BOUND, "2"),
        "--range": (BOUND, "0 2"),
        "--subgaussian": (BOUND, "1 2"),
        "--noise": (f"{BOUND} --sigma 1", "0.5 2"),
        "--noise-mass": (f"{BOUND} --sigma 1", "0.5 2"),
        "--margin": (f"{BOUND} --sigma 1", "0.5"),
        "--model": (BOUND, "model.json"),
        "--data": ("bound --model model.json", "data.csv"),
        "--missing-outcome": ("bound --model model.json --data missing.csv", "drop"),
        "--json": (BOUND, ""),
        "--quiet": ("bound --model model.json --data titled.csv", ""),
        "--strict": ("bound --model model.json --data broken.csv --rejects r.csv", ""),
    },
    "simulate": {
        "--rows": ("simulate ring", "5"),
        "--seed": ("simulate ring --rows 5", "1"),
        "--gamma": ("simulate ring --rows 5", "1"),
        "--truth": ("simulate ring --rows 5", ""),
        "--output": ("simulate ring --rows 5", "out.csv"),
        "--quiet": ("simulate ring --rows 5", ""),
    },
}
for command, plain in (("predict", PREDICT), ("evaluate", EVALUATE)):
    CASES[command] |= {"--top": (plain, "3"), "--budget": (plain, "1"), "--per": (f"{plain} --top 3", "size")}
    CASES[command]["--gamma"] = (plain, "1")
    for cell in ("tp", "fp", "fn", "tn"):
        CASES[command][f"--{cell}-cost"] = (plain.replace("model.json", "matrix.json"), "1")
for flag in (f"--{name.replace('_', '-')}" for name in AssumptionOptions.declared()):
    without, value = CASES["bound"][flag]
    CASES["evaluate"][flag] = (without.replace(BOUND, f"{EVALUATE} --truth"), value)
# For each of the reader's flags: a file that calls for it, and its value.
READER_CASES = {
    "--separator": ("tildes.csv", "~"),
    "--encoding": ("utf-16.csv", "utf-16-le"),
    "--decimal": ("commas.csv", ","),
    "--skip-rows": ("two_headers.csv", "1"),
    "--missing": ("coded.csv", "-999"),
    "--sheet": ("sheets.xlsx", "second"),
    "--date-order": ("early_dates.csv", "dmy"),
    "--rejects": ("broken.csv", "rejects.csv"),
}
READING_COMMANDS = {
    "fit": "fit {} --value value --loss logistic --cv 0 --details",
    "predict": "predict model.json {}",
    "evaluate": "evaluate model.json {}",
    "bound": "bound --model model.json --data {}",
}
for command, template in READING_COMMANDS.items():
    CASES[command] |= {flag: (template.format(name), value) for flag, (name, value) in READER_CASES.items()}
# These need columns that are named by their positions.
CASES["fit"]["--no-header"] = ("fit numbered.csv --loss logistic --cv 0", "")
for command in ("predict", "evaluate", "bound"):
    CASES[command]["--no-header"] = (
        READING_COMMANDS[command].format("numbered.csv").replace("model.json", "named.json"),
        "",
    )
# Every command takes these, but these commands have nothing to note or to warn of.
WITHOUT_EFFECT = {"explain": {"--quiet", "--strict"}, "export": {"--quiet", "--strict"}, "simulate": {"--strict"}}
_OF_OUTPUT = {"--output", "--report", "--details", "--json", "--quiet", "--strict", "--baseline"}
SHAPING_FLAGS = sorted(CASES["fit"].keys() - _OF_OUTPUT)
GATES = {"--strict", "--max-drift", "--min-savings", "--min-lead"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, row = tmp_path_factory.mktemp("flags"), pl.int_range(120)
    frame = linear_frame(120).select(
        col("x0") + row / 1e6,
        "x1",
        "x2",
        size=row % 5 + 1,
        day=pl.format("2025-{}-{}", row % 12 + 1, row % 7 + 1),
        y=(col("x0") + row.sin() > 0).cast(int),
        true_gain=col("x0"),
        true_stake=col("x0").abs() + 1,
        value="value",
    )
    text = frame.write_csv()
    unclear = pl.format("{},{}", row % 9 + 1, row + 100)
    files = {
        "data.csv": text,
        "missing.csv": frame.with_columns(pl.when(row > 5).then("value").alias("value")).write_csv(),
        "arms.csv": frame.with_columns(arm=row % 2).write_csv(),
        "notes.csv": frame.select("size", "day", note="x1").write_csv(),
        "visits.csv": frame.select("size", came="day", left="day").write_csv(),
        "late.csv": frame.select("x0", value="x1").write_csv(),
        "leaking.csv": frame.select(col("value").alias("copy"), pl.all()).write_csv(),
        "drifted.csv": frame.with_columns(col("x0") + 3).write_csv(),
        "coded.csv": frame.with_columns(x0=pl.when(row % 3 > 0).then("x0").otherwise(-999)).write_csv(),
        "broken.csv": text + "1,2\n",
        "numbered.csv": frame.write_csv(include_header=False),
        "titled.csv": "Gifts\n" + text,
        "tildes.csv": frame.write_csv(separator="~"),
        "utf-16.csv": text.encode("utf-16-le"),
        "commas.csv": frame.cast({pl.Float64: int}).with_columns(x0=unclear).write_csv(separator=";"),
        "two_headers.csv": ",".join("abcdefghi") + "\n" + text,
        "early_dates.csv": frame.with_columns(day=pl.format("{}/{}/2025", row % 7 + 1, row % 12 + 1)).write_csv(),
    }
    for name, content in files.items():
        saved(content, folder / name)
    with xlsxwriter.Workbook(folder / "sheets.xlsx") as book:
        for name, rows in (("first", frame[:60]), ("second", frame)):
            rows.write_excel(book, name)
    named = saved(
        frame.rename({name: f"column_{index}" for index, name in enumerate(frame.columns, 1)}), folder / "named.csv"
    )
    assert run(["fit", str(named), *QUICK, "-o", str(folder / "named.json")]) == 0
    assert run(["fit", str(folder / "data.csv"), "--gamma", "0.1", *QUICK, "-o", str(folder / "model.json")]) == 0
    costs = ["--label", "y", "--ignore", "value", "--fp-cost", "2", "--fn-cost", "3"]
    assert run(["fit", str(folder / "data.csv"), *costs, *QUICK, "-o", str(folder / "matrix.json")]) == 0
    assert (
        run(["fit", str(folder / "data.csv"), "--treatment", "y", *QUICK, "-o", str(folder / "experiment.json")]) == 0
    )
    linked = ["--related", str(folder / "notes.csv"), "--key", "size", "--time", "day"]
    assert run(["fit", str(folder / "data.csv"), *linked, *QUICK, "-o", str(folder / "linked.json")]) == 0
    return folder


@pytest.fixture(scope="module")
def models_made():
    """The content of the models that each command has written."""
    return {}


@pytest.fixture
def effects(cli, inputs, few_trees, blank_plots, models_made):
    """Runs a command among the input files, and gives its exit code and all that it printed or made."""
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)

    def effects_of(command):
        result = cli(*command.split(), code=None)
        made = [path for path in Path().iterdir() if not path.is_symlink()]
        models_made[command] = [path.read_bytes() for path in made if path.suffix == ".json"]
        # A model's file holds the flags as typed, which would differ even if they did nothing. So only names count.
        for path in made:
            path.unlink()
        return result.code, (result.out, result.err, sorted(made))

    return effects_of


@pytest.fixture(scope="module")
def plain_effects():
    """By command. Many flags are added to the same one."""
    return {}


@pytest.mark.parametrize(("command", "flag"), [(command, flag) for command in CASES for flag in CASES[command]])
def test_a_flag_changes_what_its_command_does(effects, plain_effects, command, flag):
    without, value = CASES[command][flag]
    assert without.startswith(command) and flag not in without.split()
    if without not in plain_effects:
        plain_effects[without] = effects(without)
    (code_before, before), (code_after, after) = plain_effects[without], effects(f"{without} {flag} {value}")
    assert after != before
    if flag in GATES:
        assert (code_before, code_after) == (0, 4)
    else:
        assert code_after == 0, after


@pytest.mark.parametrize("flag", SHAPING_FLAGS)
def test_the_recorded_command_has_every_flag_that_shapes_a_model(cli, effects, models_made, flag):
    without, value = CASES["fit"][flag]
    if (command := f"{without} {flag} {value}") not in models_made:
        effects(command)
    [model] = models_made[command]
    saved(model, "first.json")
    words = shlex.split(cli("explain", "first.json", "--json").json["provenance"]["command"])
    assert flag.replace("--control", "--otherwise") in words
    if flag in some_of(SHAPING_FLAGS, one_in=4):
        cli(*words[1:], "-o", "again.json")
        assert Path("again.json").read_bytes() == Path("first.json").read_bytes()


@pytest.mark.parametrize("command", READING_COMMANDS)
def test_threads_sizes_the_pool(effects, monkeypatch, command):
    counts, using = [], parallel.using
    monkeypatch.setattr(parallel, "using", lambda count: counts.append(count) or using(count))
    code, _ = effects(READING_COMMANDS[command].format("data.csv") + " --threads 3")
    assert (code, counts) == (0, [3])


@pytest.mark.parametrize("command", COMMANDS)
def test_no_flag_is_without_a_case_or_a_place_in_the_help(cli, command):
    parameters = get_command(application()).commands[command].params
    flags = {name for parameter in parameters for name in parameter.opts if name.startswith("--")}
    tested_apart = {"--threads"} if command in READING_COMMANDS else set()
    tested_apart |= {"--cluster"} if command in ("fit", "predict", "evaluate") else set()
    assert flags == set(CASES[command]) | WITHOUT_EFFECT.get(command, set()) | tested_apart
    listed = re.findall(r"^  (-[\w-]+(?:, --[\w-]+)?)", cli(command, "--help").out, re.MULTILINE)
    assert flags <= set(", ".join(listed).split(", "))


@pytest.mark.parametrize("flag", ["--time", "--group", "--label"])
def test_an_empty_column_name_is_not_taken_for_a_flag_left_out(cli, donors, flag):
    assert f"{flag} is empty" in cli("fit", donors, flag, "", code=2).err


@pytest.mark.parametrize("command", COMMANDS)
def test_a_flag_that_takes_one_value_is_refused_twice(cli, command):
    for option in COMMANDS[command].declared().values():
        if option.heading != ARGUMENTS and option.kind not in (*REPEATABLE_KINDS, "switch"):
            value = ["1"] * (1 + (option.kind == "pair"))
            twice = cli(command, option.flags[0], *value, option.flags[-1], *value, code=2)
            assert says(twice.error, f"{option.flags[0]} ... one value")
