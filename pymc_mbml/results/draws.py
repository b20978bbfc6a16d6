"""Seeded draws of the user's variables, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod

import numpy as np

from pymc_mbml.answer import Answer
from pymc_mbml.arrays import Array
from pymc_mbml.graph import State
from pymc_mbml.limits import DRAW_BYTES
from pymc_mbml.lowering.lowered import Lowered

CHUNK = 4_000_000
"""Numbers in one chunk of states or values."""

KEPT_STATES = 30_000_000
"""Numbers in the states that are kept, so that several names can share them."""

WORK = 50_000_000
"""Numbers drawn for one marginal, past which it gets fewer draws than the answer allows."""

FEWEST_DRAWS = 2_500
"""Enough to put a mean within 0.1 sd at five standard errors."""


class Draws:
    """Each chunk has a seed of its own, so no result depends on what was asked before."""

    def __init__(self, lowered: Lowered, answer: Answer, seed: int) -> None:
        self.lowered, self.answer, self.seed = lowered, answer, seed
        self._kept: dict[int, State] = {}

    @cached_property
    def _state_size(self) -> int:
        return max(1, self.lowered.graph.space.size + self.lowered.graph.sizes.size)

    @cached_property
    def _widest_factor(self) -> int:
        """A guess at the largest array on the way to a Deterministic."""
        return max((factor.kind.size for factor in self.lowered.graph.factors), default=1)

    def count(self, size: int) -> int:
        """How many draws the marginal of a variable of this size rests on."""
        affordable = WORK // max(size, self._state_size)
        return min(self.answer.draw_budget, max(affordable, FEWEST_DRAWS))

    @property
    def shape_count(self) -> int:
        """How many draws give the shape of a marginal whose moments are known."""
        budget = self.answer.draw_budget
        return budget if budget > 2 * FEWEST_DRAWS else budget // 4

    def chunks(self, name: str, size: int, count: int) -> Iterator[Array]:
        """The first `count` draws of one name, as arrays (draws, ...)."""
        total, step = self.count(1), max(1, min(CHUNK // self._state_size, self.shape_count))
        for number, start in enumerate(range(0, count, step)):
            state = self._kept.get(number)
            if state is None:
                rng = np.random.default_rng([self.seed, 1, number])
                state = self.answer.draw(min(step, total - start), rng)
                if (start + state.batch) * self._state_size <= KEPT_STATES:
                    self._kept[number] = state
            rng = np.random.default_rng([self.seed, 2, number])
            for values in self._values(state, min(step, count - start), [name], size, rng):
                yield values[name]

    def joint(self, names: list[str], count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Fresh joint draws, each (count, ...) and of the model's dtype."""
        kinds = {name: (self.lowered.shape(name), self.lowered.dtype(name)) for name in names}
        with room_for(count * sum(prod(shape) * dtype.itemsize for shape, dtype in kinds.values())):
            drawn = {
                name: np.empty((count, *shape), dtype) for name, (shape, dtype) in kinds.items()
            }
        size = sum(prod(shape) for shape, _ in kinds.values())
        done, step = 0, max(1, CHUNK // self._state_size)
        while done < count and names:
            state = self.answer.draw(min(step, count - done), rng)
            for values in self._values(state, state.batch, names, size, rng):
                for name, value in values.items():
                    drawn[name][done : done + len(value)] = value
                done += len(value)
        return drawn

    def _values(
        self, state: State, count: int, names: list[str], size: int, rng: np.random.Generator
    ) -> Iterator[dict[str, Array]]:
        step = max(1, CHUNK // max(size, self._widest_factor, 1))
        for start in range(0, count, step):
            members = slice(start, min(start + step, count))
            part = State(state.features[:, members], state.states[:, members])
            yield self.lowered.values(part, names, rng)


@contextmanager
def room_for(needed: int) -> Iterator[None]:
    """Refuse draws past the limit, or past the memory that the process may take."""
    advice = "Ask for fewer, or for fewer variables with var_names."
    size = f"These draws would take {needed / 2**30:,.1f} GiB"
    if needed > DRAW_BYTES:
        raise ValueError(f"{size}. {advice}")
    try:
        yield
    except MemoryError:
        raise ValueError(f"{size}, and that much memory is not free. {advice}") from None
