"""The compiled loops give the same bits as NumPy and Polars, and load only for a large job."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from edcli import jit
from edcli.cli.main import run
from edcli.features.encoder import CategorySlots, learn_encoder
from edcli.features.kinds import NumberFeature
from edcli.io import files
from edcli.io.csv import read
from edcli.models.forest import Forest
from edcli.models.trees import MAX_LEAVES, Splits
from tests.frozen import FORMAT_1, FROZEN_MODELS, model_name, rows_for
from tests.support import QUICK, ROOT, linear_frame, saved, scores, store_of

BOOSTED = FORMAT_1 / "loans-average.json"
AS_IF_LARGE = "import edcli.jit as it; it.LOADING_SECONDS = 0; import edcli.cli.main as it; it.main()"
NUMBERS, CODES = 3, 9


@pytest.fixture
def both_ways(use_compiled):
    def results(work):
        use_compiled(False)
        plain = work()
        use_compiled(True)
        return plain, work()

    return results


def random_trees(rng, count, thresholds):
    """On three numbers and then a category."""
    category = CategorySlots(NUMBERS, CODES, np.array([0, 2, 3, 5, 8]))
    splits, left_slots = [], []

    def grow(first, end):
        if end - first > 1:
            middle, feature = rng.integers(first + 1, end), rng.integers(NUMBERS + 1)
            grow(first, middle)
            grow(middle, end)
            threshold = rng.choice(thresholds)
            if feature == NUMBERS:
                threshold = len(left_slots)
                left_slots.append(np.flatnonzero(rng.random(category.width) < 0.5))
            splits.append((feature, first, middle, end, float(threshold), rng.random() < 0.5))

    leaf_counts = rng.integers(1, MAX_LEAVES + 1, count)
    for leaves in leaf_counts:
        grow(0, leaves)
    values, rows = rng.normal(size=leaf_counts.sum()), rng.integers(1, 50, leaf_counts.sum())
    table = Splits(*map(np.array, zip(*splits, strict=True)))
    return Forest(0.25, (category,), leaf_counts, values, rows, table, tuple(left_slots))


def walked(trees, row):
    """The sum of a row's leaves, found one split at a time."""
    splits, total = trees.splits, 0.0
    slot = trees.categories[0].slots(row[:, None])[0]
    for leaves, indices in trees.spans():
        by_span = {(splits.first[index], splits.end[index]): index for index in indices}
        first, end = 0, leaves.stop - leaves.start
        while end - first > 1:
            index = by_span[first, end]
            value, threshold = float(row[splits.feature[index]]), splits.threshold[index]
            if splits.feature[index] == NUMBERS:
                goes_left = slot in trees.left_slots[int(threshold)]
            else:
                goes_left = splits.missing_left[index] if np.isnan(value) else value <= threshold
            first, end = (first, splits.middle[index]) if goes_left else (splits.middle[index], end)
        total += trees.leaf_values[leaves][first]
    return total


