from pathlib import Path

import pytest

import edcli
from tests.support import QUICK, linear_frame, saved, says


@pytest.fixture
def writers(cli):
    """For a file of each kind, the command that writes it, up to its name."""
    saved(linear_frame()), saved(linear_frame(seed=1), "new.csv")
    cli("fit", "data.csv", *QUICK)
    commands = {
        "model.json": ["fit", "data.csv", *QUICK, "-o"],
        "page.html": ["evaluate", "data.model.json", "new.csv", "--report"],
        "query.sql": ["export", "data.model.json", "--sql", "sqlite", "-o"],
        "rejects.csv": ["predict", "data.model.json", "new.csv", "--rejects"],
        "table.csv": ["simulate", "ring", "--rows", "20", "-o"],
    }
    for ending in ("csv", "csv.gz", "parquet", "xlsx"):
        commands[f"scored.{ending}"] = ["predict", "data.model.json", "new.csv", "--prefix", "p_", "-o"]
    for name, command in commands.items():
        cli(*command, name)
    return commands


def test_a_file_is_replaced_only_by_its_own_kind(cli, blank_plots, writers):
    saved("# Notes\n\nCall the printer.\n", "notes.md")
    saved("a,b\n1,2\n", "other.csv")
    for name in (*writers, "notes.md", "other.csv"):
        before = Path(name).read_bytes()
        for command in writers.values():
            if command != writers.get(name):
                assert says(cli(*command, name, code=2).error, f"{name} ... holds")
        assert Path(name).read_bytes() == before
    for name, command in writers.items():
        cli(*command, name)
        saved("", name)
        cli(*command, name)
    with pytest.raises(edcli.EdcliError, match="holds a table"):
        edcli.load("model.json").save("new.csv")


def test_the_training_file_is_kept_even_if_it_was_scored(cli):
    cli("fit", saved(linear_frame().with_columns(decision_score=1)), "--value", "value", *QUICK)
    error = cli("predict", "data.model.json", saved(linear_frame(), "new.csv"), "-o", "data.csv", code=2).error
    assert says(error, "data.csv ... trained")
