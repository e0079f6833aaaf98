"""The Python interface, held to the commands."""

import ast
import csv
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import typer

import edcli
from edcli.api.keywords import in_keywords
from edcli.api.model import DECIDE, EVALUATE, FIT
from edcli.cli.main import application
from edcli.options import COMMANDS
from edcli.text import mention, spell_mentions
from tests.frozen import FORMAT_1
from tests.support import ROOT, SAMPLES, saved, says, simulated

pytestmark = pytest.mark.filterwarnings("ignore::edcli.EdcliWarning")
QUICK = {"loss": "logistic", "lambda_": 0.01, "cv": 0}
DONORS = {"value": "amount", "gamma": 0.32}
LOANS = {"label": "default", "fp_cost": "lost_margin", "fn_cost": "0.75 * credit_line"}
LINEAR = {"method": "two-stage", "learner": "linear", "cv": 2}
TWO_ACTIONS = {"value": {None: "amount", "email": "0.2 * amount"}, "gamma": {"letter": 0.68, "email": 0.02}}
KINDS = {
    "hinge": ("donors", DONORS | {"loss": "hinge", "lambda_": 0.01, "cv": 2}),
    "kernel": ("ring", {"value": "value", "gamma": 0.32, "learner": "kernel", "loss": "squared", "cv": 2}),
    "boost": ("donors", DONORS | {"learner": "boost", "method": "regression", "cv": 2}),
    "average": ("loans", LOANS | {"cv": 2}),
    "scorecard": ("loans", LOANS | {"learner": "scorecard", "cv": 2}),
    "actions": ("donors", TWO_ACTIONS | LINEAR),
    "experiment": ("campaign", {"value": "amount", "treatment": "contact", "gamma": 0.1, "cv": 2}),
}


def flags(options):
    """As they are typed."""
    words = []
    for keyword, value in options.items():
        flag = "--" + keyword.rstrip("_").replace("_", "-")
        if value is True:
            words.append(flag)
        elif isinstance(value, dict):
            words += [word for name, text in value.items() for word in (flag, f"{name}:{text}" if name else text)]
        else:
            words += [word for each in (value if isinstance(value, list) else [value]) for word in (flag, each)]
    return words


def without(document, *keys):
    return {key: value for key, value in document.items() if key not in keys}


def assert_same_cells(decided, printed):
    for name in decided.columns:
        assert [None if pd.isna(cell) else cell for cell in decided[name]] == printed[name].to_list(), name


@pytest.fixture(scope="module")
def frame(donors):
    return pd.read_csv(donors)


@pytest.fixture(scope="module")
def model(plug_in_model):
    return edcli.load(plug_in_model)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_is_the_commands(cli, few_trees, kind):
    scenario, options = KINDS[kind]
    train = saved(simulated(scenario, 400 if kind in ("kernel", "experiment") else 900), "train.csv")
    test = saved(simulated(scenario, 500, seed=1), "test.csv")
    printed = cli("fit", train, *flags(options), "-o", "command.json", "--json").json
    model = edcli.fit(pd.read_csv(train), **options)
    assert model.fit_result.to_dict() == printed | {"model": None}
    model.save("python.json")
    files = [json.loads(Path(name).read_text()) for name in ("python.json", "command.json")]
    assert without(files[0], "checksum", "provenance") == without(files[1], "checksum", "provenance")

    rows = cli("predict", "python.json", test, "--reasons", "2").frame
    for either in (model, edcli.load("command.json")):
        decided = either.decide(pd.read_csv(test), reasons=2)
        assert [*pd.read_csv(test), *decided] == rows.columns
        assert_same_cells(decided, rows)
    assert model.evaluate(pd.read_csv(test)).to_dict() == cli("evaluate", "python.json", test, "--json").json
    assert model.explain().to_dict() == cli("explain", "python.json", "--json").json


