import importlib
import io
import json
import math
import os
import random
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

import edcli
from edcli.data.outcomes import Outcomes
from edcli.datasets import simulated_frames
from edcli.evaluation.profit import Ledger
from edcli.features.store import StoreBuilder
from edcli.solver.design import Design, DesignBlock

zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
EDCLI = [sys.executable, "-m", "edcli"]
LOAN_COSTS = ["--label", "default", "--fp-cost", "lost_margin", "--fn-cost", "0.75 * credit_line"]
CAMPAIGN = ["--value", "amount", "--treatment", "contact", "--gamma", "email:0.05", "--gamma", "letter:0.32"]
ORDERS = ["--key", "customer", "--time", "date", "--horizon", "91d", "--value", "0.1 * amount", "--gamma", "0.68"]
QUICK = ["--loss", "logistic", "--lambda", "0.01", "--cv", "0"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @cached_property
    def frame(self):
        return pl.read_csv(io.StringIO(self.out), infer_schema_length=None)

    @property
    def error(self):
        """The error message, which is one line."""
        assert self.err.splitlines()[-1].startswith("Error: ") and "Traceback" not in self.err
        return self.err.splitlines()[-1]

    @property
    def warnings(self):
        return [line for line in self.err.splitlines() if line.startswith("Warning: ")]

    def policy(self, name="model"):
        return next(policy for policy in self.json["policies"] if policy["name"] == name)


def says(text, fragments):
    """Whether one line holds the fragments, which " ... " separates, in order. "line 2" is not found in "line 25"."""
    patterns = [
        r"(?<![\d,.])" * part[0].isdigit() + re.escape(part) + r"(?![,.]?\d)" * part[-1].isdigit()
        for part in fragments.split(" ... ")
    ]
    return bool(re.search(".*".join(patterns), text))


def replacing(flags, *more):
    """Add some flags to a list, in place of any that it has already. Each of those has to have one value."""
    starts = {index for index, word in enumerate(flags) if word in more and word.startswith("--")}
    return [*(word for index, word in enumerate(flags) if starts.isdisjoint([index, index - 1])), *more]


def expected_spend(result):
    """The figure in the closing note of `predict`, which has no JSON."""
    return float(re.search(r"spend ([\d,.]*\d)", result.err)[1].replace(",", ""))


def some_of(cases, one_in):
    """A fixed sample of a large grid of cases, which keeps the suite short. With ALL_CASES=1, all of them."""
    listed = list(cases)
    return listed if os.environ.get("ALL_CASES") else random.Random(0).sample(listed, len(listed) // one_in)


def simulated(scenario, rows, seed=0, truth=False, gamma=0.32):
    return pl.concat(simulated_frames(scenario, rows, seed, gamma, truth))


def saved(content, name="data.csv"):
    if isinstance(content, pl.DataFrame):
        content = content.write_csv()
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def scores(model, frame):
    return edcli.load(model).predict(frame)["decision_score"].to_numpy()


def store_of(features, matrix):
    builder = StoreBuilder(len(features))
    builder.add(matrix)
    return builder.finish(features)


def design_of(points):
    """From a matrix of shape (rows, width), in blocks of about a million cells."""
    rows, width = points.shape
    block_rows = min(max(1024, 2**20 // width), 32_768)
    return Design([DesignBlock.of(part) for part in np.array_split(points, math.ceil(rows / block_rows))], width)


def linear_frame(rows=300, seed=0, features=3):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, features)).round(3)
    value = points @ np.linspace(1, -0.5, features) + rng.normal(size=rows)
    return pl.DataFrame({f"x{index}": points[:, index] for index in range(features)} | {"value": value.round(3)})


def tickets(rows, seed=0, space=" ", words=("refund", "broken", "thanks", "great"), effect=2.0):
    """Simulated notes, in which the first two words make leaving likelier, and the last two less likely."""
    rng = np.random.default_rng(seed)
    letters = list("acdilmosuvw" if space else "山川田中大小上下日月火水")
    filler = ["".join(word) for word in np.random.default_rng(0).choice(letters, (40, 4 if space else 2))]
    has_word, tenure = rng.random((rows, 4)) < 0.25, rng.normal(size=rows).round(2)
    notes = [space.join(rng.permutation([*rng.choice(filler, 6), *np.compress(each, words)])) for each in has_word]
    left = rng.logistic(size=rows) < has_word @ [effect, effect, -effect, -effect] - 0.7 * tenure - 0.5
    return pl.DataFrame({"note": notes, "tenure": tenure, "left": left.astype(int)})


def process(*arguments, **options):
    return subprocess.run([*EDCLI, *map(str, arguments)], capture_output=True, timeout=120, **options)


def regret_table(gain, weight, acts, blocks=1, group=None):
    ledger = Ledger(0)
    for rows in np.array_split(np.arange(len(gain)), blocks):
        outcomes = Outcomes(gain[None, rows], weight[rows], idle_cost=np.zeros(len(rows)), event=gain[None, rows] > 0)
        ledger.add(outcomes, {"model": acts[None, rows]}, None if group is None else group[rows])
    return ledger.table()


def zipped(contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file.getvalue()


def kinds(result):
    return {feature["name"]: feature["kind"] for feature in result["features"]}
