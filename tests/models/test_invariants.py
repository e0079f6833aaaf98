"""What must not change a model or a score, for every learner."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from edcli.features import store
from edcli.solver import design
from tests.support import QUICK, linear_frame, process, saved, scores, simulated, some_of

FRAME = simulated("donors", 700, seed=3)
CONFIGURATIONS = {
    "linear hinge": ["--loss", "hinge", "--cv", "2"],
    "linear regression": ["--learner", "linear", "--method", "regression", "--cv", "2"],
    "kernel": ["--learner", "kernel", "--loss", "logistic", "--kernel-width", "4", "--cv", "2"],
    "boost": ["--learner", "boost", "--loss", "logistic", "--cv", "2"],
    "boost two-stage": ["--learner", "boost", "--method", "two-stage", "--cv", "2"],
    "scorecard": ["--learner", "scorecard", "--cv", "2"],
    "rules": ["--learner", "rules", "--cv", "2", "--depth", "2"],
    "automatic": ["--cv", "2"],
}


def fit(cli, frame, *flags, gamma=0.32):
    cli("fit", saved(frame), "--value", "amount", "--gamma", gamma, *flags, "-o", "m.json")
    return scores("m.json", FRAME)


@pytest.mark.parametrize("name", some_of(CONFIGURATIONS, one_in=2))
def test_invariants(cli, name):
    flags = CONFIGURATIONS[name]
    batch = fit(cli, FRAME, *flags)
    assert 0 < (batch > 0).sum() < len(batch)
    for row in (0, 1, 350, 699):
        assert scores("m.json", FRAME[row]) == batch[row]
    reordered = FRAME.select(reversed(FRAME.columns))
    assert (scores("m.json", reordered) == batch).all()
    assert (fit(cli, reordered, *flags) == batch).all()
    in_cents = fit(cli, FRAME.with_columns(pl.col("amount") * 100), *flags, gamma=32)
    assert ((in_cents > 0) == (batch > 0)).all()


def test_the_seed_sets_the_bytes_across_processes(cli):
    def model(*flags, **options):
        assert (
            process("fit", "--gamma", "0.32", *CONFIGURATIONS["boost"], "-o", "m.json", *flags, **options).returncode
            == 0
        )
        lines = Path("m.json").read_text().splitlines()
        return [line for line in lines if not line.startswith(('"provenance"', '"checksum"'))]  # They name the file.

    assert model(saved(FRAME), "--seed", "5") == model("-", "--seed", "5", input=Path("data.csv").read_bytes())
    assert (scores("m.json", FRAME) != fit(cli, FRAME, *CONFIGURATIONS["boost"], "--seed", "6")).any()


@pytest.mark.parametrize("transform", ["rank", "standard"])
@pytest.mark.parametrize(
    "configuration", [["--loss", "hinge"], ["--loss", "logistic"], ["--learner", "linear", "--method", "two-stage"]]
)
def test_weight_k_equals_k_copies(cli, configuration, transform):
    copies = np.random.default_rng(0).integers(0, 4, len(FRAME))
    flags = [*configuration, "--lambda", "0.01", "--cv", "0", "--transform", transform, "--ignore", "donor_id"]
    weighted = fit(cli, FRAME.with_columns(k=copies), "--weight", "k", *flags)
    gains = cli("predict", "m.json", saved(FRAME)).frame["expected_gain"].to_numpy()
    assert fit(cli, FRAME[np.repeat(np.arange(len(FRAME)), copies)], *flags) == pytest.approx(weighted, abs=1e-5)
    assert cli("predict", "m.json", saved(FRAME)).frame["expected_gain"].to_numpy() == pytest.approx(gains, abs=1e-4)


@pytest.mark.parametrize("configuration", [CONFIGURATIONS["linear hinge"], CONFIGURATIONS["boost"]])
def test_data_on_disk_gives_the_same_model(cli, monkeypatch, tmp_path, configuration):
    monkeypatch.setattr(store, "part_rows", lambda _: 150)
    in_memory = fit(cli, FRAME, *configuration)
    monkeypatch.setattr(store, "MEMORY_BYTES", 10_000)
    monkeypatch.setattr(design, "MEMORY_BYTES", 0)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    assert fit(cli, FRAME, *configuration) == pytest.approx(in_memory, abs=1e-9)
    assert not list((tmp_path / "scratch").iterdir())
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
        assert "TMPDIR" in cli("fit", "data.csv", "--gamma", "0.32", *configuration, code=3).error


@pytest.mark.parametrize("weight", [1e-3, 1e-170])
def test_one_light_row_changes_next_to_nothing(cli, weight):
    rows = linear_frame(600).with_columns(code=pl.format("c{}", pl.int_range(600) // 3), w=1.0)
    light = rows.with_columns(w=pl.when(pl.int_range(600) == 0).then(weight).otherwise("w"))
    for name, frame in (("even.json", rows), ("light.json", light)):
        cli("fit", saved(frame), "--value", "value", "--weight", "w", *QUICK, "-o", name)
    assert scores("light.json", rows) == pytest.approx(scores("even.json", rows), abs=0.1)


def test_the_scale_of_the_weights_changes_nothing(cli):
    rows = linear_frame().with_columns(w=pl.int_range(300) % 3 + 1)
    for name, weight in (("plain.json", "w"), ("tiny.json", "w * 1e-170")):
        cli("fit", saved(rows), "--value", "value", "--weight", weight, *QUICK, "-o", name)
    assert scores("tiny.json", rows) == pytest.approx(scores("plain.json", rows), abs=1e-4)
