"""Scoring beside a bare read of the file, and beside YDF, on simulated files."""

import subprocess
import time
from functools import cache
from timeit import timeit

import numpy as np
import polars as pl

import edcli
from benchmarks.data import FOLDER, GAMMA, amounts, data_sets, dense, one_hot, segmented
from benchmarks.measure import EDCLI, fit_command, in_turns, python, read_command, run
from edcli.models.file import open_model

ROWS = 1_000_000
MODEL_FLAGS = {
    "linear": ["--learner", "linear", "--loss", "logistic"],
    "boost": ["--learner", "boost", "--loss", "logistic"],
    "default": [],
}


@cache
def model(kind):
    """Fitted to the first 100,000 rows."""
    name = f"{kind}.json"
    run(fit_command(dense(100_000), *MODEL_FLAGS[kind], model=name))
    return FOLDER / name


def predict_command(model_path, path, *flags):
    return [*EDCLI, "predict", model_path, path, "--keep", "id", "-q", *flags]


def _forest():
    return open_model(str(model("boost"))).model.actions[0].scorer.function


def _times(command, peer_name, peer, rounds=5):
    seconds, peer_seconds = in_turns([command, peer], rounds)
    return f"{seconds / peer_seconds:.2f} times {peer_name}: {seconds:.2f} s and {peer_seconds:.2f} s"


def trees(_):
    import ydf

    forest, frame = _forest(), pl.read_csv(dense(100_000))
    columns = {column.name: column.to_numpy().astype(np.float32) for column in frame.drop("id", "value")}
    learner = ydf.GradientBoostedTreesLearner(
        label="gains",
        num_trees=len(forest.leaf_counts),
        growing_strategy="BEST_FIRST_GLOBAL",
        max_num_nodes=12,
        max_depth=-1,
        shrinkage=0.05,
        validation_ratio=0.0,
    )
    labelled = columns | {"gains": frame["value"].to_numpy() > GAMMA}
    training = {name: values[:5_000] for name, values in labelled.items()}
    peer, matrix = learner.train(training, verbose=0), np.array(list(columns.values()))
    ours, theirs = [], []
    forest.score(matrix)  # Both sides warm up, and then give the mean of some runs.
    for _ in range(3):
        ours.append(timeit(lambda: forest.score(matrix), number=10) / 10 / len(frame))
        # Its own benchmark leaves out the conversion of the columns, and so is its fastest way.
        theirs.append(peer.benchmark(columns, num_threads=1).duration_per_example)
    our_ns, their_ns = 1e9 * min(ours) / len(forest.leaf_counts), 1e9 * min(theirs) / peer.num_trees()
    yield (
        f"{their_ns / our_ns:.1f} times faster than YDF on {len(forest.leaf_counts)} and {peer.num_trees()} trees: "
        f"{our_ns:.2f} ns and {their_ns:.2f} ns for a row in a tree"
    )


def predict(_):
    for kind, words in (("linear", "linear"), ("boost", f"{len(_forest().leaf_counts)} trees")):
        yield f"{words}: " + _times(predict_command(model(kind), dense(ROWS)), "a read", read_command(dense(ROWS)))


def money_amounts(_):
    run(fit_command(amounts(100_000, as_money=False), *MODEL_FLAGS["linear"]))
    money, plain = (predict_command(FOLDER / "scratch.json", amounts(ROWS, as_money)) for as_money in (True, False))
    yield _times(money, "the plain file", plain)


def reasons(_):
    for kind in ("default", "boost"):
        plain = predict_command(model(kind), dense(ROWS))
        yield f"{kind}: " + _times([*plain, "--reasons", "4"], "plain predict", plain, 3)


def segments(_):
    for kind in ("default", "boost"):
        evaluate = [*EDCLI, "evaluate", model(kind), segmented(ROWS, 200), "--by", "segment", "-q"]
        yield f"{kind}: " + _times(evaluate, "plain predict", predict_command(model(kind), segmented(ROWS, 200)), 3)


def start_up(_):
    imports = python("import typer, polars, numpy")
    for kind in ("linear", "boost"):
        yield f"{kind}: " + _times(predict_command(model(kind), dense(1_000)), "the imports", imports, 20)


def trickle(_):
    header, first_row, *rows = dense(1_000).read_bytes().splitlines(keepends=True)[:52]
    command = map(str, predict_command(model("boost"), "-"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def wait_for_answer(lines):
            start = time.perf_counter()
            for line in lines:
                process.stdin.write(line)
            for _ in lines:
                process.stdout.readline()
            return time.perf_counter() - start

        first_wait = wait_for_answer([header, first_row])
        waits = [wait_for_answer([row]) for row in rows]
        process.stdin.close()
    yield f"a row waits {max(waits):.2f} s at most, and the first {first_wait:.2f} s with the start-up"


def one_row(folder):
    """The peer gets its row as an array, which is its fastest way."""
    from lightgbm import LGBMClassifier

    for data in data_sets(folder):
        path = FOLDER / f"default-{data.name}.json"
        if not path.exists():
            run([*EDCLI, "fit", data.path, *data.arguments, "-q", "-o", path])
        features, event, _, _ = data.read()
        ours, points = edcli.load(path), one_hot(features)
        peer, rows = (
            LGBMClassifier(verbose=-1).fit(points, event),
            pl.read_csv(data.path, infer_schema_length=None).head(300),
        )
        pairs = (ours.decide, rows.to_dicts()), (peer.predict_proba, list(points[:300, None]))
        assert list(map(*pairs[0])) == ours.decide(rows, max_drift=1e9).to_dicts()
        times = [[timeit(lambda pair=pair: list(map(*pair)), number=1) / 300 for pair in pairs] for _ in range(7)]
        micros, peer_micros = 1e6 * np.min(times, axis=0)
        yield f"{data.name}: {micros / peer_micros:.2f} times LightGBM: {micros:.0f} µs and {peer_micros:.0f} µs"


def budgets(_):
    """Each of 10,000 parts has 100 rows, of which --top allows 10, at prices that differ. The budget buys about 8."""
    path, gamma = segmented(ROWS, 10_000), "0.1 + 0.3 * abs(x0)"
    run(fit_command(dense(100_000), "--learner", "linear", "--method", "regression", "--cv", "0", gamma=gamma))
    top = predict_command(FOLDER / "scratch.json", path, "--per", "segment", "--top", "10")
    yield _times([*top, "--budget", "2"], "--top alone", top, 3)
