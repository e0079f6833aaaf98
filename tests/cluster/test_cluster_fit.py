"""fit --cluster"""

import os
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import edcli
from edcli.cluster import scan
from edcli.cluster.client import connect
from edcli.cluster.tasks import TaskRunner
from edcli.training import samples
from tests.clusters import in_files, wait_until
from tests.support import CAMPAIGN, LOAN_COSTS, QUICK, linear_frame, saved, says, scores, simulated, some_of

col, row = pl.col, pl.int_range(pl.len())
DONORS, LOANS = simulated("donors", 9_000, seed=6), simulated("loans", 6_000, seed=6)
SINGLE = ["--learner", "linear", "--lambda", "0.003", "--cv", "0"]


@pytest.fixture
def small_sample(monkeypatch):
    for name in ("IN_MEMORY_ROWS", "LEAST_ROWS"):
        monkeypatch.setattr(samples, name, 1_500)


@pytest.fixture
def fit_both(cli, cluster):
    """The results here and on the cluster. The models are here.json and there.json."""

    def results(*arguments, code=0):
        here = cli("fit", *arguments, "--json", "-o", "here.json", code=code)
        return here, cli("fit", *arguments, "--json", "-o", "there.json", "--cluster", cluster.address, code=code)

    return results


def awkward_donors():
    """The later rows overturn what the first ones show, and a few are bad."""
    return DONORS.with_columns(
        region=pl.when(row > 8_000).then(col("region").str.to_uppercase() + " far").otherwise("region"),
        homeowner=pl.when(row > 4_500).then((col("homeowner") == "yes").cast(str)).otherwise("homeowner"),
        code=pl.when(row < 7_000).then((row % 3).cast(str)).otherwise(pl.lit("x")),
        part=pl.format("part {}", row // 2_250),
        late=pl.when(row > 6_750).then(row % 7),
        same=pl.lit("always"),
        day=pl.when(row < 2_250).then(pl.lit("01/02/2025")).otherwise(pl.format("{}/03/2025", row % 28 + 1)),
        gifts=pl.when(row % 2_000 == 1_999).then(pl.lit("some")).otherwise("gifts"),
    )


@pytest.mark.parametrize(
    ("frame", "flags"),
    [
        (DONORS, ["--gamma", "0.32", "--cv", "2"]),
        (awkward_donors(), ["--value", "amount", "--gamma", "0.32", *QUICK, "--rejects", "rejects.csv"]),
        (LOANS.sort("default"), [*LOAN_COSTS, "--method", "two-stage", *SINGLE]),
        (simulated("campaign", 3_000).sort("contact"), [*CAMPAIGN, *SINGLE]),
    ],
    ids=["automatic", "awkward", "one label in a file", "experiment"],
)
def test_a_table_that_the_client_can_hold_gives_the_same_model(fit_both, few_trees, frame, flags):
    here, there = fit_both(in_files(frame), *flags)
    assert there.err == here.err and there.out == here.out.replace("here.json", "there.json")
    assert Path("there.json").read_bytes() == Path("here.json").read_bytes()


def test_late_outcomes_and_ranges_of_a_parquet_file(fit_both, monkeypatch):
    monkeypatch.setattr(scan, "RANGE_BLOCKS", 1)
    spare = {f"c{number}": 0 for number in range(490)}
    awkward_donors().drop("amount").with_columns(**spare).write_parquet("wide.parquet")
    saved(DONORS.filter(col("amount") > 0).select("donor_id", "amount"), "gifts.csv")
    late = ["--outcomes", "gifts.csv", "--on", "donor_id", "--missing-outcome", "zero", "--rejects", "rejects.csv"]
    here, there = fit_both("wide.parquet", "--gamma", "0.32", *late, *QUICK, "--ignore", ",".join(spare))
    assert there.err == here.err and Path("there.json").read_bytes() == Path("here.json").read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (pl.when(row == 5_000).then(pl.lit("old")).otherwise("age").alias("age"), "in/02.csv, line 503"),
        (pl.lit(1.0).alias("amount"), "one side ... 9,000 rows"),
        (pl.lit(None, pl.Float64).alias("amount"), "in/00.csv, line 2 ... 'amount' ... no value"),
    ],
)
def test_errors_are_the_same(fit_both, small_sample, change, words):
    here, there = fit_both(in_files(DONORS.with_columns(change)), "--value", "amount", "--gamma", "0.32", code=3)
    assert there.error == here.error and says(there.error, words)


