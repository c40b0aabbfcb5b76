"""Compiles a function with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit`, with its cache on disk wherever Numba finds a folder that it may write."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, and no writable home
            return numba.njit(**options)(function)

    return decorate
