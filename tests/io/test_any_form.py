"""One table in every format, dialect, order of rows and split into files gives the same features and model."""

import bz2
import csv
import datetime
import gzip
import io
import itertools
import lzma
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from edcli.io import files, sources
from edcli.models.file import open_model
from edcli.training import read
from tests.support import QUICK, saved, scores, some_of, zipped, zstd

col = pl.col
ROWS = 400
PACKINGS = [
    bytes,
    bytes,
    gzip.compress,
    bz2.compress,
    lzma.compress,
    zstd.compress,
    lambda data: zipped({"t.csv": data}),
]


def table(seed):
    rng = np.random.default_rng(seed)
    rate, income = rng.integers(1, 4_000, ROWS) / 1_000, rng.lognormal(7, 1.5, ROWS).round(2)
    town = rng.choice(["Québec", "St John's, NL", "Ayr", "Köln"], ROWS, p=[0.1, 0.3, 0.5, 0.1])
    return pl.DataFrame(
        {
            "member": rng.permutation(ROWS) + 50_000,
            "town": town,
            "postcode": rng.choice(["01234", "90210", "60606"], ROWS),
            "rate": rate,
            "income": pl.Series(np.where(rng.random(ROWS) < 0.3, np.nan, income), nan_to_null=True),
            "children": rng.integers(4, size=ROWS),
            "since": [
                datetime.date(2024, 1, 1) + datetime.timedelta(int(days)) for days in rng.integers(600, size=ROWS)
            ],
            "owner": rng.random(ROWS) < 0.4,
            "value": (rate - 2 + (town == "Ayr") + rng.normal(size=ROWS)).round(2),
        }
    )


def as_text(frame, rng):
    separator = rng.choice(",,;;\t| ")
    swapped = str.maketrans(",.", ".,") if separator != "," and rng.random() < 0.5 else {}
    money = rng.choice(["{}", "{:,.2f}", "€{:,.2f}"])
    day = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
    spellings = {
        "rate": lambda rate: f"{rate:.3f}".translate(swapped),
        "income": lambda income: money.format(income).translate(swapped),
        "value": lambda value: str(value).translate(swapped),
        "since": lambda date: date.strftime(day),
    }
    file, missing = io.StringIO(), rng.choice(["", "NA", "NULL"])
    file.write(rng.choice(["", "", "Members\n\n"]))
    writer = csv.writer(file, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow(frame.columns)
    for row in frame.iter_rows(named=True):
        writer.writerow(missing if cell is None else spellings.get(name, str)(cell) for name, cell in row.items())
    return file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def as_bytes(frame, rng):
    frame, file = frame.select(rng.sample(frame.columns, frame.width)), io.BytesIO()
    match rng.choice(["text", "text", "text", "parquet", "workbook"]):
        case "parquet":
            frame.with_columns(col("rate").cast(str).cast(rng.choice([pl.Float64, pl.Decimal(9, 3)]))).write_parquet(
                file
            )
        case "workbook":
            frame.write_excel(file)
        case "text":
            file.write(as_text(frame, rng))
    return rng.choice(PACKINGS)(file.getvalue())


def written(frame, rng):
    """The paths that hold it."""
    frame = frame.sort(rng.choice(frame.columns), descending=rng.random() < 0.5, nulls_last=rng.random() < 0.5)
    if rng.random() < 0.3:
        for (children,), part in frame.group_by("children", maintain_order=True):
            Path(f"folder/children={children}").mkdir(parents=True)
            saved(as_bytes(part.drop("children"), rng), f"folder/children={children}/part")
        return ["folder"]
    ends = [0, *sorted(rng.sample([100, 200, 300], rng.randint(0, 2))), ROWS]
    return [saved(as_bytes(frame[start:end], rng), f"part{start}") for start, end in itertools.pairwise(ends)]


def features_of(path):
    return [
        (each.name, each.kind, [level.lower() for level in each.levels]) for each in open_model(path).model.features
    ]


@pytest.mark.parametrize("seed", some_of(range(60), one_in=10))
def test_any_form_gives_the_same_model(cli, monkeypatch, seed):
    frame = table(seed)
    cli("fit", saved(frame), "--value", "value", *QUICK, "-o", "clean.json")
    # As in a long file, the first rows are a small part of the whole.
    monkeypatch.setattr(read, "_FIRST_ROWS", 20)
    monkeypatch.setattr("edcli.io.scan.EVIDENCE_ROWS", 5)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 1_500)
    monkeypatch.setattr(files, "SNIFFED_LINES", 25)
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    cli("fit", *written(frame, random.Random(seed)), "--value", "value", *QUICK, "-o", "other.json")
    assert features_of("other.json") == features_of("clean.json") and len(features_of("clean.json")) == 7
    assert scores("other.json", frame) == pytest.approx(scores("clean.json", frame), abs=1e-3)
