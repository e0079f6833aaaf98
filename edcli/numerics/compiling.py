"""When compiled loops are worth loading. They give the same bits as NumPy, so only the time depends on this."""

from functools import cache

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
