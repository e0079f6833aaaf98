"""With --cluster, every result is that of one machine."""

import base64
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import dask
import duckdb
import polars as pl
import pytest

import edcli
from edcli.cluster import client, scan
from edcli.history import events
from tests.clusters import in_files, wait_until
from tests.frozen import FORMAT_1, FROZEN_MODELS, model_name, rows_for
from tests.support import (
    CAMPAIGN,
    EDCLI,
    ORDERS,
    QUICK,
    ROOT,
    SAMPLES,
    linear_frame,
    process,
    saved,
    says,
    simulated,
    some_of,
)

col, row = pl.col, pl.int_range(pl.len())
DONORS, LOANS = simulated("donors", 3_000, seed=5, truth=True), simulated("loans", 1_500, seed=5)


def made_files():
    paths = [*Path().glob("out*"), *Path().glob("out/**/*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def both(cli, cluster):
    """Runs a command here and on the cluster, and holds the two to the same bytes, messages and files."""

    def run(*command, code=0):
        here, files = cli(*command, code=code), made_files()
        for path in files:
            path.unlink()
        there = cli(*command, "--cluster", cluster.address, code=code)
        assert there.err == here.err and made_files() == files
        assert code == 3 or there.out == here.out  # Rows before an error may or may not have come out.
        return there

    return run


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--selected --keep donor_id --spreadsheet",
        "--reasons 3 --supporting --top 5% -o out.csv.gz",
        "--budget 9 --per region --sort -o out/",
        "--top 1 --per age --selected -o out.parquet",
        "--holdout 10% --explore 2% --budget 40 --per region",
        "--gamma 0.2+0.3*(region=='moon')+0.1*(channel=='new') -o out/",
    ],
)
def test_predict(both, donor_model, flags):
    late_level = pl.when(row > 2_500).then(pl.lit("new")).otherwise("channel").alias("channel")
    result = both("predict", donor_model, in_files(DONORS.with_columns(late_level).sort("region")), *flags.split())
    assert "3,000 rows" in result.err and says(result.err, "499 in 'channel'")


@pytest.mark.parametrize("model", some_of(FROZEN_MODELS, one_in=3), ids=model_name)
def test_every_kind_of_model(both, model):
    both("predict", model, rows_for(model), "--reasons", "2")


@pytest.mark.parametrize("memory_bytes", [1e9, 30_000])
def test_a_log(both, order_model, monkeypatch, memory_bytes):
    monkeypatch.setattr(events, "MEMORY_BYTES", memory_bytes)
    monkeypatch.setattr(events, "_PARTS", 5)
    orders = pl.read_csv(order_model.with_name("orders.csv"), infer_schema=False)
    files = in_files(orders.with_columns(amount=pl.when(row == 3_500).then(pl.lit("lots")).otherwise("amount")))
    assert "'lots'" in both("predict", order_model, files, code=3).error
    assert both("predict", order_model, files, "--rejects", "out.csv", "--reasons", "1").frame["decision"].sum() > 0
    assert both("evaluate", order_model, files, "--rejects", "out.csv", "--json").policy()["profit"] > 0


def test_fitting_on_a_log_with_a_related_table(both):
    orders = simulated("orders", 3_000)
    saved(orders.select("customer", "date", returned="amount")[::7], "returns.csv")
    flags = *ORDERS, "--related", "returns.csv", "--learner", "linear", "--method", "two-stage", "--lambda", "0.01"
    assert (
        "returns_count"
        in both("fit", in_files(orders.drop("order_id", strict=False)), *flags, "--json", "-o", "out.json").out
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--truth",
        "--by region --baseline gifts>3 --baseline gifts==77",
        "--by income --top 10% --vary gamma:0.2,0.5",
        "--by age<50 --budget 20 --per region",
        f"--like {SAMPLES / 'donors_new.csv'}",
    ],
)
def test_evaluate(both, donor_model, plug_in_model, flags):
    files = in_files(DONORS.sort("region"))
    result = both("evaluate", donor_model, files, "--against", plug_in_model, *flags.split(), "--json")
    if flags == "--truth":
        assert result.policy("all")["profit"] == pytest.approx((DONORS["amount"] - 0.32).sum())


