"""Whole commands beside whole scripts, on simulated files."""

import subprocess
import time
import warnings

import numpy as np
import polars as pl

from benchmarks.data import FOLDER, GAMMA, dense, one_hot
from benchmarks.data import wide as wide_file
from benchmarks.measure import EDCLI, in_turns, python, run, timed
from edcli.model.file import read_model

SINGLE = ["--loss", "hinge", "--lambda", "1e-4", "--transform", "standard", "--cv", "0"]
SCRIPT = """
import numpy as np, polars as pl
from sklearn.svm import LinearSVC
frame = pl.read_csv({path!r})
points, gain = frame.drop("id", "value").to_numpy(), frame["value"].to_numpy() - {gamma}
points = (points - points.mean(axis=0)) / points.std(axis=0)
LinearSVC(loss="hinge", C=1e4).fit(points, gain > 0, sample_weight=np.abs(gain) / np.abs(gain).sum())
"""


def _fit(path, *flags, model="scratch.json", gamma=GAMMA):
    return [*EDCLI, "fit", path, "--gamma", gamma, *flags, "-q", "-o", FOLDER / model]


def _model(learner):
    """A logistic model with the default transform, from the first 100,000 rows."""
    path, name = dense(100_000), f"{learner}.json"
    if not (FOLDER / name).exists():
        run(_fit(path, "--learner", learner, "--loss", "logistic", model=name))
    return FOLDER / name


def _predict(learner, path):
    return [*EDCLI, "predict", _model(learner), path, "--keep", "id", "-q"]


def fit(_):
    path = dense(1_000_000)
    single, script, whole = in_turns(
        [_fit(path, *SINGLE), python(SCRIPT.format(path=str(path), gamma=GAMMA)), _fit(path, "--loss", "hinge")], 1
    )
    yield f"single fit {script / single:.1f} times faster: edcli {single:.1f} s, Polars and LinearSVC {script:.1f} s"
    yield f"with validation and the lambda search {whole / single:.1f} times the single fit: {whole:.1f} s"


def _read(path):
    return python(f"import polars; polars.read_csv({str(path)!r})")


def predict(_):
    path = dense(1_000_000)
    linear, read = in_turns([_predict("linear", path), _read(path)], 3)
    yield f"{linear / read:.2f} times a read: edcli {linear:.2f} s, read_csv {read:.2f} s"


def boosted_predict(_):
    import lightgbm

    path = dense(1_000_000)
    frame, trees = pl.read_csv(path), len(read_model(str(_model("boost"))).actions[0].scorer.function.trees)
    points, gain = frame.drop("id", "value").to_numpy(order="c"), frame["value"].to_numpy()[:100_000] - GAMMA
    # The model averages two boosters. The peer is one of the same size, timed once and counted twice.
    peer = lightgbm.LGBMClassifier(n_estimators=trees // 2, num_leaves=12, learning_rate=0.05, verbose=-1)
    peer.fit(points[:100_000], gain > 0, sample_weight=np.abs(gain))
    theirs = 2 * timed(lambda: peer.predict(points, raw_score=True))[0]
    boosted, read = in_turns([_predict("boost", path), _read(path)], 1)
    ratio = boosted / (read + theirs)
    yield f"{ratio:.2f} times a read plus LightGBM, on {trees} trees: edcli {boosted:.1f} s, LightGBM {theirs:.1f} s"


def start_up(_):
    path = dense(1_000)
    imports, *times = in_turns(
        [python("import typer, polars, numpy"), _predict("linear", path), _predict("boost", path)], 10
    )
    for name, seconds in zip(("linear", "boosted"), times, strict=True):
        yield f"{name} {seconds / imports:.2f} times the imports: edcli {seconds:.2f} s, imports {imports:.2f} s"


def large(_):
    for way in ("file", "pipe"):
        peaks = []
        for path in (dense(100_000), dense(10_000_000)):
            with subprocess.Popen(["cat", path if way == "pipe" else "/dev/null"], stdout=subprocess.PIPE) as cat:
                peaks.append(run(_predict("linear", path if way == "file" else "-"), cat.stdout)[1])
        few, many = peaks
        yield f"predict, {way}: {few:.0f} MB for 100,000 rows, {many:.0f} MB for 10,000,000 ({many / few - 1:+.0%})"
    for name, flags in (("single fit", SINGLE), ("validated fit", ["--loss", "hinge"])):
        (small, _), (seconds, peak) = (run(_fit(dense(rows), *flags)) for rows in (1_000_000, 10_000_000))
        yield f"{name} on 10,000,000 rows: {peak:.0f} MB, {seconds:.0f} s, {seconds / small:.1f} times 1,000,000"


def wide(_):
    from scipy import sparse
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.svm import LinearSVC

    seconds, peak = run(_fit(wide_file(), "--loss", "hinge", gamma=0.68))
    frame = pl.read_csv(wide_file())
    levels = OneHotEncoder().fit_transform(frame.select(pl.col(pl.String).rank("dense")).to_numpy())
    points = sparse.hstack([sparse.csr_array(one_hot(frame.select(r"^n\d+$"))), levels], format="csr")
    gain, start = frame["value"].to_numpy() - 0.68, time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        LinearSVC(loss="hinge", C=1e4).fit(points, gain > 0, sample_weight=np.abs(gain) / np.abs(gain).sum())
    peer = time.perf_counter() - start
    yield f"{peer / seconds:.1f} times faster: edcli {seconds:.0f} s and {peak:.0f} MB, one LinearSVC fit {peer:.0f} s"
