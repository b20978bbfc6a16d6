"""A batch of Markov chains, and what a move does to it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.factors.part import Weights
from pymc_mbml.graph import State


class Walkers:
    """Moves write to `notes` while it is set. A move that runs alone may keep results in `memo`."""

    def __init__(self, structure: Structure, state: State) -> None:
        self.structure, self.state = structure, state
        self.tuning = False
        self.notes: Notes | None = None
        self.memo: Any = None
        self._weights: Weights | None = None

    @property
    def features(self) -> Array:
        return self.state.features

    @property
    def weights(self) -> Weights:
        if self._weights is None:
            self._weights = self.structure.weights_at(self.state.states)
        return self._weights

    def set_states(self, states: Array) -> None:
        self.state.states, self._weights = states, None

    def restart(self, state: State) -> None:
        self.state, self.memo, self._weights = state, None, None

    def members(self, index: Array) -> "Walkers":
        return Walkers(self.structure, self.state.members(index))


class Move(ABC):
    """An update that leaves the posterior unchanged. It adapts only while the walkers tune."""

    description: str
    alone = False  # whether nothing else changes what this move's density depends on
    is_learning = False  # whether more tuning would still make it better
    passes: float = 1
    """Roughly how often it goes over the model."""

    @abstractmethod
    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None: ...

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:  # noqa: B027
        """Learn from the sweeps since the last call. The first call comes before any sweep."""


class StepSize:
    """Each walker adapts its own while tuning, so that one far from the rest can find its way."""

    def __init__(self, start: float, target: float, largest: float = np.inf) -> None:
        self.shared: Array = start
        self.target, self.largest = target, largest
        self._own: Array = None
        self._history: list[Array] = []
        self._updates, self.is_tuned = 0, False

    def __call__(self, walkers: Walkers) -> Array:
        return self._own if walkers.tuning and self._own is not None else self.shared

    def adapt(self, walkers: Walkers, log_ratio: Array) -> None:
        if walkers.tuning:
            self._updates += 1
            gain = 2 / np.sqrt(1 + self._updates / 8)
            chance = np.exp(np.fmin(np.nan_to_num(log_ratio, nan=-np.inf), 0))
            self._own = np.minimum(
                self(walkers) * np.exp(gain * (chance - self.target)), self.largest
            )
            self._history.append(np.log(self._own))

    def settle(self) -> None:
        if self._history:
            self.is_tuned = True
            recent = np.mean(self._history[len(self._history) // 2 :], axis=0)
            self.shared = np.exp(np.median(recent, axis=-1, keepdims=recent.ndim > 1))
        self._own, self._history = None, []


def now_and_then_shorter(count: int, rng: np.random.Generator) -> Array:
    """Factors for steps. A walker in a tight corner would refuse every step of the shared size."""
    return np.where(rng.random(count) < 0.05, 10 ** -rng.uniform(0, 2, count), 1)


def accepts(log_ratio: Array, rng: np.random.Generator) -> Array:
    return log_ratio > -rng.standard_exponential(log_ratio.shape)
