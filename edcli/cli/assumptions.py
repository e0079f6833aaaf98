"""The options that state the paper's conditions, for `bound` and `evaluate --truth`."""

from typing import Annotated, NamedTuple

from edcli.cli.options import option

_Pair = tuple[float, float] | None


class AssumptionOptions(NamedTuple):
    """Each has the name of a field of Assumptions."""

    mean_stake: Annotated[float | None, option("W", "The mean of |gain|.")] = None
    variance: Annotated[float | None, option("V", "(B) For every x, the value's variance is at most V.")] = None
    tail: Annotated[_Pair, option("BETA C", "(B) For every x, P(|value - mean| >= t) <= C / t^BETA.")] = None
    sigma: Annotated[float | None, option("S", "(C) The noise is Gaussian, with a deviation of at most S.")] = None
    range: Annotated[_Pair, option("LO HI", "(C) Every value lies from LO to HI.")] = None
    subgaussian: Annotated[_Pair, option("C RATE", "(C) For every x, P(|value - mean| >= t) <= C exp(-RATE t^2).")] = (
        None
    )
    noise: Annotated[_Pair, option("ALPHA C_D", "(D) Any rule errs on a share of at most C_D regret^ALPHA.")] = None
    noise_mass: Annotated[_Pair, option("ALPHA B", "(D) P(|true gain| <= t) <= B t^(ALPHA / (1 - ALPHA)).")] = None
    margin: Annotated[float | None, option("T0", "(D) No true gain lies within T0 of 0.")] = None
