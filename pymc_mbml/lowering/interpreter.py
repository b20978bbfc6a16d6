"""Reads a PyTensor graph once, on whole arrays, into plates."""

from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from pymc_mbml.arrays import Array, selection
from pymc_mbml.expressions import algebra, linear, logic
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Constant, Opaque
from pymc_mbml.lowering import scalars, wiring
from pymc_mbml.lowering.cumulative import Basis
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.initial import InitialPoint, is_random
from pymc_mbml.lowering.loops import unrolled
from pymc_mbml.lowering.matrices import LINEAR_ALGEBRA
from pymc_mbml.lowering.normal_tails import normal_tail
from pymc_mbml.lowering.numpy_forms import (
    Batch,
    index_key,
    joined_inputs,
    latent_indexing,
    perform,
    rearranger,
    reduced_axes,
    shuffled,
)
from pymc_mbml.lowering.plate import BadParameter, Plate, Tensor, Unreadable, elementwise
from pymc_mbml.lowering.symbols import (
    CHECKS,
    MOVES_FIRST_INPUT,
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
)

FOLDS = {
    "Mul": algebra.multiply, "AND": algebra.multiply, "OR": scalars.either,
    "Maximum": scalars.maximum, "Minimum": scalars.minimum,
    "ScalarMaximum": scalars.maximum, "ScalarMinimum": scalars.minimum,
}  # fmt: skip
LOG_SPACE_SUMS = {"Softmax", "LogSoftmax", "LogSumExp", "LogAddExp"}


class Untabulate(Exception):
    """Lowering must restart, with the discrete elements of these plates as plain numbers."""

    def __init__(self, *tensors: Tensor) -> None:
        self.ports = [port for t in tensors if isinstance(t, Plate) for port in t.ports]


class ReadsRandomness(Exception):
    """A density depends on a random value that is no variable of the model."""


class LatentShape(Exception):
    """The shape of an array depends on a latent value."""


@dataclass
class Drawn:
    """A value that reads a random variable outside the factor graph. Only its shape is known."""

    shape: tuple[int, ...]


