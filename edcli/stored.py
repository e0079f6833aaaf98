"""The base of every class that is saved in a model file, and the types of its fields.

A stored class is the working class too. The names of its fields are the keys of the file, unless `field(name=...)` says
otherwise. So to rename a field, give its old name there: a released key never changes.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Self, TypeAlias, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs

from edcli.arrays import Array

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(gt=0, le=1)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(min_length=1)]

# Arrays are stored as lists, and a mask as 0s and 1s.
Floats: TypeAlias = np.ndarray[tuple[int], np.dtype[np.float64]]
FloatTable: TypeAlias = np.ndarray[tuple[int, int], np.dtype[np.float64]]
Counts: TypeAlias = np.ndarray[tuple[int], np.dtype[np.int64]]
Mask: TypeAlias = np.ndarray[tuple[int], np.dtype[np.bool_]]
_LIST_TYPES: dict[Any, Any] = {
    Floats: list[float],
    FloatTable: list[list[float]],
    Counts: list[Count],
    Mask: list[Annotated[int, Meta(ge=0, le=1)]],
}


class Stored(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """A part of a model file. A key that this release does not know might change the decisions, so it is refused."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return structs.replace(self, **changes)


def to_json(part: Stored) -> Any:
    """Turn a stored object into plain dicts, lists and numbers."""
    return msgspec.to_builtins(part, enc_hook=_to_list)


def from_json(document: Any, kind: type[Any]) -> Any:
    """Build a stored object from plain JSON values. A wrong key or type raises `msgspec.ValidationError`."""
    part = msgspec.convert(document, kind, dec_hook=_to_array)
    _check_has_every_key(part, document)
    return part


def _check_has_every_key(part: object, document: Any) -> None:
    """Refuse a document that lacks a key. A field's default is for new objects, and must not hide damage to a file."""
    if isinstance(part, Stored):
        for key, value in zip(part.__struct_encode_fields__, structs.astuple(part), strict=True):
            if key in document:
                _check_has_every_key(value, document[key])
            else:
                require(part.__struct_config__.omit_defaults, f"the key `{key}` is missing")
    elif isinstance(part, tuple) and part and isinstance(part[0], Stored):
        for item, item_document in zip(part, document, strict=True):
            _check_has_every_key(item, item_document)


def _to_list(values: Array | np.generic) -> Any:
    return (values.astype(int) if values.dtype == bool else values).tolist()


def _to_array(array_type: Any, values: Any) -> Array:
    try:
        checked: Sequence[Any] = msgspec.convert(values, _LIST_TYPES[array_type])
    except msgspec.ValidationError as error:  # Given a plain ValueError, msgspec adds the array's path in the file.
        raise ValueError(str(error).partition(" - at ")[0]) from None
    if array_type == FloatTable and len(set(map(len, checked))) > 1:
        raise ValueError("the rows of an array differ in length")
    [dtype] = get_args(get_args(array_type)[1])
    return np.array(checked, dtype)


def require(is_true: object, cause: str) -> None:
    """Refuse a model whose parts disagree, so that a bad file fails on loading and not in mid-run."""
    if not is_true:
        raise ValueError(cause)


def is_sorted(values: Array) -> bool:
    """Tell whether the values never fall along the last axis."""
    return bool((values[..., 1:] >= values[..., :-1]).all())


def are_indices(values: Array, count: int) -> bool:
    """Tell whether all the values are whole numbers from 0 to count − 1."""
    return bool(((values >= 0) & (values < count) & (values == np.floor(values))).all())
