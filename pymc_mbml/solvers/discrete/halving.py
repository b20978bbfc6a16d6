"""A batch of Markov chains, solved by summing out every other element until one is left.

Each round works on all the links and all the members at once, so a chain of n elements takes
log n rounds of NumPy calls, and no compiled code.
"""

from functools import cached_property

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.drawing import draw_from_columns

CHUNK = 2**18
"""States that are drawn at once."""


class Halved:
    """Takes the logs of `moves` (from, to, batch or 1) and of weights (states, elements, batch),
    with the largest of the latter for each element. It overwrites `logs`.

    Link t, of shape (from, to), ends at element t and includes its weights. The moves must be so
    far from zero that a state whose weight underflows cannot come to matter.
    """

    def __init__(self, moves: Array, logs: Array, top: Array) -> None:
        logs -= top
        weights, likeliest = np.exp(np.fmax(logs, -746.0, out=logs), out=logs), moves.max((0, 1))
        links = np.exp(moves - likeliest)[:, :, None] * weights
        links[:, :, 0] = weights[:, 0]  # no move leads to the first element
        self.levels, self.log_normaliser = [links], top.sum(axis=0) + (len(top) - 1) * likeliest
        while (count := links.shape[2]) > 1:
            left, right = _pairs(links)
            links = np.empty_like(links[:, :, ::2])
            links[:, :, -1] = self.levels[-1][:, :, -1]  # an odd link waits for a later round
            np.einsum("ijnb,jknb->iknb", left, right, out=links[:, :, : count // 2])
            total = links[0].sum(axis=0)
            links *= 1 / total
            self.log_normaliser += np.log(total).sum(axis=0)
            self.levels.append(links)
        self.log_normaliser += np.log(links[0, :, 0].sum(axis=0))

    @cached_property
    def _messages(self) -> tuple[Array, Array]:
        """Into the start of each link from before it, and into its end from after it."""
        before = after = np.ones_like(self.levels[-1][0])
        for links in self.levels[-2::-1]:
            left, right = _pairs(links)
            pairs, count = left.shape[2], links.shape[2]
            onward = np.einsum("inb,ijnb->jnb", before[:, :pairs], left)
            backward = np.einsum("jknb,knb->jnb", right, after[:, :pairs])
            before, after = (each.repeat(2, axis=1)[:, :count] for each in (before, after))
            before[:, 1::2] = onward / onward.sum(axis=0)
            after[:, : 2 * pairs : 2] = backward / backward.sum(axis=0)
        return before, after

    @cached_property
    def chances(self) -> Array:
        """As (states, elements, batch)."""
        before, after = self._messages
        joint = np.einsum("inb,iknb->knb", before, self.levels[0]) * after
        joint *= 1 / joint.sum(axis=0)
        return joint

    def pair_chances(self) -> Array:
        """Of the states at both ends of each move, as (from, to, moves, batch)."""
        before, after = self._messages
        joint = before[:, None, 1:] * self.levels[0][:, :, 1:] * after[:, 1:]
        joint *= 1 / joint.sum(axis=(0, 1))
        return joint

    def draw(self, rng: np.random.Generator, members: Array) -> Array:
        """As (elements, members)."""
        step = max(1, CHUNK // self.levels[0].shape[2])
        firsts = range(0, max(members.size, 1), step)
        return np.hstack([self._draw(rng, members[first : first + step]) for first in firsts])

    def _draw(self, rng: np.random.Generator, members: Array) -> Array:
        """Each round draws the middles, given the ends."""
        states, _, _, batch = self.levels[0].shape
        ends = draw_from_columns(self.levels[-1][0, :, 0], members[None], rng)
        for links in self.levels[-2::-1]:
            count, flat = links.shape[2], links.ravel()
            pairs, plane = count // 2, count * batch
            first = (2 * batch * np.arange(pairs))[:, None] + members
            left, right = first.copy(), first + (batch + plane * ends[:pairs].astype(np.intp))
            left[1:] += (states * plane) * ends[: pairs - 1].astype(np.intp)
            weights = np.empty((states, *first.shape))
            for state, own in enumerate(weights):
                entering, leaving = flat[state * plane :], flat[state * states * plane :]
                np.multiply(entering.take(left), leaving.take(right), out=own)
            ends = ends.repeat(2, axis=0)[:count]
            middles = draw_from_columns(weights.reshape(states, -1), None, rng)
            ends[: 2 * pairs : 2] = middles.reshape(first.shape)
        return ends


def _pairs(links: Array) -> tuple[Array, Array]:
    return links[:, :, :-1:2], links[:, :, 1::2]