class Interpreter:
    """Maps symbols to plates, or to arrays where they read nothing latent.

    `aliases` are symbols that stand for others. `checks` collects, for each parameter check met,
    the conditions that it puts on latent variables.
    """

    def __init__(
        self,
        known: dict[Symbol, Any],
        aliases: dict[Symbol, Symbol],
        initial: InitialPoint,
        basis: Basis,
    ) -> None:
        self.known, self.aliases, self.initial = known, aliases, initial
        self.basis = basis
        self.checks: dict[Symbol, list[Plate]] = {}
        self.constants = Evaluator({})

    def child(self, known: dict[Symbol, Any]) -> "Interpreter":
        """An interpreter that starts from `known`, and whose work this one does not keep."""
        return Interpreter(known, self.aliases, self.initial, self.basis)

    def __call__(self, symbol: Symbol) -> Tensor:
        with np.errstate(all="ignore"):
            resolve([symbol], self.known, self.needs, self._compute)
        return self.known[symbol]

    def definite(self, symbol: Symbol) -> Tensor:
        value = self(symbol)
        if isinstance(value, Drawn):
            raise ReadsRandomness
        return value

    def is_latent(self, symbol: Symbol) -> bool:
        """Whether the symbol reads a plate, found without lowering it."""
        pending, seen = [symbol], set()
        while pending:
            each = pending.pop()
            if each in self.known:
                if isinstance(self.known[each], Plate):
                    return True
            elif each not in seen:
                seen.add(each)
                pending += self.needs(each)
        return False

    def needs(self, symbol: Symbol) -> list[Symbol]:
        if symbol in self.aliases:
            return [self.aliases[symbol]]
        if is_random(symbol):
            return []
        if symbol.owner and op_name(symbol.owner) in CHECKS:
            return [symbol.owner.inputs[0], *_conditions(symbol.owner.inputs[1:])]
        return tail[0] if (tail := normal_tail(symbol)) else needed_for(symbol)

    def _compute(self, symbol: Symbol) -> None:
        node = symbol.owner
        if symbol in self.aliases:
            self.known[symbol] = self.known[self.aliases[symbol]]
        elif node is None:
            self.known[symbol] = leaf_value(symbol)
        elif is_random(symbol):
            self.known[symbol] = Drawn(self.initial.shape(symbol))
        elif (scalar := picked(symbol)) is not None:
            self.known[symbol] = self.known[scalar]
        elif op_name(node) in CHECKS:
            self.record_check(symbol)
            self.known[symbol] = self.known[node.inputs[0]]
        elif tail := normal_tail(symbol):
            arguments = [self.known[each] for each in tail[0]]
            if any(isinstance(argument, Drawn) for argument in arguments):
                self.known[symbol] = Drawn(self.initial.shape(symbol))
            else:
                self.known[symbol] = elementwise(tail[1], *arguments)
        else:
            outputs = self._run(node, [self.known[each] for each in node.inputs])
            for output, value in zip(node.outputs, outputs, strict=True):
                plain = isinstance(value, np.ndarray) and hasattr(output.type, "dtype")
                self.known[output] = typed(value, output) if plain else value

    def record_check(self, symbol: Symbol) -> list[Symbol]:
        """Note what a parameter check demands of latent variables. Returns its conditions."""
        symbols = _conditions(symbol.owner.inputs[1:])
        conditions = [self(each) for each in symbols]
        if not all(np.all(c) for c in conditions if not isinstance(c, Plate | Drawn)):
            raise BadParameter(f"a parameter is out of range ({symbol.owner.op.msg})")
        self.checks[symbol] = [c for c in conditions if isinstance(c, Plate)]
        return symbols

    def _run(self, node: Node, inputs: list[Any]) -> list[Any]:
        name = op_name(node)
        if name in PASSES_FIRST_INPUT:
            return inputs[:1]
        if name in SHAPES:
            return self.constants.run(node, inputs)
        if type(getattr(node.op, "scalar_op", None)).__name__ == "Second":
            return [wiring.broadcast(inputs[1], np.broadcast_shapes(*(i.shape for i in inputs)))]
        if any(isinstance(value, Drawn | np.random.Generator) for value in inputs):
            return [Drawn(np.shape(self.initial(output))) for output in node.outputs]
        if not any(isinstance(value, Plate) for value in inputs):
            return self.constants.run(node, inputs)
        if isinstance(node.op, OpFromGraph) and name not in LOG_SPACE_SUMS:
            return self._inner_graph(node, inputs)
        try:
            if type(node.op).__name__ == "Scan":
                return unrolled(node, inputs, lambda step: self._inner_graph(node, step))
            return _read_several(node, inputs) or [self._read(node, inputs)]
        except Unreadable:
            self.checks.pop(node.outputs[0], None)
            if _sets_shape(node, inputs):
                raise LatentShape from None
            if any(isinstance(value, Plate) and value.ports for value in inputs):
                raise Untabulate(*inputs) from None
            return _opaque(node, inputs)

    def _inner_graph(self, node: Node, inputs: list[Any]) -> list[Any]:
        # Its symbols take other values at each call, so none can name a change of coordinates.
        basis = replace(self.basis, sums={}, frozen=True)
        known = dict(zip(node.op.inner_inputs, inputs, strict=True))
        inner = Interpreter(known, self.aliases, self.initial, basis)
        outputs = [inner(output) for output in node.op.inner_outputs]
        conditions = self.checks.setdefault(node.outputs[0], [])
        conditions += [condition for each in inner.checks.values() for condition in each]
        return outputs

    def _read(self, node: Node, inputs: list[Any]) -> Tensor:
        op, name, first = node.op, op_name(node), inputs[0]
        if isinstance(op, Elemwise) and len(node.outputs) == 1:
            return elementwise(scalars.elementwise_function(node), *inputs)
        if isinstance(op, DimShuffle):
            return wiring.move(first, lambda array: shuffled(op, array), keeps_all=True)
        if isinstance(op, CAReduce):
            return _reduced(node, first)
        if name == "Argmax":
            return _argmax(first, reduced_axes(node))
        if name in LINEAR_ALGEBRA:
            return LINEAR_ALGEBRA[name](node, *inputs)
        if hasattr(op, "core_op"):
            raise Unreadable(name)
        if name == "LogAddExp":
            return elementwise(lambda *pools: reduce(algebra.log_add_exp, pools), *inputs)
        if name in LOG_SPACE_SUMS:
            return _log_space_sum(name, first, op.axis)
        if name == "CumOp" and op.mode == "add":
            flat = first if op.axis is not None else wiring.move(first, np.ravel, keeps_all=True)
            return self.basis.cumulative_sum(node.outputs[0], flat, (op.axis or 0) % flat.ndim)
        moved = joined_inputs(node) or [0, 1][: 1 + ("IncSubtensor" in name)]
        if any(isinstance(v, Plate) for place, v in enumerate(inputs) if place not in moved):
            return _latent_index(node, inputs)
        if joined_inputs(node):
            return wiring.join([inputs[place] for place in moved], rearranger(node, inputs, moved))
        if "IncSubtensor" in name:
            return _incremented(node, inputs)
        if name in MOVES_FIRST_INPUT:
            return wiring.move(first, rearranger(node, inputs, [0]))
        raise Unreadable(name)