def test_evaluate_with_late_outcomes_and_a_report(both, donor_model):
    saved(DONORS.filter(col("amount") > 0).select("donor_id", "amount"), "gifts.csv")
    late = ["--outcomes", "gifts.csv", "--on", "donor_id", "--missing-outcome", "zero"]
    result = both("evaluate", donor_model, in_files(DONORS.drop("amount")), *late, "--report", "page.html")
    assert says(result.err, f"{(DONORS['amount'] > 0).sum()} of 3,000")
    assert Path("page.html").read_text().count(": 750 rows, SHA-256") == 4


def test_evaluate_an_experiment(cli, both, few_trees):
    cli("fit", saved(simulated("campaign", 2_000)), *CAMPAIGN, "--learner", "linear", "--cv", "0")
    assert both("evaluate", "data.model.json", in_files(simulated("campaign", 2_000, seed=1)), "--json").json["effects"]


@pytest.mark.filterwarnings("ignore:A few large stakes")
def test_evaluate_from_python(cluster, cli, donor_model):
    model, files = edcli.load(donor_model), in_files(DONORS)
    assert model.evaluate(files, cluster=cluster.address).to_dict() == model.evaluate(files).to_dict()
    with pytest.raises(edcli.EdcliError, match=r"`cluster`.*frame"):
        model.evaluate(DONORS, cluster=cluster.address)


def test_drift_and_changed_prices_are_of_the_whole_table(cli, both, donor_model, loans):
    moved = in_files(DONORS.with_columns(pl.when(row > 1_500).then(col("age") + 40).otherwise("age")))
    assert "'age'" in both("predict", donor_model, moved, "--max-drift", "0.2", "-o", "out.csv", code=4).error
    cli("fit", loans, "--label", "default", "--fp-cost", "lost_margin", "--fn-cost", "0.75 * credit_line", *QUICK)
    dearer = LOANS.with_columns(
        pl.when(row > 700).then(3 * col("lost_margin")).otherwise("lost_margin").alias("lost_margin")
    )
    stopped = both("predict", "loans.model.json", in_files(dearer, folder="loans"), "-o", "out.csv", code=4)
    assert says(stopped.error, "53% ... 'lost_margin'")


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_bad_rows(both, donor_model, command):
    files = in_files(DONORS.with_columns(pl.when(row % 700 == 699).then(pl.lit("old")).otherwise("age").alias("age")))
    assert "in/00.csv, line 701" in both(command, donor_model, files, code=3).error
    both(command, donor_model, files, "--rejects", "out.csv")
    assert pl.read_csv("out.csv")["line"].to_list() == [701, 650, 602, 551]
    all_bad = in_files(DONORS.head(40).with_columns(age=pl.lit("old")), folder="bad")
    assert "all 40" in both(command, donor_model, all_bad, "--rejects", "out.csv", code=3).error


def test_what_one_file_settles_holds_for_the_later_ones(cli, both):
    """A currency, the labels, and whether --by has too many values to list."""
    frame = linear_frame(900).select(
        col("x0").abs().round(2), "x1", n=row, y=pl.when(col("value") > 0).then(pl.lit("yes")).otherwise(pl.lit("no"))
    )
    cli("fit", saved(frame), "--label", "y", "--gamma", "0.5", "--ignore", "n", *QUICK)

    def from_row(first, column, value):
        return pl.when(row >= first).then(value).otherwise(col(column).cast(str)).alias(column)

    def files_of(changed, folder):
        Path(folder).mkdir()
        for number, rows in enumerate(changed.iter_slices(150)):
            saved(rows, f"{folder}/{number}.csv")
        return "data.model.json", folder

    money = frame.with_columns(
        from_row(150, "x0", pl.when(row < 300).then(pl.lit("$")).otherwise(pl.lit("€")) + col("x0").cast(str))
    )
    assert "money/2.csv, line 2" in both("predict", *files_of(money, "money"), code=3).error
    labels = frame.with_columns(from_row(450, "y", (col("y") == "yes").cast(str)))
    assert says(
        both("evaluate", *files_of(labels, "labels"), code=3).error, "labels/3.csv, line 2 ... 'y' ... 'yes' ... 'no'"
    )
    numbers = frame.with_columns(pl.when(row == 500).then(pl.lit("many")).otherwise("n").alias("n"))
    assert "numbers/3.csv, line 52" in both("evaluate", *files_of(numbers, "numbers"), "--by", "n", code=3).error
    words = frame.with_columns(n=pl.format("word {}", "n"))
    assert "limit of 200" in both("evaluate", *files_of(words, "words"), "--by", "n", code=3).error


