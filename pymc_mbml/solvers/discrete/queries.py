"""Outcome probabilities of rows whose elements may lie in several independent components."""

from collections.abc import Callable
from math import prod

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import Array, distinct_rows
from pymc_mbml.graph import Scope

MOST_SOLVES = 16
"""Joint distributions, each a solve, that one query may ask for."""


def across_components(
    scope: Scope,
    component_of: Array,
    starts: Array,
    marginals: Array,
    within: Callable[[Scope], Array | None],
) -> Array | None:
    """As (outcomes, rows, batch), or None where that would be costly.

    `marginals[starts[e] + x]` is the probability of state x of element e, and `within` answers for
    rows that each lie inside one component.
    """
    batch, states = marginals.shape[1], prod(scope.sizes)
    if not scope.rows:
        return np.zeros((scope.outcomes, 0, batch))
    labels, read = component_of[scope.ports], scope.ports >= 0
    leaders = np.full(scope.ports.shape, -1)  # the first port of the row in the same component
    for port in reversed(range(len(labels))):
        leaders[read & (labels == labels[port])] = port
    lowest = np.where(read, leaders, len(leaders)).min(axis=0, initial=len(leaders))
    if (leaders.max(axis=0, initial=-1) <= lowest).all() and (read.sum(axis=0) > 1).any():
        return within(scope)
    examples, split = distinct_rows(leaders.T + 1)
    if scope.rows * states * batch > limits.FACTOR_TABLE:
        return None
    result, solves = np.empty((scope.outcomes, scope.rows, batch)), 0
    for number, leader in enumerate(leaders.T[examples]):
        rows = np.flatnonzero(split == number)
        joint = np.ones((*scope.sizes, rows.size, batch))
        for unread in np.flatnonzero(leader < 0):
            np.moveaxis(joint, unread, 0)[1:] = 0
        for first in np.unique(leader[leader >= 0]):
            together = leader == first
            ports, sizes = scope.ports[together][:, rows], np.array(scope.sizes)[together]
            if len(ports) == 1:
                piece = marginals[starts[ports[0]] + np.arange(sizes[0])[:, None]]
            else:
                solves += 1
                piece = within(_every_state(ports, sizes)) if solves <= MOST_SOLVES else None
            if piece is None:
                return None
            joint *= piece.reshape(*np.where(together, scope.sizes, 1), rows.size, batch)
        places = scope.outcome_of[scope.pattern[rows]].T.astype(np.intp)[:, :, None]
        places = places * (rows.size * batch) + np.arange(rows.size * batch).reshape(-1, batch)
        totals = np.bincount(places.ravel(), joint.ravel(), scope.outcomes * rows.size * batch)
        result[:, rows] = totals.reshape(scope.outcomes, rows.size, batch)
    return result


def _every_state(ports: Array, sizes: Array) -> Scope:
    """A scope whose outcomes are the joint states of its ports."""
    states = int(sizes.prod())
    pattern = np.zeros(ports.shape[1], int)
    return Scope(ports, tuple(sizes.tolist()), pattern, np.arange(states)[None], states)