EVERY_FIT_KEYWORD = [
    DONORS
    | {
        "weight": "1 + (homeowner == 'yes')",
        "missing_outcome": "drop",
        "otherwise": "skip",
        "loss": "hinge",
        "lambda_": 0.1,
    }
    | {"no_intercept": True, "transform": "standard", "features": ["age", "gifts", "region", "income"], "seed": 3}
    | {"categorical": ["gifts"], "increasing": ["age"], "decreasing": ["income"], "cv": 2, "group": "channel"}
    | {"separator": "comma", "encoding": "utf-8", "decimal": ".", "skip_rows": 0, "date_order": "dmy"},
    {"label": "homeowner", "positive": "no", "cost": "gifts + 1", "ignore": ["amount"], "time": "last_gift_date"}
    | {"learner": "kernel", "method": "regression", "kernel": "polynomial", "kernel_width": 2, "lambda_": 1, "cv": 2},
    {"label": "homeowner", "tp_cost": 0.5, "fp_cost": 2, "fn_cost": "gifts + 1", "tn_cost": -1e-5} | QUICK,
]


@pytest.mark.parametrize("options", EVERY_FIT_KEYWORD)
def test_a_fit_of_a_file_gives_the_commands_bytes(cli, options):
    path = saved(simulated("donors", 400).drop_nulls())
    cli("fit", path, *flags(options), "-o", "command.json")
    edcli.fit(Path(path), **options, output="python.json")
    assert Path("python.json").read_bytes() == Path("command.json").read_bytes()


@pytest.mark.parametrize(
    ("command", "method"),
    [
        ("fit", edcli.fit),
        ("predict", edcli.Model.decide),
        ("evaluate", edcli.Model.evaluate),
        ("explain", edcli.Model.explain),
    ],
)
def test_each_flag_is_a_documented_keyword(command, method):
    parameters = typer.main.get_command(application()).commands[command].params
    typed = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")} - {"--json"}
    if command == "predict":  # It takes a frame, and gives one.
        typed -= {"--output", "--spreadsheet", "--separator", "--encoding", "--skip-rows", "--no-header", "--sheet"}
        typed -= {"--cluster"}
    keywords = {name for name, each in inspect.signature(method).parameters.items() if each.kind == each.KEYWORD_ONLY}
    assert {"--" + keyword.rstrip("_").replace("_", "-") for keyword in keywords} == typed
    assert keywords <= set(re.findall(r"\w+", method.__doc__))


@pytest.mark.parametrize(
    "options",
    [
        {"top": 50, "sort": True},
        {"top": "10%", "per": "region", "sort": True, "selected": True},
        {"budget": 20.5, "gamma": "0.2 + 0.01 * gifts", "prefix": "new_"},
        {"selected": True, "reasons": 3, "supporting": True},
        {"top": 0, "selected": True},
    ],
)
def test_decide_keeps_each_row_with_its_index(cli, donors, plug_in_model, frame, model, options):
    printed = cli("predict", plug_in_model, donors, "--keep", "donor_id", *flags(options)).frame
    labelled = frame.set_axis(pd.Index(frame.donor_id.to_numpy(), name="donor"))
    decided = model.decide(labelled, **options)
    assert decided.index.name == "donor" and decided.index.tolist() == printed["donor_id"].to_list()
    assert list(decided) == printed.columns[1:]
    assert_same_cells(decided, printed)
    in_polars = model.decide(pl.read_csv(donors), keep="donor_id", **options)
    assert in_polars.columns == printed.columns and in_polars.rows() == printed.rows()


def test_evaluate_takes_what_the_command_takes(cli, donors, plug_in_model, donor_model, frame, model):
    options = {"budget": 100, "gamma": 0.4, "by": "age < 50", "baseline": {"today": "gifts > 2"}}
    other = saved(simulated("donors", 300, seed=4), "other.csv")
    more = ["--against", donor_model, "--vary", "gamma:0.3,0.5", "--like", other]
    printed = cli("evaluate", plug_in_model, donors, *flags(options), *more, "--json").json
    result = model.evaluate(frame, **options, against=donor_model, vary={"gamma": np.array([0.3, 0.5])}, like=other)
    assert result.to_dict() == printed


def test_drift_in_a_long_frame_is_that_of_its_file(cli, plug_in_model, model):
    path = saved(simulated("donors", 70_000, seed=5).sort("age"))
    printed = cli("evaluate", plug_in_model, path, "--json").json
    assert model.evaluate(pl.read_csv(path)).to_dict()["stability"] == printed["stability"]


def test_a_fraction_is_no_limit(frame, model):
    with pytest.raises(edcli.EdcliError, match=r"`top.*'10%'"):
        model.decide(frame, top=1.0)


