"""Names, values and inputs of the symbols in a PyTensor graph."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import Subtensor

from pymc_mbml.arrays import Array

Node = Any  # a PyTensor Apply
Symbol = Any  # a PyTensor Variable

MOVES_FIRST_INPUT = {
    "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "ExtractDiag", "Repeat",
    "Alloc", "JoinDims", "SplitDims",
}  # fmt: skip
PASSES_FIRST_INPUT = {
    "ViewOp", "DeepCopyOp", "SpecifyShape", "SpecifyAssumptions", "ScalarFromTensor",
    "TensorFromScalar", "ZeroGrad", "DisconnectedGrad", "GradClip", "GradScale",
}  # fmt: skip
CHECKS = {"CheckParameterValue", "Assert", "CheckAndRaise"}
SHAPES = {"Shape", "Shape_i"}


def op_name(node: Node) -> str:
    """The operation's class, looking through PyTensor's vectorising wrapper."""
    return type(getattr(node.op, "core_op", node.op)).__name__


def scalar_name(symbol: Symbol) -> str:
    """The elementwise operation that gives a symbol, such as "Log", or "" if there is none."""
    op = symbol.owner.op if symbol.owner else None
    return type(op.scalar_op).__name__ if isinstance(op, Elemwise) else ""


def widened(value: Any) -> Any:
    """Numbers at full width. PyTensor stores small constants in int8 and float32."""
    if isinstance(value, np.ndarray | np.generic):
        wide = {"f": np.float64, "i": np.int64, "u": np.int64}.get(value.dtype.kind)
        return np.asarray(value, dtype=wide)
    return value


def typed(value: Array, symbol: Symbol) -> Array:
    """An array of the symbol's kind of dtype, at full width."""
    kind = np.dtype(symbol.type.dtype).kind
    return np.asarray(value, dtype={"f": np.float64, "b": bool, "c": complex}.get(kind, np.int64))


def leaf_value(symbol: Symbol) -> Any:
    if isinstance(symbol, Constant):
        return widened(symbol.data)
    if isinstance(symbol, SharedVariable):
        return widened(symbol.get_value(borrow=True))
    raise LookupError(f"the graph has a free input, {symbol.name or 'which is unnamed'}")


def resolve(
    symbols: Iterable[Symbol],
    known: dict[Symbol, Any],
    needs: Callable[[Symbol], Iterable[Symbol]],
    compute: Callable[[Symbol], None],
) -> None:
    """Fill `known` for the symbols, inputs first. A stack, since users' graphs can be deep."""
    stack = list(symbols)
    while stack:
        symbol = stack[-1]
        if symbol in known:
            stack.pop()
        elif missing := [needed for needed in needs(symbol) if needed not in known]:
            stack.extend(missing)
        else:
            compute(symbol)


def inputs_of(symbol: Symbol) -> list[Symbol]:
    return symbol.owner.inputs if symbol.owner else []


def picked(symbol: Symbol) -> Symbol | None:
    """The scalar that `stack(scalars)[2]` stands for, or None for any other symbol.

    The others must not be evaluated. PyMC leaves false assertions among the lengths of a
    multivariate random walk, and relies on its rewrites to drop them.
    """
    node = symbol.owner
    if node is None or type(node.op) is not Subtensor or symbol.type.ndim:
        return None
    stack, index = node.inputs[0].owner, node.inputs[-1]
    if stack is None or type(stack.op) is not MakeVector or not isinstance(index, Constant):
        return None
    count, place = len(stack.inputs), int(index.data)
    return stack.inputs[place] if -count <= place < count else None


def needed_for(symbol: Symbol) -> list[Symbol]:
    """The symbols that a value is worked out from."""
    return inputs_of(symbol) if (scalar := picked(symbol)) is None else [scalar]
