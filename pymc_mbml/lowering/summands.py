"""Splits a log density into rows, by undoing the sums at the top of its graph.

A Potential such as `0.4 * (a * b).sum() + c.sum()` is a sum of small terms. Read as one number it
would depend on every element at once.
"""

import numpy as np
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import sparse

from pymc_mbml.expressions import algebra, linear
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.interpreter import Interpreter, Untabulate
from pymc_mbml.lowering.numpy_forms import reduced_axes, shuffled
from pymc_mbml.lowering.plate import Plate, Tensor, Unreadable, elementwise
from pymc_mbml.lowering.symbols import CHECKS, PASSES_FIRST_INPUT, Symbol, op_name

ADDITIONS = {"Add", "Sub", "Neg"}
MOST_TERMS = 12


def _kind(symbol: Symbol) -> str:
    node = symbol.owner
    if node is None or symbol.type.dtype == "bool":
        return ""
    if isinstance(node.op, CAReduce):
        return "Sum" if type(node.op.scalar_op).__name__ == "Add" else ""
    return type(node.op.scalar_op).__name__ if isinstance(node.op, Elemwise) else op_name(node)


class Summands:
    """Gives, for a symbol, tensors of its shape followed by extra axes, whose sum it is."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.symbols_read: list[Symbol] = []

    def read(self, symbol: Symbol) -> Tensor:
        self.symbols_read.append(symbol)
        return self.interpreter.definite(symbol)

    def __call__(self, symbol: Symbol) -> list[Tensor]:
        kind = _kind(symbol) if symbol not in self.interpreter.aliases else ""
        if kind in CHECKS:
            self.symbols_read += self.interpreter.record_check(symbol)
        if kind in PASSES_FIRST_INPUT | CHECKS:
            return self(symbol.owner.inputs[0])
        if kind in ADDITIONS:
            return self._added(symbol)
        split = {
            "Sum": self._sum,
            "DimShuffle": self._shuffled,
            "Mul": self._scaled,
            "TrueDiv": self._scaled,
            "Dot": self._dot,
        }
        return (split[kind](symbol) if kind in split else None) or [self.read(symbol)]

    def _added(self, symbol: Symbol) -> list[Tensor]:
        terms, pending = [], [(symbol, 1)]
        while pending:
            each, sign = pending.pop()
            kind = _kind(each)
            if kind not in ADDITIONS:
                terms += [t if sign > 0 else _times(t, np.array(-1.0)) for t in self(each)]
                continue
            signs = {"Sub": [1, -1], "Neg": [-1]}.get(kind, [1] * len(each.owner.inputs))
            pending += [(i, sign * s) for i, s in zip(each.owner.inputs, signs, strict=True)]
        ndim = symbol.type.ndim
        shape = np.broadcast_shapes(*(term.shape[:ndim] for term in terms))
        return _recombined([wiring.broadcast(term, shape + term.shape[ndim:]) for term in terms])

    def _sum(self, symbol: Symbol) -> list[Tensor]:
        (inner,), axes = symbol.owner.inputs, reduced_axes(symbol.owner)
        last = range(inner.type.ndim - len(axes), inner.type.ndim)
        return [wiring.move(t, lambda a: np.moveaxis(a, axes, last), True) for t in self(inner)]

    def _shuffled(self, symbol: Symbol) -> list[Tensor]:
        (inner,), op = symbol.owner.inputs, symbol.owner.op

        def shuffle(array: Tensor) -> Tensor:
            extra = array.ndim - inner.type.ndim
            front = np.moveaxis(array, range(inner.type.ndim, array.ndim), range(extra))
            return np.moveaxis(shuffled(op, front, extra), range(extra), range(-extra, 0))

        return [wiring.move(term, shuffle, True) for term in self(inner)]

    def _scaled(self, symbol: Symbol) -> list[Tensor] | None:
        """A sum times constants, or times a latent scalar."""
        inputs, dividing = symbol.owner.inputs, _kind(symbol) == "TrueDiv"
        sums = [each for each in inputs[: 1 if dividing else None] if self._may_split(each)]
        if len(sums) > 1:
            sums = [each for each in sums if _reduces(each)]
        if len(sums) != 1:
            return None
        others = [self.read(each) for each in inputs if each is not sums[0]]
        if any(isinstance(other, Plate) and (other.kinds > 1 or other.ports) for other in others):
            return None
        terms, ndim = self(sums[0]), symbol.type.ndim
        for other in others:
            other = elementwise(lambda x: algebra.divide(1, x), other) if dividing else other
            terms = [_times(t, wiring.part(other, ..., *[None] * (t.ndim - ndim))) for t in terms]
        return terms

    def _may_split(self, symbol: Symbol) -> bool:
        kind = _kind(symbol)
        if kind in ("DimShuffle", "Mul", "TrueDiv") or kind in PASSES_FIRST_INPUT:
            return any(map(self._may_split, symbol.owner.inputs))
        return (kind in ADDITIONS or kind in ("Sum", "Dot")) and self.interpreter.is_latent(symbol)

    def _dot(self, symbol: Symbol) -> list[Tensor] | None:
        """An inner product."""
        left, right = map(self.read, symbol.owner.inputs)
        if sparse.issparse(left) or sparse.issparse(right):
            return None
        if np.prod(left.shape[:-1]) != 1 or np.prod(right.shape) != left.shape[-1]:
            return None
        shape = (*[1] * symbol.type.ndim, -1)
        return [
            _times(*(wiring.move(side, lambda a: a.reshape(shape), True) for side in (left, right)))
        ]


def _reduces(symbol: Symbol) -> bool:
    """Whether a sum along an axis lies just below the symbol."""
    kind = _kind(symbol)
    if kind in ("DimShuffle", "Mul", "TrueDiv") or kind in ADDITIONS | PASSES_FIRST_INPUT:
        return any(map(_reduces, symbol.owner.inputs))
    return kind in ("Sum", "Dot")


def _times(a: Tensor, b: Tensor) -> Tensor:
    try:
        return elementwise(algebra.multiply, a, b)
    except Unreadable:
        raise Untabulate(a, b) from None


def _recombined(terms: list[Tensor]) -> list[Tensor]:
    """Terms of one shape that read no discrete element may be one likelihood, and so are added."""
    kept: list[Tensor] = []
    for term in terms:
        if kept and kept[-1].shape == term.shape and _is_short(kept[-1]) and _is_short(term):
            kept[-1] = elementwise(linear.add, kept[-1], term)
        else:
            kept.append(term)
    return kept


def _is_short(term: Tensor) -> bool:
    return not isinstance(term, Plate) or not (term.ports or len(term.pool.children) > MOST_TERMS)
