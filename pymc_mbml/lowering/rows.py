"""Turns plates of log densities into factors."""

from dataclasses import replace

import numpy as np

from pymc_mbml.arrays import Array, distinct_rows, renumbered
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.nodes import Affine, Expression
from pymc_mbml.graph import Factor, Scope, Source
from pymc_mbml.lowering.plate import (
    SHORT_POOL,
    BadParameter,
    Plate,
    Tensor,
    counting,
    plate_of,
    pruned,
    state_digits,
    strides_of,
)


def factor_of(term: Tensor, name: str, is_data: bool) -> Factor | None:
    """None if the term is zero everywhere."""
    if 0 in term.shape:
        return None
    plate = plate_of(term)
    if linear.is_zero(plate.pool):
        return None
    if any(isinstance(n, Affine) and np.isnan(n.matrix.data).any() for n in plate.pool.nodes):
        raise BadParameter("its parameters contain NaN")
    return table_of(plate, name, is_data)


def table_of(tensor: Tensor, name: str, is_data: bool = False) -> Factor:
    """Any tensor as rows, one for each element."""
    plate = pruned(plate_of(tensor))
    sources = [Source(name, plate.shape, is_data)]
    kind, *ports = (
        np.broadcast_to(each, plate.shape).ravel() for each in (plate.kind, *plate.ports)
    )
    if not ports:
        return Factor(sources, kind, plate.kinds, linear.spread(plate.pool, plate.kinds))
    plate = _without_repeats(replace(plate, shape=kind.shape, kind=kind, ports=tuple(ports)))
    form = "outcomes", plate.kinds, plate.sizes
    if plate.pool.last_use[0] == form:
        patterns, pattern, entries = plate.pool.last_use[1]
    else:
        patterns, pattern, entries = _by_outcome(plate)
        if plate.pool.size <= SHORT_POOL and plate.pool.variables:
            plate.pool.last_use = form, (patterns, pattern, entries)
    pattern = pattern[plate.kind] if len(patterns) > 1 else np.broadcast_to(0, kind.shape)
    outcomes = entries.size // plate.kinds
    scope = Scope(np.stack(plate.ports), plate.sizes, pattern, patterns, outcomes)
    return Factor(sources, plate.kind, plate.kinds, entries, scope)


def _by_outcome(plate: Plate) -> tuple[Array, Array, Expression]:
    """The distinct maps from states to outcomes, each kind's map, and the entries."""
    outcome_of, first_state = _outcomes(plate)
    first, pattern = distinct_rows(outcome_of)
    entries = plate.entries(counting(plate.kinds), first_state)
    return outcome_of[first], pattern, linear.spread(entries, plate.kinds * first_state.shape[1])


def _without_repeats(plate: Plate) -> Plate:
    """Where two ports of a row are one element, keep the states in which they agree."""
    digits, strides = state_digits(plate.sizes), strides_of(plate.sizes)
    for second in range(1, len(plate.ports)):
        for first in range(second):
            same = (plate.ports[first] == plate.ports[second]) & (plate.ports[first] >= 0)
            if not same.any():
                continue
            codes, kind = renumbered(2 * plate.kind + same, 2 * plate.kinds)
            states = strides @ digits + np.outer(
                codes % 2, strides[second] * (digits[first] - digits[second])
            )
            ports = list(plate.ports)
            ports[second] = np.where(same, -1, ports[second])
            plate = Plate(
                plate.shape,
                kind,
                codes.size,
                plate.entries(codes // 2, states),
                tuple(ports),
                plate.sizes,
            )
    return plate


def _outcomes(plate: Plate) -> tuple[Array, Array]:
    """The outcome of each state, and a state for each outcome, for every kind.

    States that give the same function share an outcome: "has all the skills", or "lacks one".
    """
    states = np.arange(plate.states)[None]
    if plate.states <= 2 or (len(plate.ports) == 1 and plate.kinds > 100 * plate.states):
        return states, states
    hashes = np.broadcast_to(plate.pool.fingerprint, plate.kinds * plate.states).reshape(
        plate.kinds, -1
    )
    differs = hashes != hashes[:, :1]
    second = differs.argmax(axis=1)
    others = hashes[np.arange(plate.kinds), second]
    if plate.states > 3 and second.any() and (differs <= (hashes == others[:, None])).all():
        # Two outcomes need no sorting.
        return differs.astype(np.intp), np.stack([np.zeros_like(second), second], axis=1)
    order = np.argsort(hashes, axis=1, kind="stable")
    ranked = np.take_along_axis(hashes, order, axis=1)
    starts = np.c_[np.ones(plate.kinds, bool), ranked[:, 1:] != ranked[:, :-1]]
    if 2 * starts.sum(axis=1).max() > plate.states:
        return states, states
    # Number the outcomes by their first state, so that rows of one form get one pattern.
    leader = np.empty_like(order)
    run_start = np.maximum.accumulate(np.where(starts, states, 0), axis=1)
    np.put_along_axis(leader, order, np.take_along_axis(order, run_start, axis=1), axis=1)
    leads = leader == states
    outcome_of = np.take_along_axis(np.cumsum(leads, axis=1) - 1, leader, axis=1)
    count = leads.sum(axis=1)
    first_state = np.argsort(~leads, axis=1, kind="stable")[:, : count.max()]
    return outcome_of, np.where(np.arange(count.max()) < count[:, None], first_state, 0)
