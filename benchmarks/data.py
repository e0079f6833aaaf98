"""The benchmarks' data: public sets from a folder, and simulated files kept under build/."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from edcli.datasets import simulated_frames

FOLDER = Path(__file__).parent.parent / "build" / "bench"
GAMMA = 0.32
col = pl.col


@dataclass(frozen=True)
class DataSet:
    name: str
    path: Path
    flags: str
    outcome: str
    prices: tuple  # tp, fp, fn and tn. With a value, the outcome is fn.
    unused: tuple = ()

    @property
    def arguments(self):
        return shlex.split(self.flags)

    def read(self):
        """The features, each row's event, weight and four prices."""
        frame = pl.read_csv(self.path, infer_schema_length=None)
        outcome = frame[self.outcome]
        event = (outcome == "yes" if outcome.dtype == pl.String else outcome > 0).to_numpy()
        weight = frame["weight"].to_numpy() if "weight" in frame.columns else np.ones(len(frame))
        prices = frame.with_columns(**{f"price {n}": price for n, price in enumerate(self.prices)}).select("^price .$")
        return frame.drop(self.outcome, *self.unused), event, weight, prices.to_numpy().T.astype(float)


def costs(event, prices):
    """What each row costs if acted on, and if not."""
    return np.where(event, prices[0], prices[1]), np.where(event, prices[2], prices[3])


def data_sets(folder):
    lending = "--label default --fp-cost lost_margin --fn-cost '0.75 * credit_line'"
    loan = (0, col("lost_margin"), 0.75 * col("credit_line"), 0)
    if folder is None:
        donors, loans = scenario("donors", 20_000), scenario("loans", 110_000)
        gift = (GAMMA, GAMMA, col("amount"), 0)
        return [
            DataSet(
                "simulated donors",
                donors,
                f"--gamma {GAMMA} --ignore last_gift_date",
                "amount",
                gift,
                ("donor_id", "last_gift_date"),
            ),
            DataSet("simulated loans", loans, lending, "default", loan, ("loan_id",)),
        ]
    call = "--label y --tp-cost 1 --fp-cost 1 --fn-cost 'max(0.0061583325 * balance, 1)'"
    offer = "--label target --tp-cost C_TP --fp-cost C_FP --fn-cost C_FN --tn-cost C_TN --ignore id"
    mailing = "--value amount --gamma 0.68 --weight weight --ignore ID"
    public = {
        "donors": (mailing, "amount", (0.68, 0.68, col("amount"), 0), ("ID", "weight")),
        "bank": (call, "y", (1, 1, (0.0061583325 * col("balance")).clip(1), 0)),
        "churn": (offer, "target", tuple(map(col, ("C_TP", "C_FP", "C_FN", "C_TN"))), ("id",)),
        "credit": (lending + " --ignore id", "default", loan, ("id",)),
        "retail_credit": (lending, "default", loan),
    }
    return [DataSet(name, folder / f"{name}.csv.gz", *rest) for name, rest in public.items()]


def one_hot(features):
    """The peers' matrix: median-imputed, standardised and one-hot."""
    columns = []
    for column in features:
        if column.dtype == pl.String:
            columns += list(column.to_dummies().to_numpy().T)
        elif (values := column.cast(float).fill_null(column.median()).to_numpy()).std():
            columns.append((values - values.mean()) / values.std())
    return np.ascontiguousarray(np.column_stack(columns), float)


def cached(name, frames):
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".part"), "wb") as file:
            for index, frame in enumerate(frames):
                frame.write_csv(file, include_header=not index)
        path.with_suffix(".part").rename(path)
    return path


def scenario(name, rows, seed=0, truth=False):
    return cached(f"{name}-{rows}-{seed}-{truth}.csv", simulated_frames(name, rows, seed, GAMMA, truth))