@pytest.mark.parametrize("odd_row", [20, 170, 320])
def test_too_many_values_for_by_are_met_on_the_same_row(cli, both, odd_row):
    frame = linear_frame(450).with_columns(n=pl.when(row == odd_row).then(pl.lit("many")).otherwise(row))
    cli("fit", saved(frame.drop("n")), *QUICK)
    result = both("evaluate", "data.model.json", in_files(frame, 3), "--by", "n", "--rejects", "out.csv", "--json")
    assert result.json["rows"] == (450 if odd_row < 150 else 449)


def test_a_doubt_about_dates_is_warned_of_once(cli, both):
    frame = linear_frame(400).select(pl.format("{}/03/2025", row % 28 + 1).alias("day"), "x0", "value")
    cli("fit", saved(frame), *QUICK)
    result = both("predict", "data.model.json", in_files(frame.with_columns(day=pl.lit("01/02/2025")), 8))
    assert result.err.count("--date-order") == 1


def test_ranges_of_a_parquet_file(both, cli, monkeypatch):
    """With 500 columns a block has 1,000 rows. Only the third shows which of day and month comes first."""
    monkeypatch.setattr(scan, "RANGE_BLOCKS", 1)
    started, start = [], client.Cluster.start
    monkeypatch.setattr(
        client.Cluster, "start", lambda *given, **how: started.append(how["index"]) or start(*given, **how)
    )
    day = pl.when(row < 2_000).then(pl.lit("01/01")).when(row < 3_000).then(pl.lit("25/03")).otherwise(pl.lit("02/03"))
    frame = (
        linear_frame(5_500)
        .with_columns(name=pl.format("row {}", row), day=day + "/2025")
        .select("name", "day", "x0", "value")
    )
    cli("fit", saved(frame.with_columns(col("day").str.to_date("%d/%m/%Y"))), *QUICK)
    total = frame.select(name=pl.lit("Total"), day=None, x0=col("x0").sum(), value=col("value").sum())
    pl.concat([frame, total]).with_columns(**{f"c{n}": 0 for n in range(496)}).write_parquet(
        "large.parquet", row_group_size=1_700
    )
    result = both("predict", "data.model.json", "large.parquet", "--keep", "name", "--rejects", "out.csv")
    assert result.frame["name"].equals(frame["name"]) and pl.read_csv("out.csv")["line"].to_list() == [5_501]
    assert set(started) == set(range(6)) and len(started) > 6
    both("evaluate", "data.model.json", "large.parquet", "--rejects", "out.csv", "--json")


@pytest.fixture(scope="module")
def slow_job(tmp_path_factory):
    """Long enough to be caught in mid-run."""
    folder = tmp_path_factory.mktemp("slow")
    model = FORMAT_1 / "loans-average.json"
    rows = pl.concat([pl.read_csv(model.with_name("loans.csv"), infer_schema=False)] * 400)
    for number in range(6):
        rows.write_csv(folder / f"{number}.csv")
    return ["predict", str(model), str(folder), "--reasons", "3", "--keep", "loan_id", "-o", "out.csv"]


def caught_in_mid_run(job, cluster):
    Path("out.csv").write_text("old")
    run = subprocess.Popen([*EDCLI, *job, "--cluster", cluster.address], stderr=subprocess.PIPE, text=True)
    return run, wait_until(lambda: run.poll() is not None or cluster.busy_workers())[0]


def test_a_worker_that_dies_changes_nothing(cli, own_cluster, slow_job, use_compiled):
    use_compiled(True)  # The job is long enough for that to pay.
    here, expected = cli(*slow_job), made_files()
    own_cluster.add_workers(2)
    run, busy = caught_in_mid_run(slow_job, own_cluster)
    own_cluster.kill_worker(busy)
    assert run.communicate()[1] == here.err and run.returncode == 0 and made_files() == expected


