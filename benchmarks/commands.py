"""Whole fits beside whole scripts, and large tables, on simulated files."""

import subprocess
import time
import warnings

import numpy as np
import polars as pl

from benchmarks.data import GAMMA, dense, one_hot
from benchmarks.data import few_rows as few_rows_file
from benchmarks.data import wide as wide_file
from benchmarks.measure import fit_command, in_turns, python, read_command, run
from benchmarks.scoring import model, predict_command

SINGLE = ["--loss", "hinge", "--lambda", "1e-4", "--transform", "standard", "--cv", "0"]
SCRIPT = """
import numpy as np, polars as pl
from sklearn.svm import LinearSVC
frame = pl.read_csv({path!r})
points, gain = frame.drop("id", "value").to_numpy(), frame["value"].to_numpy() - {gamma}
points = (points - points.mean(axis=0)) / points.std(axis=0)
LinearSVC(loss="hinge", C=1e4).fit(points, gain > 0, sample_weight=np.abs(gain) / np.abs(gain).sum())
"""


def fit(_):
    path = dense(1_000_000)
    single, read = in_turns([fit_command(path, *SINGLE), read_command(path)], 5)
    yield f"single fit {single / read:.2f} times a read: {single:.2f} s and {read:.2f} s"
    script = python(SCRIPT.format(path=str(path), gamma=GAMMA))
    single, script, whole = in_turns([fit_command(path, *SINGLE), script, fit_command(path, "--loss", "hinge")], 1)
    yield f"single fit {script / single:.1f} times faster: edcli {single:.1f} s, Polars and LinearSVC {script:.1f} s"
    yield f"with validation and the lambda search {whole / single:.1f} times the single fit: {whole:.1f} s"


def few_rows(_):
    for name, flags in (("default", []), ("hinge", ["--loss", "hinge"])):
        narrow, broad = in_turns([fit_command(few_rows_file(columns), *flags) for columns in (300, 3_000)], 2)
        yield f"{name}: 3,000 columns take {broad / narrow:.1f} times as long as 300: {broad:.1f} s and {narrow:.1f} s"
        seconds, peak = run(fit_command(few_rows_file(9_999), *flags))  # With the value, the most that a file may have.
        yield f"{name}: 10,000 columns take {peak:.0f} MB and {seconds:.0f} s"


def large(_):
    for way in ("file", "pipe"):
        peaks = []
        for path in (dense(100_000), dense(10_000_000)):
            with subprocess.Popen(["cat", path if way == "pipe" else "/dev/null"], stdout=subprocess.PIPE) as cat:
                peaks.append(run(predict_command(model("linear"), path if way == "file" else "-"), cat.stdout)[1])
        few, many = peaks
        yield f"predict, {way}: {few:.0f} MB for 100,000 rows, {many:.0f} MB for 10,000,000 ({many / few - 1:+.0%})"
    for name, flags in (("single fit", SINGLE), ("validated fit", ["--loss", "hinge"])):
        (small, _), (seconds, peak) = (run(fit_command(dense(rows), *flags)) for rows in (1_000_000, 10_000_000))
        yield f"{name} on 10,000,000 rows: {peak:.0f} MB, {seconds:.0f} s, {seconds / small:.1f} times 1,000,000"


def wide(_):
    from scipy import sparse
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.svm import LinearSVC

    seconds, peak = run(fit_command(wide_file(), "--loss", "hinge", gamma=0.68))
    frame = pl.read_csv(wide_file())
    levels = OneHotEncoder().fit_transform(frame.select(pl.col(pl.String).rank("dense")).to_numpy())
    points = sparse.hstack([sparse.csr_array(one_hot(frame.select(r"^n\d+$"))), levels], format="csr")
    gain, start = frame["value"].to_numpy() - 0.68, time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        LinearSVC(loss="hinge", C=1e4).fit(points, gain > 0, sample_weight=np.abs(gain) / np.abs(gain).sum())
    peer = time.perf_counter() - start
    yield f"{peer / seconds:.1f} times faster: edcli {seconds:.0f} s and {peak:.0f} MB, one LinearSVC fit {peer:.0f} s"