def dense(rows):
    """An ID, 50 Gaussian features, and a value that is linear in them plus as much noise."""

    def frames():
        rng = np.random.default_rng(0)
        slopes = rng.normal(size=50) / 7
        for start in range(0, rows, 100_000):
            points = rng.normal(size=(50, min(100_000, rows - start))).round(4)
            value = (slopes @ points + rng.normal(size=points.shape[1])).round(3)
            yield pl.DataFrame(
                {"id": start + np.arange(len(value))} | {f"x{n}": x for n, x in enumerate(points)} | {"value": value}
            )

    return cached(f"dense-{rows}.csv", frames())


def segmented(rows, count):
    def frames():
        yield pl.read_csv(dense(rows)).with_columns(segment=pl.format("s{}", col("id") % count))

    return cached(f"segmented-{rows}-{count}.csv", frames())


def amounts(rows, as_money):
    """Ten of the features are in the thousands, and written as 1234.50 or as "$1,234.50"."""

    def written(name):
        cents = (100_000 * (col(name) + 7)).round().cast(pl.Int64)
        units, decimals = (cents // 100 % 1_000).cast(str).str.zfill(3), (cents % 100).cast(str).str.zfill(2)
        return pl.format("${},{}.{}" if as_money else "{}{}.{}", cents // 100_000, units, decimals).alias(name)

    def frames():
        yield pl.read_csv(dense(rows)).with_columns(written(f"x{index}") for index in range(10))

    return cached(f"amounts-{rows}-{as_money}.csv", frames())


def wide():
    """The KDD Cup 1998 file's shape: 410 skewed, correlated numbers, 70 categories, and rare gifts."""

    def frames():
        rng, rows = np.random.default_rng(0), 100_000
        hidden = rng.normal(size=(20, rows))
        columns = {}
        for index in range(410):
            values = np.exp(2 + 0.5 * hidden[index % 20] + 0.6 * rng.normal(size=rows)).round()
            columns[f"n{index}"] = pl.Series(
                np.where(rng.random(rows) < 0.2 * (index % 8 == 0), np.nan, values), nan_to_null=True
            ).cast(int)
        odds = -3.2 + 0.5 * hidden[0] - 0.4 * hidden[1] + 0.3 * hidden[2]
        for index, levels in enumerate([16_000, 5_000, 2_000, 900, *[60] * 16, *[6] * 50]):
            level = (levels * rng.random(rows) ** 2).astype(int)
            odds += rng.normal(0, 0.25 * (index % 10 == 0), levels)[level]
            columns[f"c{index}"] = "v" + pl.Series(level).cast(str)
        gift = rng.lognormal(2.5 + 0.2 * hidden[3], 0.5).round()
        yield pl.DataFrame(columns | {"value": gift * (rng.random(rows) < 1 / (1 + np.exp(-odds)))})

    return cached("wide.csv", frames())


def few_rows(columns):
    """400 rows of Gaussian features, of which the first ten make the value."""

    def frames():
        rng = np.random.default_rng(0)
        points = rng.normal(size=(columns, 400)).round(4)
        value = (points[:10].sum(axis=0) / 3 + rng.normal(size=400)).round(3)
        yield pl.DataFrame({f"x{n}": x for n, x in enumerate(points)} | {"value": value})

    return cached(f"few-rows-{columns}.csv", frames())


def parts(rows, files=100):
    """A folder of Parquet files with an ID, ten features of which one is a category, and a value."""
    folder = FOLDER / f"parts-{rows}"
    if not folder.exists():
        (unfinished := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        rng, size = np.random.default_rng(0), rows // files
        slopes, effects = rng.normal(size=9) / 3, rng.normal(size=6) / 3
        for number in range(files):
            points, level = rng.normal(size=(9, size)).round(3), rng.integers(6, size=size)
            value = (slopes @ points + effects[level] + rng.normal(size=size)).round(2)
            features = {f"x{n}": x for n, x in enumerate(points)} | {"kind": pl.Series(list("abcdef")).gather(level)}
            frame = pl.DataFrame({"id": number * size + np.arange(size)} | features | {"value": value})
            frame.write_parquet(unfinished / f"{number:03}.parquet")
        unfinished.rename(folder)
    return folder
