"""Compiled loops. Import this lazily: Numba is slow to load, and small models do not need it."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


class _Announcer(event.Listener):
    """Explains the pause when a kernel first compiles. Loading from the cache is not an event."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        self.announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"] in self.kernels:
            self.announced = True
            logging.getLogger("pymc_mbml").warning(
                "pymc_mbml is compiling its inner loops for first use. This takes a few seconds."
            )

    def on_end(self, compilation: Any) -> None:
        """Numba requires this method."""


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call, and keep the result on disk where that is possible.

    Division by zero gives inf or NaN, as in NumPy.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        compiled = numba.njit(function, **options)
    _announcer.kernels.add(compiled)
    return compiled
