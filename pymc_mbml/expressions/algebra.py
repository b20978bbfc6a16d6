"""Nonlinear functions of expressions, simplified so that meaning shows whatever the spelling.

Logs are pushed inwards until they meet a feature or a link function. Products and powers that
amount to a single feature become linear again. Comparisons that bounds can decide are decided.
"""

from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array
from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.linear import (
    ONE,
    Operand,
    add,
    expression_of,
    parts,
    scale,
    select,
    subtract,
)
from pymc_mbml.expressions.nodes import Affine, Apply, Constant, Expression, Sum, affine

FAR = 1e150
"""An argument at which every link function is 1."""


def apply(operation: ops.Operation, *operands: Operand) -> Expression:
    """The operation as it stands, computed at once if its arguments are constants."""
    arguments: list[Any] = [expression_of(operand) for operand in operands]
    if all(isinstance(argument, Constant) for argument in arguments):
        with np.errstate(all="ignore"):
            return Constant(operation.function(*(argument.offset for argument in arguments)))
    return Apply(operation, *arguments)


def is_call(node: Expression, operation: ops.Operation) -> bool:
    return isinstance(node, Apply) and node.operation is operation


def _nonnegative(expression: Expression) -> bool:
    return bool((expression.bounds[0] >= 0).all())


def multiply(left: Operand, right: Operand) -> Expression:
    a, b = expression_of(left), expression_of(right)
    if isinstance(b, Constant):
        a, b = b, a
    if isinstance(a, Constant):
        # Between constants too, zero wins on either side.
        return scale(a.offset, b) if b.variables else Constant(_annihilating(a, b))
    if a is b:
        return power(a, 2)
    if isinstance(a, Affine) and isinstance(b, Affine) and not (a.counts * b.counts).any():
        fixed = a.counts == 0
        return add(scale(np.where(fixed, a.offset, 0), b), scale(np.where(fixed, 0, b.offset), a))
    return _as_feature(Apply(ops.PRODUCT, a, b))


def _annihilating(a: Constant, b: Any) -> Array:
    return np.where(b.offset == 0, 0, ops.weighted(a.offset, b.offset))


def divide(left: Operand, right: Operand) -> Expression:
    a, b = expression_of(left), expression_of(right)
    if isinstance(a, Constant) and isinstance(b, Constant):
        with np.errstate(all="ignore"):
            return Constant(a.offset / b.offset)
    if isinstance(a, Constant):
        base, terms = parts(b)
        if len(terms) == 1 and is_call(terms[0][1], ops.EXP) and not base.variables:
            weight, node = terms[0]
            if (weight > 0).all() and (base.offset > 0).all():  # 1 / (1 + exp(-x))
                argument = subtract(Constant(np.log(base.offset / weight)), node.children[0])
                return scale(a.offset / base.offset, Apply(ops.LOGISTIC.cdf, argument))
    return multiply(a, power(b, -1))


def power(left: Operand, right: Operand) -> Expression:
    base, exponent = expression_of(left), expression_of(right)
    if isinstance(base, Constant) or not isinstance(exponent, Constant):
        return apply(ops.POWER, base, exponent)
    values = exponent.offset
    if ((values == 0) | (values == 1)).all():
        return select(values == 1, base, ONE)
    if is_call(base, ops.EXP):
        return exp(scale(values, base.children[0]))
    if (values == 2).all():
        return _as_feature(Apply(ops.SQUARE, base))
    return _as_feature(Apply(ops.POWER, base, exponent))


def _as_feature(node: Apply) -> Expression:
    """A product or power such as `1 / (2 * sqrt(v))**2` as a multiple of a feature, if it is one."""
    if node.variables & ~node.space.with_logs:
        return node
    logarithm = log(node)
    if isinstance(logarithm, Affine | Constant):
        simple = exp(logarithm)
        if isinstance(simple, Affine | Constant):
            return simple
    return node


def _single_entries(linear: Affine) -> tuple[Array, Array, Array]:
    """Which rows read one feature, and the column and coefficient of each row's first entry."""
    first = np.minimum(linear.matrix.indptr[:-1], linear.matrix.nnz - 1)
    return linear.counts == 1, linear.matrix.indices[first], linear.matrix.data[first]


