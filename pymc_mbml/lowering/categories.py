"""Vectors of probabilities, and the log probability of a category."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from pymc_mbml.expressions import algebra, logic
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Constant, Opaque
from pymc_mbml.lowering import formulas, wiring
from pymc_mbml.lowering.plate import LONG_POOL, Plate, Tensor, elementwise, settled

SLACK = 2e-5
"""How far from one probabilities may sum."""

_LOGS: WeakKeyDictionary[Plate, Tensor] = WeakKeyDictionary()


def log_probabilities(p: Tensor) -> Tensor:
    """Logs along the last axis, all -inf where the entries are no distribution."""
    if not isinstance(p, Plate):
        return _checked_logs(p)
    if p not in _LOGS:  # new observations leave the probabilities as they were
        _LOGS[p] = _checked_logs(p)
    return _LOGS[p]


def _checked_logs(p: Tensor) -> Tensor:
    logs = elementwise(algebra.log, p)
    if _plainly_valid(p):
        return logs
    signs = elementwise(lambda x: formulas.at_least(x, 0), p)
    valid = [] if _always(signs) else [wiring.fold(algebra.multiply, signs, (p.ndim - 1,))]
    if not isinstance(p, Plate) or not any(isinstance(node, Opaque) for node in p.pool.nodes):
        # The entries sum to one everywhere or nowhere, so one arbitrary point shows which.
        if isinstance(p, Plate) and p.pool.variables:
            p = settled(replace(p, pool=Constant(evaluate(p.pool, p.pool.space.probe))))
        sums = wiring.total(p, (p.ndim - 1,))
        valid.append(elementwise(lambda total: Constant(~(abs(total.offset - 1) > SLACK)), sums))
    failing = [wiring.part(ok, ..., None) for ok in valid if not _always(ok)]
    return elementwise(formulas.valid, logs, *failing) if failing else logs


def _plainly_valid(p: Tensor) -> bool:
    """Whether `p` is a short table of distributions, of which discrete elements pick one."""
    if not (isinstance(p, Plate) and isinstance(p.pool, Constant)):
        return False
    if p.kind.shape[-1:] != p.shape[-1:] or p.kind.size * p.states > LONG_POOL:
        return False
    if any(port.shape[-1:] not in ((), (1,)) for port in p.ports):
        return False
    table = p.table()[p.kind]
    return bool(table.min() >= 0 and abs(table.sum(axis=-2) - 1).max() <= SLACK)


def _always(condition: Tensor) -> bool:
    if isinstance(condition, Plate):
        return isinstance(condition.pool, Constant) and bool(condition.pool.offset.all())
    return bool(np.all(condition))


def category(logs: Tensor, value: Tensor) -> Tensor:
    last = logs.shape[-1] - 1
    if not isinstance(value, Plate) and value.size and 0 <= value.min() <= value.max() <= last:
        return wiring.pick_last(logs, value)
    inside = elementwise(
        lambda x: algebra.multiply(formulas.at_least(x, 0), formulas.at_least(last, x)), value
    )
    if isinstance(value, Plate) and value.pool.variables:  # an untabulated element
        chosen = elementwise(logic.equal, wiring.part(value, ..., None), np.arange(last + 1))
        picked = elementwise(lambda test, each: logic.switch(test, each, 0), chosen, logs)
        return elementwise(formulas.valid, wiring.total(picked, (picked.ndim - 1,)), inside)
    if _always(inside):
        return wiring.pick_last(logs, value)
    return elementwise(
        formulas.valid, wiring.pick_last(logs, elementwise(algebra.multiply, inside, value)), inside
    )