def test_against_takes_models_in_memory(frame, model):
    other = edcli.fit(frame, **DONORS, **QUICK)
    own_profit = other.evaluate(frame).to_dict()["policies"][0]["profit"]
    for against, name in (({"live": other}, "live"), ([other], "model (2)"), (other, "model (2)")):
        policies = model.evaluate(frame, against=against).to_dict()["policies"]
        assert [policy["profit"] for policy in policies if policy["name"] == name] == [own_profit]


def test_outcomes_may_come_in_a_frame_of_their_own(frame):
    late = frame[["donor_id", "amount"]].sample(frac=1, random_state=0)
    joined = edcli.fit(frame.drop(columns="amount"), outcomes=late, on="donor_id", **DONORS, **QUICK)
    assert joined.predict(frame).equals(edcli.fit(frame, **DONORS, **QUICK).predict(frame))


def test_the_truth_takes_assumptions(cli, donor_model):
    path = saved(simulated("donors", 500, truth=True))
    printed = cli("evaluate", donor_model, path, "--truth", "--range", 0, 900, "--margin", 0.001, "--json").json
    assert edcli.load(donor_model).evaluate(path, truth=True, range=(0, 900), margin=0.001).to_dict() == printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gama": 0.3}, "`gama` ... `gamma`"),
        ({"loss": "hing"}, "`loss` ... 'hinge'"),
        ({"lambda_": 0}, "`lambda_` ... above 0"),
        ({"lambda_": "0.1"}, "`lambda_` ... '0.1'"),
        ({"cv": 2.5}, "`cv` ... whole"),
        ({"cv": True}, "`cv` ... whole"),
        ({"strict": "no"}, "`strict` ... True or False"),
        ({"fn_cost": 3}, "`fn_cost` ... `label`"),
        ({"gamma": float("nan")}, "`gamma='nan'`"),
        ({"gamma": np.ones(2_000)}, "`gamma` ... as a column"),
        ({"gamma": [0.1, 0.2]}, "`gamma` ... as a column"),
        ({"gamma": {1: 0.1, 2: 0.2}.values()}, "`gamma` ... as a column"),
        ({"features": []}, "`features` is empty"),
        ({"random_state": 1}, "`random_state` ... `seed`"),
        ({"lambda_": 10**400}, "`lambda_` must be"),
        ({"weight": np.ones(2_000)}, "`weight` ... numpy.ndarray"),
        ({"ignore": "agee"}, "'agee' ... `ignore` ... 'age'"),
        ({"ignore": "--top"}, "'--top' ... `ignore`"),
        ({"method": "regression", "loss": "hinge"}, "`loss` ... `method='surrogate'`"),
        ({"sheet": "2025"}, "`sheet` ... a file"),
        ({"otherwise": "a", "control": "b"}, "`otherwise` ... `control`"),
        ({"output": "."}, "folder ... `output`"),
        ({"value": "income"}, "'income' ... `missing_outcome='zero'`"),
    ],
)
def test_errors_name_the_keyword(frame, options, words):
    with pytest.raises(edcli.EdcliError) as caught:
        edcli.fit(frame, **options)
    assert says(str(caught.value), words)


@pytest.mark.parametrize("data", [None, [], 3, {"a": [1]}, np.ones((3, 2)), pl.LazyFrame({"a": [1]}), pd.Series([1])])
def test_other_things_are_no_data(model, data):
    for call in (edcli.fit, model.evaluate, model.decide, model.predict):
        with pytest.raises(edcli.EdcliError, match="Polars or pandas"):
            call(data)


def test_every_flag_that_a_call_can_reach_is_a_mention():
    """A flag in plain text would reach Python as it is. One that stands alone is a name, to be mentioned later."""
    only_for_commands = ("cli/", "datasets", "commands/bound", "commands/export", "commands/simulate")
    keyword_flags = {
        f"--{keyword.rstrip('_').replace('_', '-')}" for call in (FIT, DECIDE, EVALUATE) for keyword in call.keywords
    }
    all_flags = {
        flag for command in COMMANDS.values() for option in command.declared().values() for flag in option.flags
    }
    for path in (ROOT / "edcli").rglob("*.py"):
        if path.relative_to(ROOT / "edcli").as_posix().startswith((*only_for_commands, "report/bound")):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        mentions = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "mention"]
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)} | {node.args[0] for node in mentions}
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in skipped]
        sentences = [text for text in texts if isinstance(text, str) and text not in all_flags]
        assert keyword_flags.isdisjoint(re.findall(r"--[a-z-]+", " ".join(sentences))), path
        named = [node.args[0].value for node in mentions if isinstance(node.args[0], ast.Constant)]
        assert all_flags.issuperset(name for name in named if " " not in name), path


