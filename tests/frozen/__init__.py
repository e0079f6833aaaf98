"""The models of each released format, with the decisions that they must keep. Those files never change."""

from pathlib import Path

FROZEN = Path(__file__).parent
FROZEN_MODELS = sorted(FROZEN.glob("format-*/*.json"))
FORMAT_1 = FROZEN / "format-1"


def model_name(path):
    return f"{path.parent.name}/{path.stem}"


def rows_for(path):
    return path.with_name(path.stem.partition("-")[0] + ".csv")
