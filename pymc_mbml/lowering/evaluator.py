"""Runs a fragment of the user's graph in NumPy, on one point or a batch, without compiling it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType

from pymc_mbml.arrays import Array
from pymc_mbml.lowering.numpy_forms import Batch, perform, vectorised
from pymc_mbml.lowering.symbols import (
    CHECKS,
    PASSES_FIRST_INPUT,
    SHAPES,
    Node,
    Symbol,
    leaf_value,
    needed_for,
    op_name,
    picked,
    resolve,
    typed,
    widened,
)


class Evaluator:
    """Values of symbols, given those of some others. Random variables not given are drawn."""

    def __init__(
        self,
        known: dict[Symbol, Any],
        rng: np.random.Generator | None = None,
        batch: int | None = None,
    ) -> None:
        self.known, self.batch = dict(known), batch
        self._rng = rng

    @cached_property
    def rng(self) -> np.random.Generator:
        return self._rng or np.random.default_rng(0)

    def __call__(self, symbol: Symbol) -> Any:
        with np.errstate(all="ignore"):
            resolve([symbol], self.known, needed_for, self._compute)
        return self.known[symbol]

    def batched(self, symbol: Symbol) -> Array:
        """The symbol's value with a leading batch axis, even if it does not vary."""
        return self.spread(self(symbol))

    def spread(self, value: Any) -> Array:
        if isinstance(value, Batch):
            return value.array
        assert self.batch is not None
        return np.broadcast_to(value, (self.batch, *np.shape(value)))

    def _compute(self, symbol: Symbol) -> None:
        node = symbol.owner
        if node is None:
            random = isinstance(symbol.type, RandomGeneratorType)
            self.known[symbol] = self.rng if random else leaf_value(symbol)
        elif (scalar := picked(symbol)) is not None:
            self.known[symbol] = self.known[scalar]
        else:
            outputs = self.run(node, [self.known[each] for each in node.inputs])
            self.known.update(zip(node.outputs, outputs, strict=True))

    def run(self, node: Node, inputs: list[Any]) -> list[Any]:
        op, name = node.op, op_name(node)
        if name in PASSES_FIRST_INPUT:
            return inputs[:1]
        if name in CHECKS:
            return [self._checked(node, inputs)]
        if name in SHAPES:
            shape = np.array(inputs[0].shape, dtype=np.int64)
            return [shape if name == "Shape" else np.asarray(shape[op.i])]
        if isinstance(op, RandomVariable):
            return [self.rng, self._draw(node, inputs)]
        if isinstance(op, OpFromGraph):
            inner = Evaluator(dict(zip(op.inner_inputs, inputs, strict=True)), self.rng, self.batch)
            return [inner(output) for output in op.inner_outputs]
        varies = [isinstance(value, Batch) for value in inputs]
        arrays = [value.array if isinstance(value, Batch) else value for value in inputs]
        result = vectorised(node, arrays, varies)
        if result is not None:
            return [Batch(result) if any(varies) else result]
        random = any(isinstance(value, np.random.Generator) for value in inputs)
        if not any(varies) and not (random and self.batch):
            return perform(node, self._with_fresh_generators(inputs))
        return self._one_at_a_time(node, arrays, varies)

    def _with_fresh_generators(self, inputs: list[Any]) -> list[Any]:
        # Operations copy their generator, so each call needs one of its own.
        return [self.rng.spawn(1)[0] if isinstance(v, np.random.Generator) else v for v in inputs]

    def _one_at_a_time(self, node: Node, arrays: list[Any], varies: list[bool]) -> list[Any]:
        assert self.batch is not None
        pairs = list(zip(arrays, varies, strict=True))
        results = [
            perform(node, self._with_fresh_generators([a[i, ...] if v else a for a, v in pairs]))
            for i in range(self.batch)
        ]
        return [
            self.rng if isinstance(column[0], np.random.Generator) else Batch(np.stack(column))
            for column in zip(*results, strict=True)
        ]

    def _checked(self, node: Node, inputs: list[Any]) -> Any:
        value, conditions = inputs[0], inputs[1:]
        if not all(np.all(c) for c in conditions if not isinstance(c, Batch)):
            raise ValueError(f"a parameter is out of range: {node.op.msg}")
        for condition in conditions:
            if isinstance(condition, Batch) and not condition.array.all():
                valid = condition.array.reshape(-1, *[1] * len(value.shape))
                value = Batch(np.where(valid, self.spread(value), -np.inf))
        return value

    def _draw(self, node: Node, inputs: list[Any]) -> Any:
        op, size, parameters = node.op, inputs[1], inputs[2:]
        if size is None:
            shapes = (
                p.shape[: len(p.shape) - n]
                for p, n in zip(parameters, op.ndims_params, strict=True)
            )
            size = np.broadcast_shapes(*shapes)
        size = tuple(int(length) for length in size)
        if self.batch is None:
            return widened(np.asarray(op.rng_fn(self.rng, *parameters, size)))
        arrays = [p.array if isinstance(p, Batch) else p[None] for p in parameters]
        draw = QUICKER_DRAWS.get(op.name, op.rng_fn)
        return Batch(typed(draw(self.rng, *arrays, (self.batch, *size)), node.outputs[1]))


def _bernoulli(rng: np.random.Generator, p: Array, size: tuple[int, ...]) -> Array:
    return rng.random(size) < p


def _categorical(rng: np.random.Generator, p: Array, size: tuple[int, ...]) -> Array:
    *earlier, total = np.moveaxis(p.cumsum(axis=-1), -1, 0)
    target = (1 - rng.random(size)) * total
    return sum((running < target for running in earlier), np.zeros(size, int))


QUICKER_DRAWS: dict[str, Callable[..., Array]] = {
    "bernoulli": _bernoulli,
    "categorical": _categorical,
}
"""PyTensor's own import scipy.stats, which is slow, or loop over the draws in Python."""
