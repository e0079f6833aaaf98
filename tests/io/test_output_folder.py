"""predict -o FOLDER/"""

import errno
import gzip
import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.support import EDCLI, process, says, simulated, zipped

NEW = simulated("donors", 900, seed=4)
SPANS = {"a.csv": (0, 300), "b.csv": (300, 0), "more/c.csv": (300, 1), "more/d.csv": (301, 599), "z.csv": (900, 0)}


def written(contents, folder="in"):
    for name, content in contents.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.write_csv().encode())
    return folder


def split():
    return written({name: NEW.slice(*span) for name, span in SPANS.items()})


def contents_of(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def leftovers():
    return list(Path().rglob(".edcli-*"))


@pytest.mark.in_full
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--selected"],
        ["--reasons", "2", "--supporting", "--top", "50"],
        ["--budget", "20", "--selected"],
        ["--sort"],
        ["--sort", "--top", "3", "--per", "region", "--selected"],
    ],
)
def test_each_output_holds_its_own_rows_of_the_one_output(cli, donor_model, flags):
    NEW.write_csv("whole.csv")
    whole = cli("predict", donor_model, "whole.csv", *flags)
    header, *lines = whole.out.encode().splitlines(keepends=True)
    assert len(lines) > 5
    result = cli("predict", donor_model, split(), *flags, "-o", "out/")
    assert result.out == "" and result.err == whole.err
    outputs = contents_of("out")
    assert list(outputs) == list(SPANS)
    for name, span in SPANS.items():
        own_ids = {str(each).encode() for each in NEW.slice(*span)["donor_id"]}
        assert outputs[name] == header + b"".join(line for line in lines if line.split(b",")[0] in own_ids)


def test_top_holds_over_all_files(cli, donor_model):
    cli("predict", donor_model, split(), "--top", "40", "-o", "out/")
    rows = pl.concat(pl.read_csv(Path("out", name)) for name, (_, size) in SPANS.items() if size > 1)
    gain, acted = rows["expected_gain"].to_numpy(), rows["decision"].to_numpy() == 1
    assert acted.sum() + pl.read_csv("out/more/c.csv")["decision"].sum() == 40
    assert gain[acted].min() >= gain[~acted].max()


@pytest.mark.parametrize(
    ("first", "ending"),
    [
        ("a.csv", ".csv"),
        ("a.TSV", ".TSV"),
        ("a.csv.gz", ".csv.gz"),
        ("a.zip", ".csv"),
        ("a", ".csv"),
        ("a.pq", ".parquet"),
        ("a.xlsx", ".xlsx"),
    ],
)
def test_every_output_takes_the_format_of_the_first_file(cli, donor_model, first, ending):
    text = NEW.head(50).write_csv(separator="\t" if first == "a.TSV" else ",").encode()
    written({first: {"a.csv.gz": gzip.compress(text), "a.zip": zipped({"a.csv": text})}.get(first, text)})
    if first == "a.pq":
        NEW.head(50).write_parquet("in/a.pq")
    if first == "a.xlsx":
        NEW.head(50).write_excel("in/a.xlsx")
    NEW.slice(50, 20).write_parquet("in/b.snappy.parquet")
    NEW.slice(70, 30).write_csv("in/c.2026.txt", separator=";", decimal_comma=True)
    cli("predict", donor_model, "in", "-o", "out/")
    names = [stem + ending for stem in ("a", "b.snappy", "c.2026")]
    assert list(contents_of("out")) == names
    readers = {
        ".parquet": pl.read_parquet,
        ".xlsx": pl.read_excel,
        ".TSV": lambda path: pl.read_csv(path, separator="\t"),
    }
    scores = np.concatenate([readers.get(ending, pl.read_csv)(f"out/{name}")["decision_score"] for name in names])
    NEW.head(100).write_csv("whole.csv")
    np.testing.assert_allclose(scores, cli("predict", donor_model, "whole.csv").frame["decision_score"], rtol=1e-5)


def test_names_keep_the_folders_that_tell_them_apart(cli, donor_model):
    written({"day=1/part.csv": NEW.head(5), "day=2/part.csv": NEW.tail(5)})
    written({"part.csv": NEW.head(3)}, "late")
    cli("predict", donor_model, "in", "-o", "one/")
    assert list(contents_of("one")) == ["day=1/part.csv", "day=2/part.csv"]
    assert pl.read_csv("one/day=2/part.csv")["day"].to_list() == [2] * 5
    cli("predict", donor_model, "in/day=1/", "in/day=2", "late/part.csv", "-o", "several/")
    assert list(contents_of("several")) == ["day=1/part.csv", "day=2/part.csv", "part.csv"]
    error = cli("predict", donor_model, "in/day=1/part.csv", "late/part.csv", "-o", "clash/", code=2).error
    assert says(error, "in/day=1/part.csv ... late/part.csv ... part.csv") and not Path("clash").exists()


def test_a_second_run_replaces_the_folder_and_keeps_its_permissions(cli, donor_model):
    cli("predict", donor_model, split(), "-o", "out/")
    modes = {"out": 0o750, "out/more": 0o710, "out/more/d.csv": 0o600}
    for path, mode in modes.items():
        os.chmod(path, mode)
    os.symlink("out", "latest")
    cli("predict", donor_model, "in", "--keep", "donor_id", "-o", "latest/")
    assert all(text.startswith(b"donor_id,decision,") for text in contents_of("out").values())
    assert {path: os.stat(path).st_mode & 0o777 for path in modes} == modes
    assert Path("latest").is_symlink() and not leftovers()