def _conditions(symbols: list[Symbol]) -> list[Symbol]:
    """The separate conditions inside `all([all(a), all(b)])`, which would read every element."""
    found = []
    for symbol in symbols:
        node = symbol.owner
        name = op_name(node) if node else ""
        conjunction = type(getattr(getattr(node, "op", None), "scalar_op", None)).__name__ == "AND"
        if name in PASSES_FIRST_INPUT:
            found += _conditions(node.inputs[:1])
        elif name in ("MakeVector", "DimShuffle") or (conjunction and symbol.type.dtype == "bool"):
            found += _conditions(node.inputs)
        else:
            found.append(symbol)
    return found


def _read_several(node: Node, inputs: list[Any]) -> list[Tensor]:
    """The outputs of the operations that can have more than one."""
    first, name = inputs[0], op_name(node)
    if name == "IfElse":
        pairs = list(zip(inputs[1:], inputs[1 + len(node.outputs) :], strict=False))
        if not isinstance(first, Plate):
            return [a if first else b for a, b in pairs]
        if any(a.shape != b.shape for a, b in pairs):
            raise LatentShape
        return [elementwise(logic.switch, elementwise(scalars.truth, first), *p) for p in pairs]
    if name == "Split" and not any(isinstance(value, Plate) for value in inputs[1:]):
        return [
            wiring.move(first, lambda array, n=n: perform(node, [array, *inputs[1:]])[n])  # type: ignore[misc]
            for n in range(len(node.outputs))
        ]
    return []


def _sets_shape(node: Node, inputs: list[Any]) -> bool:
    name, latent = op_name(node), [isinstance(value, Plate) for value in inputs]
    if name in ("Subtensor", "AdvancedSubtensor") and any(latent[1:]):
        return latent_indexing(node, inputs[1:], lambda index: isinstance(index, Plate)) is None
    sized = name in ("Alloc", "Repeat", "Reshape") and any(latent[1:])
    return sized or name in ("ARange", "Nonzero", "Unique", "AllocEmpty")


def _argmax(plate: Plate, axes: tuple[int, ...]) -> Tensor:
    if plate.pool.variables or len(axes) != 1 or plate.shape[axes[0]] > wiring.LONGEST_FOLD:
        raise Unreadable("argmax")
    front = [slice(None)] * axes[0]
    options = [wiring.part(plate, *front, place, ...) for place in range(plate.shape[axes[0]])]
    return elementwise(
        lambda *pools: Constant(np.argmax(np.broadcast_arrays(*(p.offset for p in pools)), axis=0)),
        *options,
    )


