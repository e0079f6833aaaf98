"""Compiled loops: when Numba is worth loading, and how a kernel is declared.

Kernels give the same bits as NumPy, so only the time depends on whether they are used. A module of kernels compiles
them as it is imported, so import it only once `pays` says so.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# About what Numba takes to start, with its compiled code at hand.
LOADING_SECONDS = 0.5

_forgone_seconds = 0.0


def pays(saved_seconds: float) -> bool:
    """Tell whether to use a compiled loop, for work on which it would save about `saved_seconds`.

    The answer is no until the savings that were passed up would have paid for loading Numba. So a small job never
    waits for Numba, and a large one loses that time twice at most.
    """
    global _forgone_seconds
    _forgone_seconds += saved_seconds
    return _forgone_seconds >= LOADING_SECONDS and _numba_loads()


def will_pay(saved_seconds: float) -> bool:
    """Tell whether work that is still to come will pay for loading Numba. If so, `pays` says yes from here on."""
    return saved_seconds >= LOADING_SECONDS and pays(saved_seconds)


@cache
def _numba_loads() -> bool:
    """Try to import Numba. It refuses a NumPy that is newer than itself, and only a large job would find that out."""
    try:
        import numba  # noqa: F401
    except ImportError:
        return False
    return True


def reads(dtype: type, dimensions: int = 1) -> Any:
    """Return the type of a contiguous array that a kernel only reads."""
    import numba

    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def writes(dtype: type, dimensions: int = 1) -> Any:
    """Return the type of a contiguous array that a kernel may write to."""
    return reads(dtype, dimensions).copy(readonly=False)


def number(dtype: type) -> Any:
    """Return the type of a kernel's scalar argument."""
    import numba

    return numba.from_dtype(np.dtype(dtype))


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compile a function at once, for arguments of these types. It runs without the GIL, and checks no index."""
    import numba

    def compiled(function: F) -> F:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(F, _compiled_with_cache(numba.njit(cache=True, **options)(function), arguments))
        except Exception:  # Its cache has no folder, or no room. A fault of ours is raised again.
            return cast(F, numba.njit(arguments, **options)(function))

    return compiled


def _compiled_with_cache(dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
    """Compile a function, or load it from files that match their checksum. Numba itself would run damaged code."""
    folder = Path(dispatcher.stats.cache_path)
    name = dispatcher.__name__
    checksum_file = folder / f"{name}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ci]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(map(Path.read_bytes, files()))).digest()

    if not checksum_file.exists() or checksum_file.read_bytes() != checksum():
        for file in files():
            file.unlink(missing_ok=True)
    dispatcher.compile(arguments)
    dispatcher.disable_compile()
    if dispatcher.stats.cache_misses:
        checksum_file.write_bytes(checksum())
    return dispatcher


def inlined(function: F) -> F:
    """Compile a part of a kernel. Keep it in the kernel's file, which is all that Numba's cache watches for changes."""
    import numba

    # It makes no array, and counting references to those that it is given would double its time.
    options: dict[str, Any] = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    return cast(F, numba.njit(**options)(function))
