"""When compiled loops are worth loading. They give the same bits as NumPy, so only the time depends on this."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

# About what Numba takes to start, with its compiled code at hand.
LOADING_SECONDS = 0.5

_forgone_seconds = 0.0


def pays(saved_seconds: float) -> bool:
    """Whether to use a compiled loop for work on which it saves about so much.

    Work is done without until the savings that were passed up would have paid for the loading. So a small job never
    waits for it, and a large one loses that time twice at most.
    """
    global _forgone_seconds
    _forgone_seconds += saved_seconds
    return _forgone_seconds >= LOADING_SECONDS and _numba_loads()


def foresee(saved_seconds: float) -> bool:
    """For work that is still to come. If it will pay for the loading, none of it is done without."""
    return saved_seconds >= LOADING_SECONDS and pays(saved_seconds)


@cache
def _numba_loads() -> bool:
    """It refuses a NumPy that is newer than itself, and only a large job would find that out."""
    try:
        import numba  # noqa: F401
    except ImportError:
        return False
    return True


# Compiling a loop with Numba. Only the modules of kernels import this, and only once `compiling.pays`.


F = TypeVar("F", bound=Callable[..., Any])


def reads(dtype: type, dimensions: int = 1) -> Any:
    """An argument that is a contiguous array."""
    import numba

    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def writes(dtype: type, dimensions: int = 1) -> Any:
    return reads(dtype, dimensions).copy(readonly=False)


def number(dtype: type) -> Any:
    import numba

    return numba.from_dtype(np.dtype(dtype))


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compiles at once, for arguments of these types. The result runs without the GIL, and checks no index."""
    import numba

    def compiled(function: F) -> F:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(F, numba.njit(arguments, cache=True, **options)(function))
        except Exception:  # Its cache has no folder, no room, or a damaged file. A fault of ours is raised again.
            return cast(F, numba.njit(arguments, **options)(function))

    return compiled


def inlined(function: F) -> F:
    """A part of a kernel. It has to be in the same file, which is all that the cache watches for changes."""
    import numba

    # It makes no array, and counting references to those that it is given would double its time.
    options: dict[str, Any] = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    return cast(F, numba.njit(**options)(function))
