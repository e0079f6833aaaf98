"""A simulated table whose names, levels and numbers are as hard on SQL as can be, with a model of each kind for it."""

from datetime import date, timedelta

import numpy as np
import polars as pl

ODD_NAME = """it's a "name"; `x` -- \\"""
ODD_ACTION = 'call "now"'
_LEVELS = [
    "O'Neil",
    'a "b", c',
    "back\\slash'",
    "${x}",
    "Zürich Süd",
    "ΣΟΦΟΣ",
    "Straße",
    "7",
    "-12",
    "1.5",
    "end.",
    "%_",
]
_LEVELS += ["ﾅｺﾞﾔ", "Vi\u00ea\u0323t", "a\x0bb"]  # Unicode's normal form changes these.
_RESPELLINGS = [
    *("o'neil", ' A  "B",\tc\xa0', "ZÜRICH SÜD", "zu\u0308rich süd", "σοφος", "STRASSE", "+007,0", "-012.0", "1,5"),
    *("END", "N/A", " ", "...", "7.5", "+-7", "unseen", "'); DROP TABLE data; --"),
]
_LOAN = ["--label", "bad", "--fn-cost", "0.8 * line", "--ignore", "gift,arm"]
COSTS = {
    "label": [*_LOAN, "--fp-cost", "max(line, 900)"],
    "settled": [*_LOAN, "--fp-cost", "900", "--tp-cost", "900"],
    "actions": [
        *_LOAN,
        "--fp-cost",
        "refuse:line / 4",
        "--fp-cost",
        f"{ODD_ACTION}:250",
        "--tp-cost",
        f"{ODD_ACTION}:0.4 * line",
    ],
    "value": ["--value", "gift", "--gamma", "4 + 2 * (member == 'yes')", "--ignore", "bad,arm"],
    "experiment": ["--value", "gift", "--gamma", "0.3", "--treatment", "arm", "--ignore", "bad"],
}
_LINEAR = ["--learner", "linear", "--cv", "0"]
CONFIGURATIONS = {
    "two-stage": ("value", [*_LINEAR, "--method", "two-stage"]),
    "regression": ("label", [*_LINEAR, "--method", "regression", "--transform", "standard"]),
    "known stakes": ("settled", [*_LINEAR, "--loss", "logistic"]),
    "estimated stakes": ("value", [*_LINEAR, "--loss", "hinge", "--transform", "none", "--ignore", "serial"]),
    "boosted": ("label", ["--learner", "boost", "--loss", "hinge", "--cv", "2"]),
    "average": ("label", ["--cv", "0"]),
    "scorecard": ("value", ["--learner", "scorecard", "--cv", "0"]),
    "several actions": ("actions", [*_LINEAR, "--method", "two-stage"]),
    "experiment": ("experiment", [*_LINEAR, "--method", "two-stage"]),
}


def awkward_rows(rows, seed=0):
    rng = np.random.default_rng(seed)
    level, day, arm = (
        rng.integers(len(_LEVELS), size=rows),
        rng.integers(0, 400, rows),
        rng.integers(0, 3, rows),
    )
    number, small, member = rng.normal(size=rows), rng.lognormal(-9, 2, rows), rng.random(rows) < 0.4
    is_missing, serial = rng.random(rows) < 0.1, rng.normal(size=rows).round(2)
    risk = (
        np.where(is_missing, 1, number) + 1.5 * (level % 3 - 1) + day / 150 + member + 0.3 * np.log(small) + serial / 2
    )
    is_bad = rng.logistic(size=rows) < risk
    return pl.DataFrame(
        {
            "number": pl.Series(np.where(is_missing, np.nan, number), nan_to_null=True),
            "small": small,
            "serial": 1e8 + serial,
            ODD_NAME: [None if rng.random() < 0.05 else _LEVELS[each] for each in level],
            "member": np.where(member, "yes", "no"),
            "day": [date(2025, 1, 1) + timedelta(each) for each in day.tolist()],
            "line": rng.integers(5, 80, rows) * 100,
            "arm": np.array(["none", "letter", "call"])[arm],
            "bad": is_bad.astype(int),
            "gift": is_bad * (10 + 6 * member + 4 * (arm == 1) * np.sign(number) + 3 * rng.random(rows)).round(2),
        }
    )


def respelled(frame):
    """As another system might hold the rows: with other spellings, NaN, nulls and extreme numbers."""

    def starting_with(name, cells):
        return pl.Series(name, [*cells, *frame[name][len(cells) :]], frame[name].dtype)

    return frame.with_columns(
        starting_with(ODD_NAME, _RESPELLINGS),
        starting_with("number", [float("nan"), 1e29, -1e29, 1e-60, -0.0]),
        starting_with("small", [None, 1e-44, 0.0, 1e29]),
        starting_with("day", [date(1, 1, 1), None, date(9999, 12, 31)]),
        member=pl.col("member").replace({"yes": "TRUE", "no": "FALSE"}),
    )
