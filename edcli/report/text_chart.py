"""The profit curve, drawn in characters."""

import numpy as np

from edcli.assess.curves import ProfitCurve
from edcli.words import figure

_HEIGHT = 5
_WIDTH = 50
# From an empty cell to a full one, in eighths.
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = " ...:::##"


def text_chart(curve: ProfitCurve, has_blocks: bool) -> str:
    shares, profits = np.array([(point.share, point.profit) for point in curve.points]).T
    low, high = profits.min(), profits.max()
    profit_by_column = np.interp(np.linspace(0, 1, _WIDTH), shares, profits)
    heights = (profit_by_column - low) / ((high - low) or 1) * _HEIGHT
    labels = {_HEIGHT - 1: figure(high, high - low), 0: figure(low, high - low)}
    margin = max(map(len, labels.values()))
    blocks = _BLOCKS if has_blocks else _ASCII_BLOCKS
    lines = []
    for row in reversed(range(_HEIGHT)):
        eighths = ((heights - row) * 8).round().clip(0, 8).astype(int)
        lines.append(f"{labels.get(row, ''):>{margin}} |" + "".join(blocks[count] for count in eighths))
    axis = ("-" * round(curve.chosen.share * (_WIDTH - 1)) + "^").ljust(_WIDTH, "-")
    legend = f"^ the model acts on {curve.chosen.share:.0%}".center(_WIDTH - len("0%100%"))
    return "\n".join([*lines, f"{'':{margin}} +{axis}", f"{'':{margin}}  0%{legend}100%"])
