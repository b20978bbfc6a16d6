"""Loops that Python interprets while that is quicker than loading Numba."""

from collections.abc import Callable
from typing import Any

INTERPRETED_STEPS = 100_000
"""Inner steps of one loop that Python runs in all. They take less time than importing Numba."""


class Loop:
    """A function that is compiled once it has been given enough work to repay that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.interpreted = function
        self.compiled: Callable[..., Any] | None = None
        self.steps = 0.0

    def sized(self, steps: float) -> Callable[..., Any]:
        """The form to call for a job of about this many inner steps."""
        self.steps += steps
        if self.compiled is None and self.steps > INTERPRETED_STEPS:
            from pymc_mbml.solvers.compiled import kernel

            self.compiled = kernel(self.interpreted)
        return self.compiled or self.interpreted