@pytest.mark.parametrize(
    "flags",
    some_of(
        [
            "--loss hinge",
            "--loss logistic --increasing age --decreasing gifts --no-intercept",
            "--loss hinge --categorical age --weight gifts",
            "--loss sigmoid",
            "--method two-stage",
            "--method regression --transform standard",
            "--method two-stage --value email:0.2*amount --gamma email:0.02 --gamma letter:0.4",
        ],
        one_in=2,
    ),
)
def test_a_linear_fit_reaches_the_same_optimum(fit_both, small_sample, flags):
    gamma = [] if "--gamma" in flags else ["--gamma", "0.32"]
    here, there = fit_both(in_files(DONORS.sort("amount")), "--value", "amount", *gamma, *flags.split(), *SINGLE)
    assert there.json["rows"] == 9_000 and says(there.err, "9,000 rows ... workers")
    if "two-stage" not in flags:  # Its stages have no one objective.
        assert there.json["objective"] == pytest.approx(here.json["objective"], rel=2e-6)
        assert "sigmoid" in flags or there.json["duality_gap"] <= 1e-6
    # The average level, as which a rare one scores, is worked out from a sample.
    common = DONORS.filter(pl.len().over("region") >= 10, pl.len().over("age") >= 10 * ("--categorical" in flags))
    assert scores("there.json", common) == pytest.approx(scores("here.json", common), abs=0.01)


def many_rows():
    return linear_frame(130_000, features=5).with_columns(pl.all().round(3))


def test_with_many_rows_the_optimum_is_scikit_learns(cli, cluster, small_sample):
    """Here the solver starts from a sample, and the encoding is learned from every row."""
    frame = many_rows()
    cli("fit", in_files(frame, 3), "--loss", "logistic", "--transform", "none", *SINGLE, "--cluster", cluster.address)
    points, gain = frame.drop("value").to_numpy(), frame["value"].to_numpy()
    peer = LogisticRegression(C=1 / 0.003, tol=1e-10).fit(points, gain > 0, np.abs(gain) / np.abs(gain).sum())
    assert scores("in.model.json", frame[:500]) == pytest.approx(peer.decision_function(points[:500]), abs=0.01)


def test_a_worker_that_dies_changes_nothing(cli, own_cluster, small_sample, monkeypatch):
    """One dies while the sample is drawn, and one in the hinge's last steps. The last one then forgets all."""
    command = ["fit", in_files(many_rows(), 14), "--loss", "hinge", *SINGLE, "--json"]
    here, rounds, start = cli(*command).json, [], TaskRunner.start
    own_cluster.add_workers(3)
    fatal_rounds, forgetful_rounds = set(), set()

    def start_amid_deaths(runner, argument, *other_tasks, **how):
        if worker := how.get("worker"):
            rounds.append(argument)
            if len(rounds) in forgetful_rounds:
                own_cluster.client.run(lambda dask_worker, key: dask_worker.data[key].clear(), key=other_tasks[0].key)
            if len(rounds) in fatal_rounds:  # The scheduler learns of it only once the task is under way.
                pid = own_cluster.client.run(os.getpid, workers=[worker])[worker]
                os.kill(pid, signal.SIGSTOP)
                task = start(runner, argument, *other_tasks, **how)
                own_cluster.kill_worker(pid)
                return task
        return start(runner, argument, *other_tasks, **how)

    monkeypatch.setattr(TaskRunner, "start", start_amid_deaths)
    unharmed = cli(*command, "--cluster", own_cluster.address)
    assert unharmed.json["objective"] == pytest.approx(here["objective"], rel=2e-6)
    expected, steps = Path("in.model.json").read_bytes(), len(rounds) // 3
    fatal_rounds, forgetful_rounds = {5, 2 * steps - 20}, {2 * steps - 12}
    rounds.clear()
    assert cli(*command, "--cluster", own_cluster.address) == unharmed
    assert len(own_cluster.workers) == 1 and Path("in.model.json").read_bytes() == expected
    assert len(rounds) > max(forgetful_rounds)

    forgetful_rounds, fatal_rounds = range(2, 99, 2), ()
    rounds.clear()
    assert "keep dying" in cli(*command, "--cluster", own_cluster.address, code=3).error


def test_a_worker_that_retires_changes_nothing_and_is_no_death(cli, cluster, small_sample, monkeypatch):
    command = ["fit", in_files(DONORS), "--gamma", "0.32", *QUICK, "--json", "--cluster", cluster.address]
    expected, staying = cli(*command).json["objective"], set(cluster.client.nthreads())
    cluster.add_workers(1)
    [leaving] = set(cluster.client.nthreads()) - staying
    rounds, start = [], TaskRunner.start

    def start_amid_retirement(runner, argument, *other_tasks, **how):
        if how.get("worker") == leaving:
            rounds.append(argument)
            if len(rounds) == 3:
                assert cluster.client.retire_workers([leaving], close_workers=False, remove=False)
        return start(runner, argument, *other_tasks, **how)

    monkeypatch.setattr(TaskRunner, "start", start_amid_retirement)
    try:
        assert cli(*command).json["objective"] == pytest.approx(expected, rel=1e-9) and len(rounds) == 3
        with connect(cluster.address) as connected:
            assert connected.has_retired(leaving) and not any(map(connected.has_retired, staying))
            cluster.client.retire_workers([leaving])
            assert connected.has_retired(leaving)
    finally:
        cluster.kill_worker(cluster.workers[-1].pid)


