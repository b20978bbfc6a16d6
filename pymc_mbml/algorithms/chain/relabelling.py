"""Metropolis exchanges of the labels of components, with the blocks integrated out.

Priors that tell components apart still leave a lesser mode for each way to mislabel them, and Gibbs
never leaves one.
"""

from itertools import combinations

import numpy as np

from pymc_mbml.algorithms.chain.gibbs import ContinuousDraw
from pymc_mbml.algorithms.chain.walkers import Move, Walkers, accepts
from pymc_mbml.algorithms.collapse import Collapse
from pymc_mbml.arrays import Array

MOST_LABELS = 10
TRIES, HOPELESS = 12, -10.0
"""The move is taken up if one of this many proposals has a log ratio above that."""


class Relabel(Move):
    """Permutes the labels of all elements that have `count` states. `draws` draw the blocks."""

    description, passes = "Metropolis, with blocks integrated out", 2

    def __init__(self, collapse: Collapse, draws: list[ContinuousDraw], count: int) -> None:
        self.collapse, self.draws, self.count = collapse, draws, count
        self.elements = np.flatnonzero(collapse.structure.graph.sizes == count)

    def _relabelled(self, walkers: Walkers, labels: Array) -> tuple[Walkers, Array]:
        """Copies under new labels (old label, batch), and their gains in log density."""
        copies = walkers.members(np.arange(walkers.state.batch))
        states = copies.state.states
        states[self.elements] = np.take_along_axis(labels, states[self.elements], axis=0)
        new, old = (self.collapse(w.features, w.weights).log_density for w in (copies, walkers))
        return copies, new - old

    def _proposed(self, batch: int, rng: np.random.Generator) -> Array:
        """An exchange of two labels, or any permutation. Each is as likely as its inverse."""
        same = np.repeat(np.arange(self.count)[:, None], batch, axis=1)
        shuffled = rng.permuted(same, axis=0)
        return np.where(rng.random(batch) < 0.5, shuffled, _exchanged(same, *shuffled[:2]))

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        labels = self._proposed(walkers.state.batch, rng)
        copies, gain = self._relabelled(walkers, labels)
        if (accepted := accepts(gain, rng) & _moves(labels)).any():
            copies.tuning = True  # a refused copy's block may be improper
            for move in self.draws:
                move.draw(copies, rng, 0)
            walkers.state.replace(accepted, copies.state)
            walkers.restart(walkers.state)

    def is_useful(self, walkers: Walkers, rng: np.random.Generator) -> bool:
        """Not if two labels are interchangeable: to mix those would blur the components."""
        first, second = np.array(list(combinations(range(self.count), 2))).T
        labels = _exchanged(np.arange(self.count)[:, None], first, second)
        for each in labels.T:
            copies, gain = self._relabelled(walkers, each[:, None])
            differs = (copies.state.states != walkers.state.states).any(axis=0)
            if (differs & (abs(gain) < 1e-6)).any():
                return False
        for _ in range(TRIES):
            labels = self._proposed(walkers.state.batch, rng)
            if (_moves(labels) & (self._relabelled(walkers, labels)[1] > HOPELESS)).any():
                return True
        return False


def _exchanged(labels: Array, first: Array, second: Array) -> Array:
    return np.where(labels == first, second, np.where(labels == second, first, labels))


def _moves(labels: Array) -> Array:
    return (labels != np.arange(len(labels))[:, None]).any(axis=0)
