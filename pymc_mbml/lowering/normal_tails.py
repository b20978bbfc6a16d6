"""Recognises PyMC's piecewise formulas for the log of a normal probability.

Their spelling differs between versions, so a candidate is told by the values that it computes.
"""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from pymc_mbml.expressions import algebra, linear
from pymc_mbml.expressions.nodes import Constant, Expression
from pymc_mbml.expressions.operations import PROBIT
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.symbols import Symbol, op_name, scalar_name

Reading = tuple[list[Symbol], Callable[..., Expression]]

_TRIALS = np.array([-24, -9, -3.1, -1.2, -0.8, -0.2, 0.3, 0.9, 1.1, 2.7, 8, 23])
_MOST_NODES = 120
_readings: WeakKeyDictionary[Symbol, Reading | None] = WeakKeyDictionary()


def _log_cdf(sign: float, z: Expression) -> Expression:
    return algebra.apply(PROBIT.log_cdf, linear.scale(sign, z))


def _log_erf_difference(lower: Expression, upper: Expression) -> Expression:
    ends = linear.scale(np.sqrt(2), upper), linear.scale(-np.sqrt(2), lower)
    return linear.add(np.log(2), algebra.apply(PROBIT.log_interval, *ends))


def normal_tail(symbol: Symbol) -> Reading | None:
    """The arguments of such a formula, and the function of them that it stands for."""
    if _tested(symbol) is None:
        return None
    if symbol not in _readings:
        _readings[symbol] = _recognised(symbol)
    return _readings[symbol]


def _tested(symbol: Symbol) -> Symbol | None:
    """What a switch compares with a threshold."""
    if scalar_name(symbol) == "Switch" and scalar_name(symbol.owner.inputs[0]) in ("LT", "GT"):
        return symbol.owner.inputs[0].owner.inputs[0]
    return None


def _recognised(symbol: Symbol) -> Reading | None:
    first, second = _tested(symbol), _tested(symbol.owner.inputs[2])
    arguments = [first] if second is None else [first, second]
    if not _is_erfcx_formula(symbol, arguments):
        return None
    trials = [_TRIALS, _TRIALS + 0.7][: len(arguments)]
    known = {
        argument: trial.reshape(-1, *[1] * (symbol.type.ndim - 1))
        for argument, trial in zip(arguments, trials, strict=True)
    }
    values = np.ravel(Evaluator(known)(symbol))
    candidates: list[Callable[..., Expression]] = [_log_erf_difference]
    if second is None:
        candidates = [partial(_log_cdf, 1), partial(_log_cdf, -1)]
    for function in candidates:
        expected = linear.parts(function(*map(Constant, trials)))[0].offset
        if np.allclose(values, expected, rtol=1e-6, atol=1e-6):
            return arguments, function
    return None


def _is_erfcx_formula(symbol: Symbol, arguments: list[Symbol]) -> bool:
    """Whether the symbol is an elementwise function of the arguments alone, and uses erfcx."""
    seen, pending = set(arguments), [symbol]
    while pending:
        each = pending.pop()
        if each in seen:
            continue
        seen.add(each)
        if each.owner is None:
            if np.size(getattr(each, "data", ())) != 1:
                return False
        elif len(seen) < _MOST_NODES and op_name(each.owner) in ("Elemwise", "DimShuffle"):
            pending += each.owner.inputs
        else:
            return False
    return any(scalar_name(each) == "Erfcx" for each in seen - set(arguments))
