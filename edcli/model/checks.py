"""What the checks of a model are made of. One that fails raises ValueError with the cause."""

import numpy as np

from edcli.numerics.arrays import Array


def require(is_true: object, otherwise: str) -> None:
    if not is_true:
        raise ValueError(otherwise)


def is_sorted(values: Array) -> bool:
    return bool((values[..., 1:] >= values[..., :-1]).all())


def are_places(values: Array, count: int) -> bool:
    """Whether all are whole numbers from 0 to count − 1."""
    return bool(((values >= 0) & (values < count) & (values == np.floor(values))).all())