@pytest.mark.parametrize(
    ("message", "as_flags", "as_keywords"),
    [
        (f"Try a larger {mention('--lambda')}.", "Try a larger --lambda.", "Try a larger `lambda_`."),
        (mention("--transform", "rank"), "--transform rank", "`transform='rank'`"),
        (mention("--top", "10%") + ": no", "--top 10%: no", "`top='10%'`: no"),
        (f"{mention('--top', 50)} {mention('--budget', 2.5)}.", "--top 50 --budget 2.5.", "`top=50` `budget=2.5`."),
        (mention("--ignore", "'a --seed'"), "--ignore 'a --seed'", "`ignore='a --seed'`"),
        (mention("--no-header"), "--no-header", "`no_header=True`"),
        (mention("--decimal", "."), "--decimal .", "`decimal='.'`"),
        (mention("-o"), "-o", "`output`"),
        (mention("the model"), "the model", "the model"),
        (mention("`edcli explain`", in_python="`model.explain`"), "`edcli explain`", "`model.explain`"),
        *((text, text, text) for text in ("a --top.csv: no", "it's --seed 1", "a\ufdd0b\ufdd2c")),
    ],
)
def test_a_mention_is_a_flag_or_a_keyword(message, as_flags, as_keywords):
    assert (spell_mentions(message), in_keywords(message)) == (as_flags, as_keywords)


def test_a_warning_points_at_the_callers_line_and_nothing_is_printed(capfd, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leaking = frame.assign(thanked=frame.amount > 0)
    with pytest.warns(edcli.EdcliWarning, match=r"left out.*`ignore='thanked'`") as caught:
        edcli.fit(leaking, **DONORS, **QUICK)
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.raises(edcli.EdcliError, match="`strict=True`") as stop:
        edcli.fit(leaking, **DONORS, **QUICK, strict=True, output="model.json")
    assert stop.value.exit_code == 4 and capfd.readouterr() == ("", "") and os.listdir() == []
    edcli.fit(frame, **DONORS, **QUICK, quiet=False)
    assert "costs 0.32" in capfd.readouterr().err


def test_gates_raise(frame, model):
    with pytest.raises(edcli.EdcliError, match="`min_lead=1000000`"):
        model.evaluate(simulated("donors", 500, seed=5), min_lead=1e6)
    moved = frame.assign(age=frame.age * 100)
    with pytest.raises(edcli.EdcliError, match=r"`max_drift=0\.25`.*'age'"):
        model.decide(moved, max_drift=0.25)
    with warnings.catch_warnings(action="error"):
        assert len(model.predict(moved)) == len(frame)


def test_a_bad_row_is_named_by_its_position_or_set_aside(frame, model, tmp_path):
    bad = frame.astype({"age": object}).set_axis(frame.index + 100)
    bad.iloc[7, bad.columns.get_loc("age")] = "old"
    with pytest.raises(edcli.EdcliError, match=r"position 7.*'age'.*'old'"):
        model.decide(bad)
    assert model.decide(bad, rejects=tmp_path / "bad.csv").index.equals(bad.index.drop(107))
    assert pl.read_csv(tmp_path / "bad.csv")["line"].to_list() == [7]


class _Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = set()
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.found.add(tag)


def test_results_show_as_tables_in_which_text_stays_text(frame):
    odd = frame.rename(columns={"age": "<script>age"})
    model = edcli.fit(odd, **DONORS, **LINEAR)
    for shown in (model, model.explain(), model.evaluate(odd, by="<script>age")):
        tags = _Tags(shown._repr_html_()).found
        assert "table" in tags and "script" not in tags and "&lt;script&gt;age" in shown._repr_html_()
    profit = odd.amount[model.predict(odd).decision == 1].sub(0.32).sum()
    assert f"{profit:,.2f}" in repr(model.evaluate(odd))


def test_reports_are_written_and_no_input_is_overwritten(cli, blank_plots, donors, frame):
    model = edcli.fit(frame, **DONORS, **LINEAR, output="model.json", report="fit.html")
    model.evaluate(frame, report="evaluation.html")
    assert all("the frame: 2,000 rows" in Path(name).read_text() for name in ("fit.html", "evaluation.html"))
    for path in (donors, "model.json", "saved.json"):
        with pytest.raises(edcli.EdcliError, match="overwrite"):
            model.evaluate(donors, report=path)
        model.save("saved.json" if path == "model.json" else "model.json")


def test_a_model_pickles_and_an_old_file_is_saved_as_it_was(frame, tmp_path):
    model = edcli.fit(frame, **DONORS, **LINEAR)
    again = pickle.loads(pickle.dumps(model))
    assert again.decide(frame).equals(model.decide(frame)) and repr(again.fit_result) == repr(model.fit_result)
    assert set(re.findall(rb"edcli\.\w+\.\w+", pickle.dumps(model))) == {b"edcli.api.model", b"edcli.api.result"}
    old = FORMAT_1 / "donors-linear-hinge.json"
    edcli.load(old).save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == old.read_bytes()


def test_two_fits_run_in_two_threads(few_trees, frame):
    def scores(seed):
        model = edcli.fit(frame[:800], **DONORS, cv=2, seed=seed, threads=2)
        return model.predict(frame).decision_score.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(scores, (1, 2))) == [scores(1), scores(2)]