def _one_per_row(linear: Affine, rows: Array, column: Array, weight: Array, offset: Array) -> Any:
    starts = np.concatenate([[0], np.cumsum(rows)])
    matrix = sparse.csr_array((weight[rows], column[rows], starts), shape=linear.matrix.shape)
    return affine(linear.space, matrix, offset)


def exp(argument: Expression) -> Expression:
    if is_call(argument, ops.LOG):
        return argument.children[0]
    if isinstance(argument, Affine) and not argument.variables & ~argument.space.with_logs:
        space, (single, column, weight) = argument.space, _single_entries(argument)
        factor = np.broadcast_to(np.exp(argument.offset), argument.size)
        rising, falling = abs(weight - 1) < 1e-14, abs(weight + 1) < 1e-14
        complement = single & rising & (space.complement_of_exp[column] >= 0)
        target = np.select(
            [complement, single & rising, single & falling],
            [space.complement_of_exp[column], space.exp_of[column], space.exp_of_negative[column]],
            -1,
        )
        fixed = (argument.counts == 0) | (factor == 0)
        if (fixed | (target >= 0)).all():
            signed = np.where(complement, -factor, factor)
            return _one_per_row(
                argument, ~fixed, target, signed, np.where(fixed | complement, factor, 0)
            )
    return apply(ops.EXP, argument)


def log(argument: Expression) -> Expression:
    with np.errstate(all="ignore"):
        if isinstance(argument, Affine):
            return _log_of_affine(argument)
        if isinstance(argument, Sum):
            return _log_of_sum(argument)
        if isinstance(argument, Apply):
            return _log_of_call(argument)
    return apply(ops.LOG, argument)


def _log_of_affine(linear: Affine) -> Expression:
    space, (single, column, weight) = linear.space, _single_entries(linear)
    offset = np.broadcast_to(linear.offset, linear.size)
    plain = single & (offset == 0) & (weight > 0) & (space.log_of[column] >= 0)
    complement = single & (offset > 0) & (abs(offset + weight) <= 4e-16 * offset)
    complement &= space.log_complement_of[column] >= 0
    target = np.where(plain, space.log_of[column], space.log_complement_of[column])
    sign = np.where(plain, space.log_sign[column], 1.0)
    known = _one_per_row(
        linear, plain | complement, target, sign, np.log(np.where(plain, weight, offset))
    )
    return select(plain | complement | (linear.counts == 0), known, Apply(ops.LOG, linear))


def _log_of_call(call: Apply) -> Expression:
    operation, first, last = call.operation, call.children[0], call.children[-1]
    if operation is ops.EXP:
        return first
    if operation in ops.LINKS:
        return Apply(ops.LINKS[operation].log_cdf, first)
    if operation is ops.PRODUCT and _nonnegative(first) and _nonnegative(last):
        return add(log(first), log(last))
    if operation is ops.POWER and _nonnegative(first) and (first.smooth or not last.variables):
        return multiply(last, log(first))
    if operation is ops.SQUARE and _nonnegative(first):
        return scale(2, log(first))
    return Apply(ops.LOG, call)


def _log_of_sum(total: Sum) -> Expression:
    if interval := _link_interval(total):
        link, factor, upper, lower, rows = interval
        if lower is None:
            inside = apply(link.log_cdf, upper)
        else:
            inside = apply(link.log_interval, upper, lower)
        return add(Constant(np.log(factor)), scale(rows, inside))
    present = (total.base.offset != 0) | (getattr(total.base, "counts", 0) > 0)
    count = present + sum((weight != 0).astype(int) for weight, _ in total.terms)
    if (count > 1).any() or any((weight < 0).any() for weight, _ in total.terms):
        return Apply(ops.LOG, total)
    pieces = [select(present | (count == 0), log(total.base), 0)]
    for weight, node in total.terms:
        pieces.append(select(weight != 0, add(Constant(np.log(weight)), log(node)), 0))
    return add(*pieces)


