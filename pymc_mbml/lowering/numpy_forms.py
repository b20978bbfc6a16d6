"""PyTensor's operations in NumPy, on one point or a whole batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from scipy import sparse

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.operations import LOG_ONE_MINUS_EXP
from pymc_mbml.lowering.symbols import MOVES_FIRST_INPUT, Node, op_name, typed, widened


@dataclass
class Batch:
    """Values of one tensor at many points, along a leading axis."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]


@cache
def scalar_function(scalar_op: Any) -> Callable[..., Array]:
    """The NumPy form of a PyTensor scalar operation."""
    name = type(scalar_op).__name__
    special: dict[str, Callable[..., Array]] = {
        "Add": lambda first, *rest: sum(rest, first + 0),
        "Mul": lambda first, *rest: first * special["Mul"](*rest) if rest else first,
        "Sub": lambda a, b: (a + 0) - b,
        "Neg": lambda a: -(a + 0),
        "Pow": lambda a, b: np.power(a + 0.0, b),
        "Reciprocal": lambda a: 1 / a,
        "Cast": lambda a: a,
        "Identity": lambda a: a,
        "Second": lambda a, b: np.broadcast_arrays(a, b)[1],
        "Clip": lambda a, low, high: np.where(a < low, low, np.minimum(a, high)),
        "Softplus": lambda a: np.logaddexp(0, a),
        "Log1mexp": LOG_ONE_MINUS_EXP.function,
    }
    if name in special:
        return special[name]
    if spec := getattr(scalar_op, "nfunc_spec", None):
        module, _, function = spec[0].rpartition(".")
        return getattr(import_module(module or "numpy"), function)
    return np.vectorize(scalar_op.impl, otypes=[float] * scalar_op.nout)


REDUCTIONS = {
    "Add": np.sum, "Mul": np.prod, "AND": np.all, "OR": np.any,
    "Maximum": np.max, "Minimum": np.min, "ScalarMaximum": np.max, "ScalarMinimum": np.min,
}  # fmt: skip


def reduced_axes(node: Node) -> tuple[int, ...]:
    ndim = node.inputs[0].type.ndim
    return (
        tuple(range(ndim))
        if node.op.axis is None or not ndim
        else tuple(a % ndim for a in node.op.axis)
    )


def shuffled(op: Any, array: Array, lead: int = 0) -> Array:
    """A DimShuffle as a view, past `lead` batch axes."""
    kept = [axis + lead for axis in op.new_order if axis != "x"]
    dropped = [axis for axis in range(lead, array.ndim) if axis not in kept]
    key = [slice(None)] * lead + [None if axis == "x" else slice(None) for axis in op.new_order]
    return array.transpose(*range(lead), *kept, *dropped)[(*key, *[0] * len(dropped), ...)]


def perform(node: Node, inputs: list[Any]) -> list[Any]:
    """The operation's own Python implementation."""
    if op_name(node) == "Alloc":
        return [np.broadcast_to(inputs[0], tuple(int(length) for length in inputs[1:]))]
    if op_name(node) == "IfElse":
        count = len(node.outputs)
        return inputs[1 : 1 + count] if inputs[0] else inputs[1 + count :]
    if op_name(node) == "AllocEmpty":
        return [np.zeros(tuple(int(length) for length in inputs))]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    if type(node.op).__name__ == "Scan":
        inputs = [
            np.asarray(value, symbol.type.dtype) if isinstance(value, np.ndarray) else value
            for value, symbol in zip(inputs, node.inputs, strict=True)
        ]
        if not hasattr(node.op, "_fn"):
            node.op.fn  # noqa: B018 - compiles the loop's body
    node.op.perform(node, inputs, storage)
    return [widened(cell[0]) for cell in storage]


def vectorised(node: Node, arrays: list[Any], varies: list[bool]) -> Array | None:
    """The result for the whole batch at once, for the operations that allow it."""
    op, name, lead = node.op, op_name(node), int(any(varies))
    if isinstance(op, Elemwise) and len(node.outputs) == 1:
        return typed(scalar_function(op.scalar_op)(*arrays), node.outputs[0])
    if isinstance(op, DimShuffle):
        return shuffled(op, arrays[0], lead)
    if isinstance(op, CAReduce) and (reduce := REDUCTIONS.get(type(op.scalar_op).__name__)):
        axes = tuple(axis + lead for axis in reduced_axes(node))
        return typed(reduce(arrays[0], axis=axes), node.outputs[0])  # type: ignore[operator]
    if name == "Dot" and not any(map(sparse.issparse, arrays)):
        left, right = (symbol.type.ndim for symbol in node.inputs)
        a = arrays[0][..., None, :] if left == 1 else arrays[0]
        b = arrays[1][..., None] if right == 1 else arrays[1]
        if right == 1 and varies == [False, True] and left == 2:
            return arrays[1] @ a.T
        product = (a + 0) @ b
        product = product[..., 0, :] if left == 1 else product
        return typed(product[..., 0] if right == 1 else product, node.outputs[0])
    if name == "CumOp" and not hasattr(op, "core_op") and op.axis is not None:
        accumulate = np.cumsum if op.mode == "add" else np.cumprod
        return accumulate(arrays[0], axis=op.axis % node.inputs[0].type.ndim + lead)
    if name == "MakeVector" and arrays:
        return typed(np.stack(np.broadcast_arrays(*arrays), axis=-1), node.outputs[0])
    if joined := joined_inputs(node):
        return _joined(node, arrays, varies, joined)
    if lead and name in MOVES_FIRST_INPUT and not hasattr(op, "core_op"):
        return _moved(node, arrays, varies)
    return None