def test_ctrl_c_cancels_the_work(cli, cluster, slow_job):
    run, _ = caught_in_mid_run(slow_job, cluster)
    run.send_signal(signal.SIGINT)
    assert run.communicate()[1] == "" and run.returncode == 130 and made_files() == {Path("out.csv"): b"old"}
    wait_until(lambda: not cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    wait_until(lambda: not cluster.busy_workers())


def test_a_scheduler_that_dies(cli, own_cluster, slow_job):
    own_cluster.add_workers(1)
    run, _ = caught_in_mid_run(slow_job, own_cluster)
    own_cluster.scheduler.kill()
    (line,) = run.communicate()[1].splitlines()
    assert says(line, f"Error: --cluster ... {own_cluster.address} ... lost")
    assert run.returncode == 3 and made_files() == {Path("out.csv"): b"old"}


@pytest.fixture
def refusal(cli, donor_model, donors, monkeypatch):
    monkeypatch.setattr(client, "SECONDS_WITHOUT_WORKERS", 0.3)

    def message(address, data=donors, code=3):
        Path("out.csv").write_text("old")
        result = cli("predict", donor_model, data, "-o", "out.csv", "--cluster", address, code=code)
        assert made_files() == {Path("out.csv"): b"old"} and not list(Path().glob(".edcli*"))
        return result.error

    return message


def test_no_scheduler(refusal, monkeypatch):
    monkeypatch.setattr(client, "CONNECTING_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert says(refusal(address), f"no scheduler ... {address}")
        assert says(refusal("", code=2), "--cluster ... '' ... address")
        assert says(refusal(address, "-", code=2), "--cluster ... pipe")
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "[cluster]" in refusal(address)


def test_no_workers_or_one_with_another_release(refusal, own_cluster, tmp_path, monkeypatch):
    assert "no workers" in refusal(own_cluster.address)
    shutil.copytree(ROOT / "edcli", "other/edcli")
    Path("other/edcli/version.py").write_text('__version__ = "9.9"')
    own_cluster.add_workers(1, first_on_path=tmp_path / "other")
    assert says(refusal(own_cluster.address), f"edcli 9.9 ... {edcli.__version__}")
    monkeypatch.setattr(client, "_SHARED_RELEASES", {})  # As if it had joined after the check.
    assert "has edcli 9.9." in refusal(own_cluster.address)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="It takes a path that differs from process to process.")
def test_a_file_that_a_worker_does_not_see(refusal, cluster, donors):
    for name, words in (("data.csv", "No such file"), ("scheduler.json", "finds")):
        shutil.copy(donors, name)
        error = refusal(cluster.address, f"/proc/self/cwd/{name}")
        assert words in error and "same paths" in error


def test_workers_that_dask_has_paused(refusal, own_cluster):
    own_cluster.add_workers(1)

    def pause(dask_worker):
        dask_worker.status = type(dask_worker.status).paused

    own_cluster.client.run(pause)
    wait_until(lambda: not own_cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)))
    assert says(refusal(own_cluster.address), "paused ... memory")


def test_workers_read_the_parquet_that_the_command_reads(cli, cluster, donor_model):
    """Polars will not write the zone +05:30, so it takes the place of a name of the same length."""
    rows = DONORS[:50].with_columns(seen=pl.datetime(2024, 3, 1, time_zone="Turkey"))
    rows.write_parquet("named.parquet")
    schema = pl.read_parquet_metadata("named.parquet")["ARROW:schema"].encode()
    with_offset = base64.b64encode(base64.b64decode(schema).replace(b"Turkey", b"+05:30"))
    saved(Path("named.parquet").read_bytes().replace(schema, with_offset), "zone.parquet")
    duckdb.connect().execute("COPY (SELECT * REPLACE (INTERVAL 2 DAY AS seen) FROM 'named.parquet') TO 'span.parquet'")
    flags = ["--keep", "donor_id"]
    there = process("predict", donor_model, "zone.parquet", "span.parquet", *flags, "--cluster", cluster.address)
    header, *lines = cli("predict", donor_model, "named.parquet", *flags).out.splitlines()
    assert there.stdout.decode().splitlines() == [header, *lines, *lines], there.stderr


def test_a_large_task_shows_no_warning_of_dasks(cli, cluster, order_model):
    files = in_files(simulated("orders", 3_000))
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1kB"}), warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        assert "graph" not in cli("predict", order_model, files, "--cluster", cluster.address).err
