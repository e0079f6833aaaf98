"""A quicker way for a process that runs thousands of commands to hold BLAS to one thread."""

import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _loaded_libraries(module_count):
    return ThreadpoolController()


def threadpool_limits(limits=None, user_api=None):
    """As threadpoolctl's own, but it searches the process for libraries again only after an import."""
    return _loaded_libraries(len(sys.modules)).limit(limits=limits, user_api=user_api)
