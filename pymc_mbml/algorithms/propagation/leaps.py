"""When to trust the acceleration of expectation propagation, which has no bound to judge it by."""

import numpy as np

from pymc_mbml.algorithms.propagation.acceleration import Acceleration
from pymc_mbml.algorithms.propagation.loop import Propagation
from pymc_mbml.arrays import Array

NEARLY_LINEAR = 1.0
"""The change, in sds, below which a sweep is trusted to be close to linear."""
LONGEST_LEAP = 3.0
"""In sds."""
MOST_SETBACKS = 4
MOST_FRUITLESS = 8
"""Leaps without progress, after which plain sweeps and their damping take over."""


class Leaps:
    def __init__(self, loop: Propagation) -> None:
        self.loop, self.acceleration = loop, Acceleration([each.values for each in loop.messages])
        self.chances = MOST_SETBACKS if self.acceleration.usable else 0
        self.leapt, self.least = False, np.inf
        self.record, self.fruitless = np.inf, 0

    def pause(self) -> None:
        self.acceleration.forget()
        self.leapt, self.least = False, np.inf

    def attempt(self, change: Array, position: Array) -> float | None:
        """Leap if that looks safe, and return how far, in sds."""
        length, messages = change @ change, self.loop.messages
        if length < self.record / 2:
            self.record, self.fruitless = length, 0
        self.fruitless += self.leapt
        if self.fruitless > MOST_FRUITLESS:
            self.chances, self.leapt = 0, False
        if not self.chances or abs(change).max() > NEARLY_LINEAR or length > 4 * self.least:
            self.chances -= self.leapt
            self.pause()
            return None
        self.least, self.leapt = min(self.least, length), False
        self.acceleration.note([each.values for each in messages], change, position)
        if (weights := self.acceleration.weights()) is None:
            return None
        leap = self.acceleration.leap(weights, position)
        distance = float(abs(leap).max())
        # A leap back against the sweeps would head for a point that they flee, such as a saddle.
        if not (distance < LONGEST_LEAP and leap @ change > -length):
            return None
        for each, values in zip(messages, self.acceleration.blend(weights), strict=True):
            each.move(values, 1)
        self.loop.settle(moved=True)
        self.leapt = True
        return distance