def joined_inputs(node: Node) -> list[int]:
    """The positions of the inputs whose elements an operation only rearranges, if several."""
    name = type(node.op).__name__
    if name == "Join":
        return list(range(0 if hasattr(node.op, "axis") else 1, len(node.inputs)))
    if "IncSubtensor" in name and node.op.set_instead_of_inc:
        return [0, 1]
    return list(range(len(node.inputs))) if name == "MakeVector" else []


def rearranger(node: Node, inputs: list[Any], positions: list[int]) -> Callable[..., Array]:
    """The operation as a function of arrays of element numbers, put in at `positions`."""

    def rearrange(*arrays: Array) -> Array:
        if op_name(node) == "MakeVector":
            return np.stack(arrays)
        if op_name(node) == "Join":
            return np.concatenate(arrays, axis=int(getattr(node.op, "axis", inputs[0])))
        given = dict(zip(positions, arrays, strict=True))
        return perform(node, [given.get(place, value) for place, value in enumerate(inputs)])[0]

    return rearrange


def _joined(
    node: Node, arrays: list[Any], varies: list[bool], positions: list[int]
) -> Array | None:
    if any(v for place, v in enumerate(varies) if place not in positions):
        return None
    if not any(varies):
        pieces = (typed(arrays[place], node.outputs[0]) for place in positions)
        return rearranger(node, arrays, positions)(*pieces)
    batch = len(arrays[varies.index(True)])
    wide = [
        arrays[p] if varies[p] else np.broadcast_to(arrays[p], (batch, *arrays[p].shape))
        for p in positions
    ]
    numbers, first = [], 0
    for array in wide:
        numbers.append(first + np.arange(array[0].size).reshape(array.shape[1:]))
        first += array[0].size
    elements = np.concatenate([array.reshape(batch, -1) for array in wide], axis=1)
    return typed(elements[:, rearranger(node, arrays, positions)(*numbers)], node.outputs[0])


def index_key(node: Node, indices: list[Any]) -> tuple[Any, ...]:
    """The NumPy key of an indexing operation, from its inputs after the first."""
    if not hasattr(node.op, "idx_list"):
        return tuple(indices)
    from pytensor.tensor import subtensor

    if hasattr(subtensor, "unflatten_index_variables"):
        return tuple(subtensor.unflatten_index_variables(indices, node.op.idx_list))
    return tuple(subtensor.get_idx_list([None, *indices], node.op.idx_list))


def latent_indexing(
    node: Node, indices: list[Any], is_latent: Callable[[Any], bool]
) -> tuple[list[Any], dict[int, tuple[Any, int]]] | None:
    """Split an indexing into one with zeros for the latent indices, and those indices.

    Each comes under its axis, with the number of trailing axes that align it with the result.
    """
    key = index_key(node, indices)
    masks = any(getattr(symbol.type, "dtype", "") == "bool" for symbol in node.inputs[1:])
    ends = [end for k in key if isinstance(k, slice) for end in (k.start, k.stop, k.step)]
    if masks or any(map(is_latent, ends)):
        return None
    picks = [place for place, k in enumerate(key) if k is not None and not isinstance(k, slice)]
    before = picks[0] if picks[-1] - picks[0] + 1 == len(picks) else 0
    after = node.outputs[0].type.ndim - before - max(len(key[place].shape) for place in picks)
    axes = np.cumsum([k is not None for k in key]) - 1
    latent = {int(axes[p]): (key[p], after) for p in picks if is_latent(key[p])}
    zeros = [np.zeros([1] * len(i.shape), int) if is_latent(i) else i for i in indices]
    return zeros, latent


def _moved(node: Node, arrays: list[Any], varies: list[bool]) -> Array | None:
    source, others = arrays[0], arrays[1:]
    shape = source.shape[1:] if varies[0] else source.shape
    latent: dict[int, tuple[Any, int]] = {}
    if any(varies[1:]):
        indices = [Batch(a) if v else a for a, v in zip(others, varies[1:], strict=True)]
        split = "Subtensor" in op_name(node) and latent_indexing(
            node, indices, lambda i: isinstance(i, Batch)
        )
        if not split:
            return None
        others, latent = split
    numbers = np.arange(int(np.prod(shape))).reshape(shape)
    if not latent:
        return source.reshape(len(source), numbers.size)[:, perform(node, [numbers, *others])[0]]
    position = numbers[index_key(node, others)]
    for axis, (index, after) in latent.items():
        lead = [1] * (node.outputs[0].type.ndim - after - len(index.shape))
        aligned = index.array.reshape(len(index.array), *lead, *index.shape, *[1] * after)
        position = position + np.arange(shape[axis])[aligned] * int(np.prod(shape[axis + 1 :]))
    if not varies[0]:
        return source.ravel()[position]
    members = np.arange(len(source)).reshape(-1, *[1] * (position.ndim - 1))
    return source.reshape(len(source), -1)[members, position]