@pytest.mark.parametrize(("count", "different_thresholds"), [(3, 5), (40, 30), (600, 252), (600, 253), (600, 400)])
def test_trees(both_ways, count, different_thresholds):
    """With the two huge ones, 252 thresholds are the most that a byte holds."""
    rng = np.random.default_rng(count)
    thresholds = np.append(rng.normal(size=different_thresholds), [1e300, -1e300])
    thresholds[:-2:2] = thresholds[:-2:2].astype(np.float32)
    trees, on_thresholds = random_trees(rng, count, thresholds), thresholds[:-2].astype(np.float32)
    nearby = [on_thresholds, *(np.nextafter(on_thresholds, np.float32(way)) for way in (-9, 9)), [np.nan, 1e30, -1e30]]
    numbers = rng.choice(np.concatenate(nearby), (NUMBERS, 2_100))
    matrix = np.vstack([numbers, rng.choice([np.nan, *range(1, CODES)], 2_100)]).astype(np.float32)
    plain, compiled = both_ways(lambda: (trees.score(matrix), trees.contributions(matrix)))
    assert plain[0].tobytes() == compiled[0].tobytes()
    assert plain[1].by_feature.tobytes() == compiled[1].by_feature.tobytes() and plain[1].base == compiled[1].base
    assert compiled[0][-12:] == pytest.approx([0.25 + walked(trees, row) for row in matrix.T[-12:]], abs=1e-9)
    assert compiled[1].base + compiled[1].total() == pytest.approx(compiled[0], abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_ranks(both_ways, seed):
    rng = np.random.default_rng(seed)

    def matrix(rows):
        scales = 10.0 ** rng.integers(-30, 28, rows)
        columns = [rng.normal(size=rows), rng.poisson(0.3, rows), np.ones(rows), rng.normal(size=rows) * scales]
        return np.where(rng.random((4, rows)) < 0.1, np.nan, columns).astype(np.float32)

    features, seen = tuple(NumberFeature(name) for name in "abcd"), matrix(500)
    encoder = learn_encoder(store_of(features, seen), np.ones(500), "rank")
    rows = np.hstack([seen, 3 * matrix(4_000)])
    plain, compiled = both_ways(lambda: encoder.encode_numbers(rows))
    assert plain.tobytes() == compiled.tobytes()


def number_text(rng):
    digits = "".join(rng.choices("0123456789", k=rng.randint(1, 14)))
    point = rng.randint(0, len(digits))
    decimals = rng.choice([digits, f"{digits[:point]}.{digits[point:]}"])
    return rng.choice(["", "-"]) + decimals + rng.choice(["", "", "", "e5", "E-07", "e+3"])


ODD_NUMBERS = ["", "+1", " 2", "3 ", '"4"', '""', "-", ".", "1e", "e1", "1e400", "1e-400", "nan", "inf", "0x1", "1-2"]
ODD_NUMBERS += ["0.1234567890123456789", "9007199254740993", "1e23", "-0", "1.2.3", "--1", '"1,5"', '"a""\n"', "١"]


@pytest.mark.parametrize("odd", ODD_NUMBERS)
def test_cells(use_compiled, odd):
    rng = random.Random(odd)
    separator, end = rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
    texts = ["", "é", f'"a{separator}b"', '"c""\r\nd"', '""', " "]
    rows = [[rng.choice(texts), *(number_text(rng) for _ in range(4)), rng.choice(texts)] for _ in range(200)]
    rows[rng.choice([0, 150])][rng.randint(1, 4)] = odd
    lines = [(separator.join(row) + end).encode() for row in rows]
    layout = read.CellLayout(separator, 6, rng.choice([range(6), range(1, 6), range(5)]), {1, 2, 3, 4}, {})
    use_compiled(True)
    starts = np.cumsum([0, *map(len, lines[:-1])])
    compiled, plain = read.parse_rows_compiled(b"".join(lines), starts, layout), read.parse_rows(lines, layout)
    for index, ours, theirs in zip(layout.wanted, compiled, plain, strict=True):
        if ours.dtype == theirs.dtype:
            assert list(map(repr, ours)) == list(map(repr, theirs))
        else:  # Polars gives every column as text if one has to be.
            assert list(map(repr, ours)) == [repr(float(row[index])) for row in rows]


AMOUNTS = {
    "dollars": (",", lambda value: f'"{"-" * (value < 0)}${abs(value):,.2f}"'),
    "thousands": (",", lambda value: f'"{value:,.2f}"' if abs(value) >= 1_000 else f"{value:.2f}"),
    "euros": (";", lambda value: f"{'-' * (value < 0)}€{abs(value):,.2f}".translate(str.maketrans(",.", ".,"))),
    "euros after": (";", lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,"))),
    "kroner": (",", lambda value: f"{'-' * (value < 0)}kr{abs(value):.2f}"),
    "dollars between dollars": ("$", lambda value: f'"{"-" * (value < 0)}${abs(value):,.2f}"'),
    "commas": (";", lambda value: f"{value:.2f}".replace(".", ",")),
}


@pytest.mark.parametrize("spelling", AMOUNTS)
@pytest.mark.parametrize(
    "odd", [None, "", '"1,23,456.7"', "£5", '"(12)"', "1.5", "1.234", '"0,123"', "$", "$-3", "kr.5"]
)
def test_amounts(cli, monkeypatch, both_ways, amounts_model, spelling, odd):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    monkeypatch.setattr("edcli.io.sources.CHUNK_BYTES", 3_000)
    monkeypatch.setattr("edcli.io.scan.EVIDENCE_ROWS", 50)  # The odd cell has to come as a surprise.
    separator, spell = AMOUNTS[spelling]
    frame = amounts(300).drop("value")
    rows = [[*map(spell, row), "kept"] for row in frame.rows()]  # A column that is passed on is read as text.
    if odd is not None:
        rows[250][1] = odd
    data = saved("\n".join(map(separator.join, [[*frame.columns, "note"], *rows])))
    by_the_loop, split = set(), read._split

    def split_and_note(*arguments):
        by_the_loop.update((result := split(*arguments)).numbers)
        return result

    monkeypatch.setattr(read, "_split", split_and_note)
    plain, compiled = both_ways(
        lambda: cli("predict", amounts_model, data, "--separator", separator, "--keep", "note", code=None)
    )
    assert plain == compiled
    assert by_the_loop == (set() if spelling in ("euros after", "dollars between dollars") else {0, 1, 2})
    if odd is None:
        written = pl.read_csv(compiled.out.encode(), separator=separator, decimal_comma=separator == ";")
        assert written["decision_score"].to_list() == scores(amounts_model, frame).tolist()


def amounts(rows):
    return linear_frame(rows).with_columns((pl.col("x0", "x1") * 7_777).round(2), (pl.col("x2") * 2e6 + 0.37).round(2))


@pytest.fixture(scope="module")
def amounts_model(folder):
    path = folder / "amounts.json"
    assert run(["fit", str(saved(amounts(300), folder / "amounts.csv")), "--gamma", "0", *QUICK, "-o", str(path)]) == 0
    return path


@pytest.mark.parametrize("model", FROZEN_MODELS, ids=model_name)
def test_a_saved_model_writes_the_same_bytes(cli, both_ways, model):
    data = rows_for(model)
    plain, compiled = both_ways(lambda: cli("predict", model, data, "--reasons", "3"))
    assert plain == compiled


@pytest.mark.parametrize("is_german", [False, True])
def test_a_fit_writes_the_same_model(cli, monkeypatch, both_ways, is_german):
    monkeypatch.setattr("edcli.training.read._FIRST_ROWS", 100)
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    monkeypatch.setattr("edcli.io.sources.CHUNK_BYTES", 10_000)
    frame = linear_frame(1_100).select(pl.all().round(4))
    if is_german:  # Its 1.000 is a thousand, among numbers that differ only in their last digits.
        near_a_thousand = (999.995 + pl.col("x0") / 1_000).round(4).cast(str).str.replace(".", ",", literal=True)
        frame = frame.with_columns(
            x0=pl.when(pl.int_range(pl.len()) == 1_000).then(pl.lit("1.000")).otherwise(near_a_thousand)
        )
    data = saved(frame.write_csv(separator=";" if is_german else ",", decimal_comma=is_german))

    def fitted():
        cli("fit", data, "--gamma", "0.1", "--cv", "2", "--method", "regression", "-o", "model.json")
        return Path("model.json").read_bytes()

    plain, compiled = both_ways(fitted)
    assert plain == compiled


def test_loading_waits_until_it_would_have_paid(monkeypatch):
    monkeypatch.setattr(jit, "LOADING_SECONDS", 1.0)
    monkeypatch.setattr(jit, "_forgone_seconds", 0.0)
    assert not jit.will_pay(0.9)
    assert [jit.pays(0.4) for _ in range(4)] == [False, False, True, True]


def test_a_job_goes_on_where_numba_cannot_load(cli, tmp_path):
    """As when NumPy has been upgraded past it."""
    Path("numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    arguments = ["predict", str(BOOSTED), str(BOOSTED.with_name("loans.csv"))]
    result = subprocess.run([sys.executable, "-c", AS_IF_LARGE, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, cli(*arguments).out)


def test_with_no_home_and_nowhere_to_keep_compiled_code(cli, tmp_path):
    """A file stands where the cache's folder would, which stops even root."""
    shutil.copytree(ROOT / "edcli", "edcli", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(Path("edcli").glob("**/")):
        (package / "__pycache__").touch()
    arguments = ["predict", str(BOOSTED), str(BOOSTED.with_name("loans.csv")), "--reasons", "2"]
    bare = {"XDG_CACHE_HOME": os.devnull}
    result = subprocess.run([sys.executable, "-c", AS_IF_LARGE, *arguments], env=bare, capture_output=True, text=True)
    expected = cli(*arguments)
    assert (result.returncode, result.stdout, result.stderr) == (0, expected.out, expected.err)
    assert not list(tmp_path.rglob("*.nbi"))


def test_damaged_compiled_code_is_rebuilt_and_then_kept(tmp_path, monkeypatch):
    import numba

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def halved(value):
        return value / 2

    def was_loaded():
        compiled = jit.kernel(jit.number(np.float64))(halved)
        assert compiled(7.0) == 3.5
        return bool(compiled.stats.cache_hits)

    assert [was_loaded(), was_loaded()] == [False, True]
    for pattern in ("*.nbc", "*.nbi", "*.sha256"):
        [file] = tmp_path.rglob(pattern)
        content = bytearray(file.read_bytes())
        content[len(content) // 4] ^= 1
        file.write_bytes(content)
        assert [was_loaded(), was_loaded()] == [False, True]
