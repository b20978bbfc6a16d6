"""Joint draws: independent where the posterior is exact, and otherwise from the Markov chain."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.chain import FIRST_WINDOW, GROWTH, TRIAL_WINDOWS, Chain, batch_size
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.kernel import Kernel
from pymc_mbml.algorithms.chain.starts import prior_starts
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.choice import exact_solver, guess_at
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.graph import State

PIECE = 2_000_000
"""Numbers that are handed over at a time."""
SHORTEST_STRETCH = 24
MOST_COPIES, IN_CACHE = 4, 1e6

Piece = tuple[Array, Array, State]


def draw_chains(
    structure: Structure,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    starts: list[dict[str, Any]] | None = None,
    tune: int = 0,
) -> Iterator[Piece]:
    """Pieces of (chain, draw, state) that fill every draw of every chain once."""
    structure.require_possible_constants()
    size = max(1, int(PIECE / structure.cost))
    if solver := exact_solver(structure):
        answer = solver()
        for start in range(0, chains * draws, size):
            places = np.arange(start, min(start + size, chains * draws))
            yield places % chains, places // chains, answer.draw(places.size, rng)
    elif draws:
        yield from _markov_chains(structure, chains, draws, rng, starts, tune, size)


def _markov_chains(
    structure: Structure,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    starts: Any,
    tune: int,
    size: int,
) -> Iterator[Piece]:
    """Each chain is the stretches of several walkers, end to end. They share its `tune` too."""
    most = max(draws // SHORTEST_STRETCH, 1)
    warmed = int(np.clip(batch_size(structure) // chains, 1, most))
    batch = max(chains * warmed, batch_size(structure) // 8, min(batch_size(structure), 4))
    chain = Chain(structure, batch, rng, guess_at(structure, rng, 0.1), starts, tune // warmed)
    if chains * draws > batch * sum(TRIAL_WINDOWS):
        chain.try_gibbs_alone(rng)
    # Copies of a warm walker spread NumPy's overhead further, and need no warming of their own.
    room = min(IN_CACHE / (structure.cost * chains * warmed), most / warmed, MOST_COPIES)
    each = max(int(warmed * room), warmed) if chain.mixed else warmed
    owner, stretch = np.divmod(np.arange(chains * each), each)
    # Walkers that disagree must not share a chain, or R-hat would not show it.
    walkers = walkers_of(chain, chains, owner, stretch * warmed // each * chain.mixed)
    if each > warmed:
        chain.draws(walkers, 2, rng)  # lets the copies part
    length, sweeps = -(-draws // each), max(8, size // owner.size)
    for start in range(0, length, sweeps):
        count = min(sweeps, length - start)
        place = (stretch * length + start + np.arange(count)[:, None]).ravel()
        wanted = np.flatnonzero(place < draws)
        states = chain.draws(walkers, count, rng).members(wanted)
        yield np.tile(owner, count)[wanted], place[wanted], states


def walkers_of(chain: Chain, chains: int, owner: Array, number: Array) -> Walkers:
    """Copies of walkers, each numbered among those that began at its owner's initial values."""
    groups = np.array_split(np.arange(chain.walkers.state.batch), chains)
    return chain.walkers.members(np.array([group[0] for group in groups])[owner] + number)


class Conditional:
    """Moves the variables of one chain, given others that change between calls."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.kernel = structure, Kernel(structure)
        self._left, self._window, self._tuning = 0, FIRST_WINDOW, True

    def disperse(self, state: State, rng: np.random.Generator) -> None:
        start, own = (
            prior_starts(self.structure, state.batch, rng),
            Coordinates(self.structure.moving).features,
        )
        state.features[own], state.states[:] = start.features[own], start.states

    def update(self, state: State, rng: np.random.Generator, tuning: bool) -> None:
        walkers = Walkers(self.structure, state)
        if self._tuning and (self._left == 0 or not tuning):
            self.kernel.refit(walkers, rng)
            self._left = self._window = int(self._window * GROWTH)
        self._left -= 1
        walkers.tuning = self._tuning = tuning
        self.kernel.sweep(walkers, rng)
