"""Frozen dataclasses to plain JSON values and back, by their type hints.

A field's name, and a class's name where a field may hold several, are therefore part of the file format.
Only the classes that the hints allow can ever be built.
"""

import math
import types
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind)}


def _classes(hint: Any) -> list[type]:
    return [option for option in get_args(hint) if isinstance(option, type) and is_dataclass(option)]


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, types.UnionType)


def encode(value: Any, hint: Any = None) -> Any:
    if is_dataclass(value):
        kind: Any = type(value)
        tag = {"type": kind.__name__.lower()} if _is_union(hint) else {}
        return tag | {name: encode(getattr(value, name), own) for name, own in _hints(kind).items()}
    if isinstance(value, tuple):
        return [encode(item, get_args(hint)[0]) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def decode(value: Any, hint: Any) -> Any:
    """Raises ValueError, TypeError or KeyError if the value does not fit."""
    origin, options = get_origin(hint), get_args(hint)
    if _is_union(hint):
        if value is None and type(None) in options:
            return None
        if classes := {kind.__name__.lower(): kind for kind in _classes(hint)}:
            return decode(value, classes[value["type"]])
        return decode(value, options[0])
    if origin is Annotated:
        array = np.array(_checked(value, list))
        if (array.size and array.dtype.kind not in ("i" if options[1] is np.int64 else "if")) or not np.isfinite(
            array
        ).all():
            raise ValueError("an array holds other things than finite numbers")
        return array.astype(options[1])
    if origin is tuple:
        return tuple(decode(item, options[0]) for item in _checked(value, list))
    if origin is Literal:
        return options[options.index(value)]
    if is_dataclass(hint) and isinstance(hint, type):
        return hint(**{name: decode(_checked(value, dict)[name], own) for name, own in _hints(hint).items()})
    if hint is float:
        if not math.isfinite(_checked(value, int, float)):
            raise ValueError("a number is not finite")
        return float(value)
    return _checked(value, hint)


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{type(value).__name__} stands where {kinds[0].__name__} belongs")
    return value
