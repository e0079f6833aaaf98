"""Compiling a loop with Numba. Only the modules of kernels import this, and only once `compiling.pays`."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


def reads(dtype: type, dimensions: int = 1) -> Any:
    """An argument that is a contiguous array."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def writes(dtype: type, dimensions: int = 1) -> Any:
    return reads(dtype, dimensions).copy(readonly=False)


def number(dtype: type) -> Any:
    return numba.from_dtype(np.dtype(dtype))


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compiles at once, for arguments of these types. The result runs without the GIL, and checks no index."""

    def compiled(function: F) -> F:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(F, numba.njit(arguments, cache=True, **options)(function))
        except Exception:  # Its cache has no folder, no room, or a damaged file. A fault of ours is raised again.
            return cast(F, numba.njit(arguments, **options)(function))

    return compiled


def inlined(function: F) -> F:
    """A part of a kernel. It has to be in the same file, which is all that the cache watches for changes."""
    # It makes no array, and counting references to those that it is given would double its time.
    options: dict[str, Any] = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    return cast(F, numba.njit(**options)(function))
