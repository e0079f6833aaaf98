"""Rows whose numbers sit on a model's thresholds, or as near them as doubles can. It reads only the model's file."""

import json
from pathlib import Path

import numpy as np
import polars as pl


def _thresholds(part):
    """Pairs of a feature's index and a value, from the trees, cards and ranks in any part of the file."""
    if isinstance(part, list):
        for item in part:
            yield from _thresholds(item)
    elif isinstance(part, dict):
        if "threshold" in part:
            yield from ((index, value) for index, value in zip(part["feature"], part["threshold"], strict=True))
        elif "cuts" in part:
            yield from ((part["feature"], cut - part["offset"]) for cut in part["cuts"])
        elif "knots" in part:
            yield from (
                (index, knot) for index, row in zip(part["numbers"], part["knots"], strict=False) for knot in row
            )
        else:
            yield from _thresholds(list(part.values()))


def thresholds_of(model_path):
    """Pairs of a feature that is a number, and a value in its matrix."""
    model = json.loads(Path(model_path).read_text())
    pairs = ((model["features"][index], value) for index, value in sorted(set(_thresholds(model["actions"]))))
    return [(feature, value) for feature, value in pairs if feature["kind"] == "number" and abs(value) < 1e29]


def on_thresholds(model_path, frame, most=60):
    """For each of some thresholds, a row of the frame with that number moved onto it and around it."""
    found = thresholds_of(model_path)
    frame = frame.cast({feature["name"]: pl.Float64 for feature, _ in found})
    rng, moved = np.random.default_rng(0), [frame.clear()]
    for index in rng.permutation(len(found))[:most]:
        feature, threshold = found[index]
        nearest = np.float32(threshold)
        singles = np.array([np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)], np.float64)
        ties = (singles[1:] + singles[:-1]) / 2  # Where rounding to float32 changes sides.
        values = np.concatenate([[threshold], singles, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
        row = frame[[int(rng.integers(len(frame)))] * len(values)]
        moved.append(row.with_columns(pl.Series(feature["name"], values + feature["offset"])))
    return pl.concat([frame, *moved])