_LEAVES_ALONE = """
import sys
import edcli
assert not {"numpy", "polars", "sklearn", "typer"} & set(sys.modules)

import gc, os, signal, warnings
import lightgbm, matplotlib, numpy, polars, scipy.linalg, threadpoolctl

def state():
    signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    settings = dict(dict.items(matplotlib.rcParams)), numpy.geterr(), polars.Config.state()
    return dict(os.environ), os.getcwd(), signals, gc.get_threshold(), pools, settings, numpy.random.get_state()[2]

before = state()
warnings.simplefilter("ignore")
model = edcli.fit(sys.argv[1], gamma=0.32, learner="boost", method="regression", cv=2, report=sys.argv[2])
model.decide(polars.read_csv(sys.argv[1]))
assert state() == before and "typer" not in sys.modules
lightgbm.LGBMClassifier(verbose=-1).fit([[0], [1]] * 5, [0, 1] * 5)
"""


def test_the_process_is_left_alone(donors, tmp_path):
    run = subprocess.run([sys.executable, "-c", _LEAVES_ALONE, donors, tmp_path / "page.html"], capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")


def test_a_higher_limit_on_csv_cells_is_left_alone(donor_model):
    before = csv.field_size_limit(2**30)
    try:
        edcli.load(donor_model).evaluate(SAMPLES / "donors_held_out.csv")
    finally:
        assert csv.field_size_limit(before) == 2**30


def test_the_docs_list_the_whole_interface():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    members = [name for kind in (edcli.Model, edcli.Result) for name in vars(kind) if not name.startswith("_")]
    assert [name for name in [*edcli.__all__, *members] if not re.search(rf"\.{name}\b", page)] == []
    assert all(getattr(edcli, name) for name in dir(edcli))


def test_predict_gives_the_commands_scores_for_a_polars_frame(cli, plug_in_model):
    path = SAMPLES / "donors_new.csv"
    model, frame = edcli.load(plug_in_model), pl.read_csv(path, try_parse_dates=True)
    expected = cli("predict", plug_in_model, path).frame.select("decision", "decision_score", "expected_gain")
    assert model.predict(frame).equals(expected) and model.predict(frame.cast(pl.String)).equals(expected)
    assert model.predict(frame.clear()).shape == (0, 3) and model.predict(frame.clear(2)).shape == (2, 3)
    for bad in (
        frame.drop("age"),
        frame.with_columns(age=pl.lit("old")),
        frame.with_columns(age=pl.lit([1])),
        frame.to_dicts(),
    ):
        with pytest.raises(edcli.EdcliError):
            model.predict(bad)
    assert {"EdcliError", "__version__", "load"} <= set(edcli.__all__)
