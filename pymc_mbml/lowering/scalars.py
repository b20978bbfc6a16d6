"""PyTensor's elementwise operations, as functions of expressions."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.algebra import (
    apply,
    divide,
    exp,
    log,
    log_one_minus_exp,
    multiply,
    power,
)
from pymc_mbml.expressions.linear import add, scale, subtract
from pymc_mbml.expressions.logic import equal, greater, switch
from pymc_mbml.expressions.nodes import Constant, Expression
from pymc_mbml.lowering.numpy_forms import scalar_function
from pymc_mbml.lowering.symbols import Node, typed

ROOT_TWO = np.sqrt(2)


def negation(test: Expression) -> Expression:
    return subtract(1, test)


def either(a: Expression, b: Expression) -> Expression:
    return negation(multiply(negation(a), negation(b)))


def maximum(a: Expression, b: Expression) -> Expression:
    if isinstance(decided := greater(a, b, or_equal=True), Constant):
        return switch(decided, a, b)
    return apply(ops.MAXIMUM, a, b)


def minimum(a: Expression, b: Expression) -> Expression:
    return scale(-1, maximum(scale(-1, a), scale(-1, b)))


def truth(value: Expression) -> Expression:
    return negation(equal(value, 0))


ARITHMETIC: dict[str, Callable[..., Expression]] = {
    "Add": add,
    "Sub": subtract,
    "Neg": lambda a: scale(-1, a),
    "Mul": lambda *factors: reduce(multiply, factors),
    "TrueDiv": divide,
    "Reciprocal": lambda a: divide(1, a),
    "Pow": power,
    "Sqr": lambda a: power(a, 2),
    "Sqrt": lambda a: power(a, 0.5),
    "Exp": exp,
    "Expm1": lambda a: subtract(exp(a), 1),
    "Log": log,
    "Log2": lambda a: scale(1 / np.log(2), log(a)),
    "Log10": lambda a: scale(1 / np.log(10), log(a)),
    "Log1p": lambda a: log(add(1, a)),
    "Log1mexp": log_one_minus_exp,
    "Sigmoid": lambda a: apply(ops.LOGISTIC.cdf, a),
    "Softplus": lambda a: scale(-1, apply(ops.LOGISTIC.log_cdf, scale(-1, a))),
    "Erf": lambda a: subtract(scale(2, apply(ops.PROBIT.cdf, scale(ROOT_TWO, a))), 1),
    "Erfc": lambda a: scale(2, apply(ops.PROBIT.cdf, scale(-ROOT_TWO, a))),
    "Tanh": lambda a: apply(ops.TANH, a),
    "GammaLn": lambda a: apply(ops.GAMMALN, a),
    "Abs": lambda a: a if (a.bounds[0] >= 0).all() else apply(ops.ABS, a),
    "Sign": lambda a: subtract(greater(a, 0), greater(0, a)),
    "GT": greater,
    "GE": lambda a, b: greater(a, b, or_equal=True),
    "LT": lambda a, b: greater(b, a),
    "LE": lambda a, b: greater(b, a, or_equal=True),
    "EQ": equal,
    "NEQ": lambda a, b: negation(equal(a, b)),
    "Maximum": maximum,
    "Minimum": minimum,
    "Clip": lambda a, low, high: maximum(minimum(a, high), low),
    "Identity": lambda a: a,
    "Second": lambda _, b: b,
}
ARITHMETIC |= {"ScalarMaximum": maximum, "ScalarMinimum": minimum}
LOGIC: dict[str, Callable[..., Expression]] = {"AND": multiply, "OR": either, "Invert": negation}
SMOOTH = {
    "Sin", "Cos", "Tan", "ArcTan", "ArcSin", "ArcCos", "Sinh", "Cosh", "ArcSinh", "ArcCosh",
    "ArcTanh", "Erfcx", "Erfinv", "Erfcinv", "Psi", "Gamma", "Exp2", "GammaInc", "GammaIncC",
    "BetaInc", "I0", "I1", "I0e", "I1e", "Ive", "Kve", "Owens_t",
}  # fmt: skip
TRUNCATE = ops.Operation("truncate", np.trunc, smooth=False)


@cache
def _other_operation(scalar_op: Any, dtypes: tuple[str, ...]) -> ops.Operation:
    name, function = type(scalar_op).__name__, scalar_function(scalar_op)

    def on_floats(*arrays: Any) -> Any:
        return 1.0 * function(*(a.astype(dtype) for a, dtype in zip(arrays, dtypes, strict=True)))

    return ops.Operation(name.lower(), on_floats, smooth=name in SMOOTH)


def elementwise_function(node: Node) -> Callable[..., Expression]:
    """The function of expressions that an Elemwise node computes."""
    scalar_op, name = node.op.scalar_op, type(node.op.scalar_op).__name__
    kinds = [np.dtype(symbol.type.dtype).kind for symbol in node.inputs]
    result = np.dtype(node.outputs[0].type.dtype).kind

    def function(*pools: Any) -> Expression:
        if all(isinstance(pool, Constant) for pool in pools):
            arrays = (
                typed(pool.offset, symbol) for pool, symbol in zip(pools, node.inputs, strict=True)
            )
            with np.errstate(all="ignore"):
                return Constant(typed(scalar_function(scalar_op)(*arrays), node.outputs[0]))
        if name == "Switch":
            return switch(pools[0] if kinds[0] == "b" else truth(pools[0]), *pools[1:])
        if name == "Cast":
            if result == "b" and kinds != ["b"]:
                return truth(pools[0])
            return apply(TRUNCATE, pools[0]) if kinds == ["f"] and result != "f" else pools[0]
        if name == "Add" and result == "b":
            return reduce(either, pools)
        if name in LOGIC and set(kinds) == {"b"}:
            return LOGIC[name](*pools)
        if name in ARITHMETIC:
            return ARITHMETIC[name](*pools)
        dtypes = tuple({"f": "float64", "b": "bool"}.get(kind, "int64") for kind in kinds)
        return apply(_other_operation(scalar_op, dtypes), *pools)

    return function
