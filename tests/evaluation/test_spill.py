"""`evaluate` gives the same figures whether its rows wait in memory or on disk."""

import math

import polars as pl
import pytest

from edcli.batches import SpillFile
from edcli.evaluation import totals
from edcli.io import files, sources
from tests.support import CAMPAIGN, LOAN_COSTS, saved, simulated

LINEAR = ["--method", "two-stage", "--learner", "linear", "--lambda", "0.01", "--cv", "0"]
DONORS = simulated("donors", 1_200, seed=1, truth=True)
LIKE = ["--like", "other.csv"]


@pytest.fixture
def evaluated(cli, monkeypatch, few_trees):
    """Evaluates several blocks with all, some and none of them in memory, and holds the three to the same bytes."""
    spilled, put = [], SpillFile.put
    blocks, add = [], totals.EvaluatedTable.add
    monkeypatch.setattr(totals.EvaluatedTable, "add", lambda table, rows: blocks.append(1) or add(table, rows))
    monkeypatch.setattr(SpillFile, "put", lambda file, array: spilled.append(array.nbytes) or put(file, array))

    def run(memory_bytes, arguments):
        monkeypatch.setattr(totals, "_MEMORY_BYTES", memory_bytes)
        spilled.clear(), blocks.clear()
        result = cli("evaluate", *arguments, "--json")
        assert len(blocks) > 2
        return result, sum(spilled)

    def document(model, rows, *flags):
        monkeypatch.setattr(files, "block_bytes", lambda _: 1)
        monkeypatch.setattr(files, "SNIFFED_LINES", 25)
        monkeypatch.setattr(sources, "CHUNK_BYTES", 20_000)
        arguments = [model, saved(rows), *flags]
        (in_memory, nothing), (on_disk, everything) = run(math.inf, arguments), run(0, arguments)
        in_both, some = run(everything // 2, arguments)
        assert 0 == nothing < some < everything
        assert in_memory == on_disk == in_both
        return in_memory.json

    return document


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        (["--truth", "--baseline", "gifts > 2"], "truth"),
        (["--top", "10%", "--budget", "9", "--per", "region"], "policies"),
        (["--vary", "gamma:0.2,0.6"], "scenarios"),
        (["--by", "channel"], "segments"),
        (["--by", "income"], "segments"),
        (LIKE, "like"),
        (["--budget", "300", "--vary", "gamma:0.2,0.6", "--by", "age < 50", *LIKE], "scenarios"),
    ],
    ids=["truth", "limits", "vary", "by level", "by band", "like", "together"],
)
def test_a_value(evaluated, donor_model, plug_in_model, flags, key):
    saved(simulated("donors", 300, seed=2), "other.csv")
    assert evaluated(plug_in_model, DONORS, "--against", donor_model, *flags)[key]


def test_copied_rows(evaluated, donor_model):
    found = evaluated(donor_model, pl.concat([DONORS[:400]] * 3), "--top", "90")
    assert (found["rows"], found["policies"][0]["acted"]) == (1_200, 90)


def test_a_cost_matrix_with_weights_groups_and_periods(cli, evaluated):
    def loans(seed):
        row = pl.int_range(pl.len())
        return simulated("loans", 1_200, seed).with_columns(weight=row % 3, branch=row % 97, week=row // 200)

    roles = ["--weight", "weight", "--group", "branch", "--time", "week"]
    cli("fit", saved(loans(0)), *LOAN_COSTS, *roles, *LINEAR, "-o", "m.json")
    found = evaluated("m.json", loans(1), "--budget", "9000", "--vary", "fp-cost:300,900", "--by", "purpose")
    assert len(found["periods"]) == 6 and len(found["scenarios"]) == 2 and found["ranking"]


@pytest.mark.parametrize(
    "flags", [[], ["--budget", "20", "--vary", "letter:0.2,0.6", "--by", "channel", *LIKE]], ids=["plain", "together"]
)
def test_an_experiment(shared_fit, folder, evaluated, flags):
    shared_fit(saved(simulated("campaign", 1_200), folder / "spilled.csv"), *CAMPAIGN, *LINEAR, name="m.json")
    saved(simulated("campaign", 300, seed=2), "other.csv")
    found = evaluated("m.json", simulated("campaign", 1_200, seed=1), *flags)
    assert [effect["action"] for effect in found["effects"]] == ["email", "letter"]
