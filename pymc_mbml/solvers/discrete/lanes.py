"""Forward and backward passes over a long chain, in stretches that the processor runs abreast.

One pass along a chain would wait at each step for the one before. But a chain forgets, so each
stretch, or *lane*, can start from a guess that a short run-up gives. The passes are repeated until
every lane starts from what its neighbour ends with. That is usually at once, and at the latest
after one round for each lane.

Arrays are (place in a lane, states * lanes). The first lane is padded at its front. Kernels take
the number of states from the length of a tuple, so that their short loops are unrolled.
"""

import math

import numpy as np
from numba import uint64

from pymc_mbml.arrays import IMPOSSIBLE, Array, is_impossible
from pymc_mbml.solvers.compiled import kernel

LANES = 32
RUN_UP = 256
TILE = 32
"""Places that are filled together, so that both the rows and the lanes stay in the cache."""
AGREEMENT = 1e-13
"""Relative. No pass enlarges such a gap, so the marginals are off by at most their sum."""
ROOM = 150.0
"""How far, in logs, messages may drift before they are scaled back."""

LEAVE, STORE, MULTIPLY = range(3)


class Lanes:
    """For a chain of at least `LANES**2` elements. `places` has those that some plates read."""

    def __init__(self, size: int, states: int, places: dict[int, Array]) -> None:
        self.states, self.length = states, -(-size // LANES)
        self.padding = self.length * LANES - size
        self.slots: dict[int, tuple[Array, Array]] = {}
        for plate, own in places.items():
            lane, place = np.divmod(own + np.int64(self.padding), self.length)
            slots = place * (states * LANES) + lane
            order = np.argsort(place // TILE, kind="stable")
            self.slots[plate] = order.astype(np.uint32), slots[order].astype(np.uint32)

    def smooth(
        self, moves: Array, common: Array, tables: dict[int, tuple[Array, Array]]
    ) -> tuple[Array, float] | None:
        """The marginals and the log normaliser, or None if an element has no possible state.

        All are logs: `moves`, the weights `common` to all elements, and for each plate a table
        (kinds, states) with the kind of each row.
        """
        states, like = self.states, tuple(common.tolist())
        weights = np.zeros((self.length, states * LANES))
        for plate, (table, kind) in tables.items():
            _add_rows(weights.ravel(), table.ravel(), kind, *self.slots[plate], like)
        log_scale = _scale_down(weights, self.padding, like)
        if is_impossible(np.array(log_scale)) or log_scale == np.inf:
            return None
        np.exp(weights, out=weights)
        beliefs, top = np.empty_like(weights), moves.max()
        log_mass = self._passes(weights, np.exp(moves - top), beliefs, like)
        marginals = weights.reshape(-1)  # which are no longer needed
        _in_order(beliefs.ravel(), marginals, like)
        moves_made = self.length * LANES - self.padding - 1
        return marginals[self.padding * states :, None], log_mass + log_scale + moves_made * top

    def _passes(self, weights: Array, moves: Array, beliefs: Array, like: tuple) -> float:
        """Fill in the beliefs, up to scale, and return the log of the total weight."""
        length, padding, states = self.length, self.padding, self.states
        period = int(ROOM / np.log(states / moves.min()))

        def advance(messages: Array, first: int, stop: int, action: int) -> Array:
            step, table = (1, moves) if first <= stop else (-1, moves.T)
            work = np.zeros((2 * states + 1, LANES))
            work[:states] = messages
            span = first, stop, step, period
            _advance(weights, table.ravel(), work.ravel(), beliefs, action, *span, like)
            return work

        def shifted(ends: Array, step: int) -> Array:
            """Each lane starts where the one before it, in the direction of travel, ended."""
            starts = np.ones((states, LANES))
            starts[:, ::step][:, 1:] = ends[:states, ::step][:, :-1]
            return starts

        ones, run_up = np.ones((states, LANES)), min(RUN_UP, length)
        forward = shifted(advance(ones, length - run_up, length, LEAVE), 1)
        backward = shifted(advance(ones, run_up - 1, -1, LEAVE), -1)
        for _ in range(LANES):
            front = advance(forward, 0, padding, STORE)
            front[:states, 0], front[-1, 0] = 1, 0  # no move leads to the first element
            rest = advance(front[:states], padding, length, STORE)
            tried = np.stack([forward, backward])
            forward = shifted(rest, 1)
            backward = shifted(advance(backward, length - 1, -1, MULTIPLY), -1)
            if (abs(tried - [forward, backward]) <= AGREEMENT * tried).all():
                break
        return float(front[-1].sum() + rest[-1].sum())


@kernel
def _add_rows(
    weights: Array, table: Array, kind: Array, rows: Array, slots: Array, like: tuple
) -> None:
    states = len(like)
    for number in range(len(rows)):
        first, slot = uint64(kind[rows[number]] * states), uint64(slots[number])
        for x in range(states):
            weights[slot + uint64(x * LANES)] += table[first + uint64(x)]


@kernel
def _scale_down(weights: Array, padding: int, common: tuple) -> float:
    """Add the common logs, and make each element's largest zero. Returns the sum of those."""
    states, totals = len(common), np.zeros(LANES)
    for place in range(len(weights)):
        logs = weights[place]
        for lane in range(LANES):
            top = IMPOSSIBLE
            for x in range(states):
                value = logs[x * LANES + lane] + common[x]
                top = value if value > top else top
            for x in range(states):
                value = logs[x * LANES + lane] + common[x] - top
                logs[x * LANES + lane] = value if value > -746.0 else -746.0  # NaN too
            totals[lane] += top
        if place < padding:
            totals[0] = 0
    return float(totals.sum())


@kernel
def _advance(
    weights: Array,
    moves: Array,
    work: Array,
    beliefs: Array,
    action: int,
    first: int,
    stop: int,
    step: int,
    period: int,
    like: tuple,
) -> None:
    """Pass the messages at the head of `work` over some places.

    After them it has room for their products with the weights, and for the log of what those were
    divided by. Beliefs may be set to the products, or multiplied by the messages.
    """
    states, waiting = len(like), 0
    products, log_masses = states * LANES, 2 * states * LANES
    for place in range(first, stop, step):
        own, belief = weights[place], beliefs[place]
        for slot in range(products):
            work[products + slot] = work[slot] * own[slot]
        waiting += 1
        if waiting == period or place + step == stop:
            waiting = 0
            for lane in range(LANES):
                total = 0.0
                for x in range(states):
                    total += work[products + x * LANES + lane]
                for x in range(states):
                    work[products + x * LANES + lane] /= total
                work[log_masses + lane] += math.log(total)
        if action == STORE:
            for slot in range(products):
                belief[slot] = work[products + slot]
        elif action == MULTIPLY:
            for slot in range(products):
                belief[slot] *= work[slot]
        for y in range(states):
            for lane in range(LANES):
                total = 0.0
                for x in range(states):
                    total += work[products + x * LANES + lane] * moves[x * states + y]
                work[y * LANES + lane] = total


@kernel
def _in_order(beliefs: Array, marginals: Array, like: tuple) -> None:
    """Normalise, and put the lanes end to end."""
    states = len(like)
    length = len(beliefs) // (states * LANES)
    for place in range(length):
        for lane in range(LANES):
            source, target = place * states * LANES + lane, (lane * length + place) * states
            total = 0.0
            for x in range(states):
                total += beliefs[uint64(source + x * LANES)]
            share = 1 / total
            for x in range(states):
                marginals[uint64(target + x)] = beliefs[uint64(source + x * LANES)] * share