def _link_interval(total: Expression) -> tuple[ops.Link, Array, Expression, Any, Array] | None:
    """Read a sum as `factor * (F(upper) - F(-lower))` for a link F, with constants off `rows`."""
    base, terms = parts(total)
    operations = {getattr(node, "operation", None) for _, node in terms}
    if base.variables or len(operations) != 1 or not operations <= ops.LINKS.keys():
        return None
    offset, factor, count = base.offset, np.zeros(1), np.zeros(1, int)
    ends: list[Expression] = [Constant(FAR), Constant(FAR)]
    for weight, node in terms:
        active = weight != 0
        if (active & (count > 0) & ~np.isclose(abs(weight), factor, rtol=1e-13, atol=0)).any():
            return None
        flipped = scale(np.sign(weight), node.children[0])  # -F(x) = F(-x) - 1
        ends = [select(active & (count == place), flipped, end) for place, end in enumerate(ends)]
        offset = offset + np.minimum(weight, 0)
        factor, count = np.where(active, abs(weight), factor), count + active
    rows = count > 0
    if (count > 2).any() or (rows & (abs(offset + (count - 1) * factor) > 1e-13 * factor)).any():
        return None
    link = ops.LINKS[terms[0][1].operation]  # type: ignore[attr-defined]
    return (
        link,
        np.where(rows, factor, offset),
        ends[0],
        ends[1] if (count > 1).any() else None,
        rows,
    )


def greater(left: Operand, right: Operand, or_equal: bool = False) -> Expression:
    """1 where left exceeds right, else 0."""
    a, b = expression_of(left), expression_of(right)
    operation = ops.AT_LEAST if or_equal else ops.GREATER
    if not (a.variables or b.variables):
        return apply(operation, a, b)
    gap = subtract(a, b)
    lower, upper = gap.bounds
    # A smooth function of continuous variables meets any one value with probability zero.
    tieless = gap.smooth and not gap.variables & (a.space or b.space).integers
    fixed = (lower == upper) | (not tieless)
    true = np.where(fixed & (not or_equal), lower > 0, lower >= 0)
    false = np.where(fixed & or_equal, upper < 0, upper <= 0)
    if (true | false).all():
        return Constant(true)
    if not tieless:
        return select(true | false, Constant(true), apply(operation, a, b))
    if _is_positive_interval(gap):
        return ONE
    return select(true | false, Constant(true), _step(gap))


def _is_positive_interval(total: Expression) -> bool:
    """Whether each row is one link value, or a difference of two whose arguments never cross."""
    interval = _link_interval(total)
    if interval is None or interval[3] is None:
        return False
    _, factor, upper, lower, _ = interval
    apart = (lower.bounds[0] == FAR) | (add(upper, lower).bounds[0] > 0)
    return bool((apart & (factor > 0)).all())


def _step(gap: Expression) -> Expression:
    base, terms = parts(gap)
    if len(terms) == 1 and is_call(terms[0][1], ops.ABS) and not base.variables:
        weight, (inner,) = terms[0][0], terms[0][1].children
        if ((weight * base.offset) < 0).all() and len(set(weight > 0)) == 1:  # |x| within a margin
            margin = Constant(-base.offset / weight)
            sides = (
                Apply(ops.STEP.cdf, side) for side in (subtract(margin, inner), add(margin, inner))
            )
            inside = add(-1, *sides)
            return inside if weight[0] < 0 else subtract(1, inside)
    return apply(ops.STEP.cdf, gap)


def equal(left: Operand, right: Operand) -> Expression:
    a, b = expression_of(left), expression_of(right)
    if a.variables or b.variables:
        gap = subtract(a, b)
        if isinstance(gap, Affine) and not gap.variables & gap.space.integers:
            return Constant((gap.counts == 0) & (gap.offset == 0))
        lower, upper = gap.bounds
        if gap.smooth and not gap.variables & (a.space or b.space).integers:
            if ((lower >= 0) | (upper <= 0)).all():
                return Constant((lower == 0) & (upper == 0))
    return apply(ops.EQUAL, a, b)


def switch(test: Expression, when_true: Operand, when_false: Operand) -> Expression:
    """Choose by a test whose values are 0 and 1."""
    a, b = expression_of(when_true), expression_of(when_false)
    if isinstance(test, Constant):
        return select(test.offset != 0, a, b)
    if isinstance(b, Constant) and (b.offset == -np.inf).all():
        return add(a, log(test))
    if isinstance(a, Constant) and (a.offset == -np.inf).all():
        return add(b, log(subtract(1, test)))
    if (
        isinstance(a, Constant)
        and isinstance(b, Constant)
        and np.isfinite(a.offset - b.offset).all()
    ):
        return add(b, scale(a.offset - b.offset, test))
    chosen = Apply(ops.SWITCH, test, a, b)
    lower, upper = test.bounds
    return select(lower == upper, select(lower != 0, a, b), chosen)