def _reduced(node: Node, plate: Plate) -> Tensor:
    name, axes = type(node.op.scalar_op).__name__, reduced_axes(node)
    if name == "Add":
        return wiring.total(plate, axes)
    if name not in FOLDS:
        raise Unreadable(name)
    if name in ("AND", "OR") and node.inputs[0].type.dtype != "bool":
        plate = elementwise(scalars.truth, plate)
    return wiring.fold(FOLDS[name], plate, axes)


def _log_space_sum(name: str, plate: Plate, axis: Any) -> Tensor:
    axes = tuple(range(plate.ndim) if axis is None else np.ravel(axis) % plate.ndim)
    total = wiring.fold(algebra.log_add_exp, plate, axes)
    if name == "LogSumExp":
        return total
    total = wiring.move(total, lambda array: np.expand_dims(array, axes), keeps_all=True)
    logs = elementwise(linear.subtract, plate, total)
    return logs if name == "LogSoftmax" else elementwise(algebra.exp, logs)


def _latent_index(node: Node, inputs: list[Any]) -> Tensor:
    readable = op_name(node) in ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
    split = readable and latent_indexing(node, inputs[1:], lambda index: isinstance(index, Plate))
    if not split:
        raise Unreadable("a latent index")
    zeros, latent = split
    indices = {
        axis: wiring.part(index, ..., *[None] * after) for axis, (index, after) in latent.items()
    }
    return wiring.gather(inputs[0], indices, lambda array: array[index_key(node, zeros)])


def _incremented(node: Node, inputs: list[Any]) -> Tensor:
    target, step, *indices = inputs
    size = prod(target.shape)
    places = np.arange(size).reshape(target.shape)[index_key(node, indices)]
    if getattr(node.op, "ignore_duplicates", False) and np.unique(places).size < places.size:
        raise Unreadable("an increment that ignores repeats")
    scatter = selection(np.ravel(places), size).T.tocsr()
    step = wiring.broadcast(step, np.shape(places))
    if not isinstance(step, Plate):
        return elementwise(linear.add, target, (scatter @ step.ravel()).reshape(target.shape))
    return elementwise(linear.add, target, wiring.linear_map(scatter, step, target.shape))


def _opaque(node: Node, inputs: list[Any]) -> list[Tensor]:
    """Outputs that run the operation itself on the values of their inputs."""
    places = [place for place, value in enumerate(inputs) if isinstance(value, Plate)]
    arguments = [wiring.flat_expression(inputs[place]) for place in places]

    def run(batch: int, *values: Array) -> list[Array]:
        given = list(inputs)
        for place, value in zip(places, values, strict=True):
            shape = inputs[place].shape
            value = np.broadcast_to(value, (prod(shape), batch)).T.reshape(batch, *shape)
            given[place] = Batch(typed(value, node.inputs[place]))
        evaluator = Evaluator({}, batch=batch)
        return [evaluator.spread(output) for output in evaluator.run(node, given)]

    def output(number: int, shape: tuple[int, ...]) -> Tensor:
        def function(batch: int, *values: Array) -> Array:
            return run(batch, *values)[number].reshape(batch, -1).T.astype(float)

        return wiring.flat_plate(Opaque(_spoken(node), function, prod(shape), *arguments), shape)

    probe = arguments[0].space.probe
    examples = run(1, *(evaluate(argument, probe) for argument in arguments))
    return [output(number, example.shape[1:]) for number, example in enumerate(examples)]


def _spoken(node: Node) -> str:
    name = op_name(node)
    if "Subtensor" in name:
        return "indexing by a latent value"
    return {"CumOp": "a cumulative sum or product", "Scan": "scan"}.get(name, name.lower())