def test_what_the_model_keeps_of_its_rows_has_no_bias(cli, cluster, monkeypatch):
    for name in ("IN_MEMORY_ROWS", "LEAST_ROWS"):
        monkeypatch.setattr(samples, name, 6_000)
    stakes = linear_frame(20_000).select(
        "x0", "x1", id=row, weight=1 + 9 * (col("x1") > 0), value=col("value") * (2 * col("x0")).exp()
    )
    files = in_files(pl.concat([stakes] * 2))
    flags = ["--weight", "weight", "--loss", "logistic", "--cv", "2", "--cluster", cluster.address]
    result = cli("fit", files, *flags)
    assert says(result.err, "20,000 ... 40,000 ... copies") and not result.warnings
    cli("predict", "in.model.json", files, "--strict")
    (x0,) = (each for each in cli("explain", "in.model.json", "--json").json["features"] if each["name"] == "x0")
    assert abs(np.median([point["value"] for point in x0["effect"] if point["value"] is not None])) < 0.2


def test_the_table_of_a_sample_stands_for_all_the_rows(cli, cluster, small_sample):
    files, flags = in_files(DONORS), ["--gamma", "0.32", "--cv", "3", "--cluster", cluster.address]
    result = cli("fit", files, *flags, "--json")
    assert 1_400 < result.policy("all")["acted"] <= 1_500
    assert result.policy("all")["weighted_acted"] == pytest.approx(9_000)
    assert result.policy("all")["profit"] == pytest.approx((DONORS["amount"] - 0.32).sum(), rel=0.02)
    fresh = simulated("donors", 20_000, seed=7, truth=True)
    earned = fresh["true_gain"].to_numpy() @ edcli.load("in.model.json").predict(fresh)["decision"].to_numpy()
    assert earned > 0.8 * fresh["true_gain"].clip(0).sum()
    assert "trained on" in cli("evaluate", "in.model.json", saved(DONORS.tail(3_000))).err
    forward = cli("fit", files, *flags, "--loss", "logistic", "--time", "last_gift_date", "--group", "age")
    assert says(forward.out, "forward in time ... sample")
    period = cli("explain", "in.model.json", "--json").json["provenance"]["period"]
    assert [str(DONORS["last_gift_date"].min()), str(DONORS["last_gift_date"].max())] == [
        period["first"],
        period["last"],
    ]


def test_an_experiment_is_learned_from_its_sample(cli, cluster, monkeypatch, few_trees):
    for name in ("IN_MEMORY_ROWS", "LEAST_ROWS"):
        monkeypatch.setattr(samples, name, 5_000)
    frame = simulated("campaign", 40_000, truth=True).sort("contact", descending=True)
    result = cli(
        "fit", in_files(frame), *CAMPAIGN, "--learner", "linear", "--cv", "2", "--json", "--cluster", cluster.address
    )
    assert result.json["design"] == "randomised" and "all the rows" not in result.err
    assert "weighted sample" in cli("explain", "in.model.json").out
    assert "trained on" in cli("evaluate", "in.model.json", saved(frame.gather_every(10))).err
    for effect in result.json["effects"]:
        low, high = effect["gain_interval"]
        assert low < frame[f"true_gain_{effect['action']}"].mean() < high


def test_from_python_and_nothing_is_left_on_the_workers(cli, cluster, small_sample):
    files = in_files(linear_frame(4_000))
    model = edcli.fit(files, loss="logistic", cv=0, cluster=cluster.address)
    assert model.fit_result.to_dict()["objective"] == pytest.approx(
        edcli.fit(files, loss="logistic", cv=0).fit_result.to_dict()["objective"]
    )
    wait_until(lambda: not any(cluster.client.run(lambda dask_worker: len(dask_worker.data)).values()))


def test_a_log_of_decisions(cli, cluster, fit_both, plug_in_model, small_sample):
    log = DONORS.hstack(edcli.load(plug_in_model).decide(DONORS, explore="20%"))
    files = in_files(log.with_columns(amount=pl.when(col("decision") == 1).then("amount")))
    fit_both(files, "--value", "amount", "--gamma", "0.32", "--method", "regression", *SINGLE)
    assert np.corrcoef(scores("here.json", DONORS), scores("there.json", DONORS))[0, 1] > 0.999
    here, there = (
        cli("evaluate", plug_in_model, files, "--json", *more) for more in ([], ["--cluster", cluster.address])
    )
    assert here.json["log"]["explored"] > 0 and there.policy("all")["profit"] == pytest.approx(
        here.policy("all")["profit"]
    )