@pytest.mark.parametrize("other", ["notes.txt", ".hidden", "more/old.csv", "a.csv/inside.txt", "more"])
def test_a_folder_that_holds_anything_else_is_left_alone(cli, donor_model, other):
    written({other: b"precious"}, "out")
    assert other.removesuffix("/inside.txt") in cli("predict", donor_model, split(), "-o", "out/", code=3).error
    assert contents_of("out") == {other: b"precious"} and not leftovers()


@pytest.mark.parametrize(
    ("last_file", "flags", "code"),
    [
        (NEW.head(5).with_columns(age=pl.lit("old")), [], 3),
        (NEW.head(5).with_columns(age=pl.lit("old")), ["--rejects", "bad.csv", "--strict"], 4),
        (NEW.with_columns(pl.col("age") * 100), ["--max-drift", "0.2", "--top", "5"], 4),
    ],
)
def test_a_late_failure_leaves_the_old_folder(cli, donor_model, last_file, flags, code):
    cli("predict", donor_model, split(), "--selected", "-o", "out/")
    before = contents_of("out")
    written({"z.csv": last_file})
    for folder in ("out/", "new/"):
        cli("predict", donor_model, "in", *flags, "-o", folder, code=code)
    assert contents_of("out") == before and not Path("new").exists() and not leftovers()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["in", "-o", "in/"], 2, "-o in/ ... replace ... holds in."),
        (["in/a.csv", "-o", "in/"], 2, "-o in/ ... replace ... in/a.csv"),
        (["links", "-o", "in/"], 2, "-o in/ ... replace ... links/a.csv"),
        (["links/a.csv", "-o", "links/"], 2, "-o links/ ... replace ... links/a.csv"),
        (["in", "-o", "in/scored/"], 2, "-o in/scored/ ... read as data"),
        (["in", "-o", "out/", "--rejects", "out/bad.csv"], 2, "--rejects out/bad.csv ... out/"),
        (["-", "-o", "out/"], 2, "-o out/ ... pipe"),
        (["absent.csv", "-o", "out/"], 3, "absent.csv ... No such file"),
        (["in", "-o", "no/such/"], 3, "no/such/ ... not exist"),
        (["in/a.csv", "-o", "links/typo/../"], 3, "typo/ ... not exist"),
        (["in/a.csv", "-o", "typo/../links/"], 3, "typo/ ... not exist"),
        (["in/a.csv", "-o", "typo/../in/a.csv"], 3, "typo/ ... not exist"),
        (["in/a.csv", "-o", "links/"], 3, "links/ ... link a.csv"),
        (["in", "-o", "file/"], 3, "file/ ... is a file"),
        (["in", "-o", "links"], 3, "links ... is a folder"),
    ],
)
def test_a_folder_that_cannot_be_is_refused(cli, donor_model, arguments, code, words):
    split()
    Path("links").mkdir()
    os.symlink("../in/a.csv", "links/a.csv")
    Path("file").write_text("precious")
    before = contents_of(".")
    assert says(cli("predict", donor_model, *arguments, code=code).error, words)
    assert contents_of(".") == before and not leftovers()


def test_the_current_folder_is_not_replaced(cli, donor_model, monkeypatch):
    split()
    Path("out").mkdir()
    monkeypatch.chdir("out")
    assert "in use" in cli("predict", donor_model, "../in", "-o", "./", code=3).error


@pytest.mark.parametrize("flags", [[], ["--top", "10%"]])
def test_few_files_are_open_at_once(cli, donor_model, flags):
    import resource

    written({f"{row:03}.csv": NEW.slice(row, 1) for row in range(64)})
    few_descriptors = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))  # noqa: E731
    process(
        "predict", donor_model, "in", *flags, "--threads", "2", "-o", "out/", preexec_fn=few_descriptors, check=True
    )
    assert [len(text.splitlines()) for text in contents_of("out").values()] == [2] * 64


def test_a_signal_leaves_no_part_of_the_folder(cli, donor_model):
    written({f"{number}.csv": NEW for number in range(400)})
    with subprocess.Popen([*EDCLI, "predict", donor_model, "in", "-o", "out/"]) as run:
        while not list(Path().glob(".edcli-*/*.csv")):
            assert run.poll() is None
            time.sleep(0.005)
        run.send_signal(signal.SIGTERM)
    assert run.returncode == 143 and os.listdir() == ["in"]


@pytest.mark.parametrize("failing", [{1}, {2}, {2, 3}])
def test_a_disk_that_fails_at_the_last_loses_no_old_file(cli, donor_model, monkeypatch, failing):
    cli("predict", donor_model, split(), "--selected", "-o", "out/")
    before, calls, rename = contents_of("out"), itertools.count(1), os.rename

    def flaky_rename(*paths):
        if next(calls) in failing:
            raise OSError(errno.EIO, "Input/output error")
        rename(*paths)

    monkeypatch.setattr(os, "rename", flaky_rename)
    error = cli("predict", donor_model, "in", "-o", "out/", code=3).error
    (kept,) = leftovers() or [Path("out")]
    assert contents_of(kept) == before and kept.name in error
