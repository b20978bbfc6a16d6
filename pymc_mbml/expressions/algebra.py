"""Nonlinear functions of expressions, simplified so that meaning shows whatever the spelling.

Logs are pushed inwards until they meet a feature or a link function. Products and powers that
amount to a single feature become linear again.
"""

from functools import partial, reduce
from itertools import permutations
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, selection
from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.linear import (
    ONE,
    ZERO,
    Operand,
    add,
    assembled,
    expression_of,
    parts,
    same,
    scale,
    select,
    subtract,
    take,
)
from pymc_mbml.expressions.nodes import (
    Affine,
    Apply,
    Constant,
    Expression,
    Mapped,
    Sum,
    Term,
    affine,
)

FAR = 1e150
"""An argument at which every link function is 1."""

LONGEST_LOG_SUM = 64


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


def _weighted_node(expression: Expression) -> Term:
    """A multiple of one node as that multiple and the node. Anything else has weight 1."""
    base, terms = parts(expression)
    if len(terms) == 1 and not base.variables and not base.offset.any():
        return terms[0]
    return np.ones(1), expression


def _weighted_factor(expression: Expression) -> Term:
    """The same, where an array of multiples of one feature also counts."""
    if isinstance(expression, Affine) and expression.size > 1 and not expression.offset.any():
        matrix = expression.matrix
        if matrix.indices[0] == matrix.indices[-1] and (matrix.indices == matrix.indices[0]).all():
            feature = selection(matrix.indices[:1], matrix.shape[1])
            return matrix.sum(axis=1), affine(expression.space, feature, np.zeros(1))
    return _weighted_node(expression)


def multiply(left: Operand, right: Operand) -> Expression:
    a, b = expression_of(left), expression_of(right)
    if isinstance(b, Constant):
        a, b = b, a
    if isinstance(a, Constant):
        # Between constants too, zero wins on either side.
        return scale(a.offset, b) if b.variables else Constant(_annihilating(a, b))
    if isinstance(a, Affine) and isinstance(b, Affine) and not (a.counts * b.counts).any():
        fixed = a.counts == 0
        return add(scale(np.where(fixed, a.offset, 0), b), scale(np.where(fixed, 0, b.offset), a))
    (weight, a), (other_weight, b) = _weighted_factor(a), _weighted_factor(b)
    return scale(weight * other_weight, _product(a, b))


def _product(a: Expression, b: Expression) -> Expression:
    """A square comes last and outermost, so that a Gaussian term reads precision * square."""
    if (ratio := _ratio(a, b)) is not None:
        return scale(ratio, power(b, 2))
    for outer, other in ((a, b), (b, a)):
        if not is_call(outer, ops.PRODUCT):
            continue
        for inner, rest in permutations(outer.children):
            if _ratio(inner, other) is not None:
                return multiply(rest, multiply(inner, other))
        if _is_real_square(outer.children[1]):
            return multiply(multiply(outer.children[0], other), outer.children[1])
    if is_call(a, ops.EXP) and is_call(b, ops.EXP):
        return exp(add(a.children[0], b.children[0]))
    if is_call(a, ops.SQUARE) and not _is_real_square(b):
        a, b = b, a
    return _as_feature(Apply(ops.PRODUCT, a, b))


def _is_real_square(node: Expression) -> bool:
    return is_call(node, ops.SQUARE) and bool(node.variables & ~node.space.with_logs)


def _ratio(a: Expression, b: Expression) -> Array | None:
    """The constants by which `a` is a multiple of `b`, if it is one."""
    if a.variables != b.variables:
        return None
    if same(a, b):
        return np.ones(1)
    if not (isinstance(a, Affine) and isinstance(b, Affine) and a.size == b.size):
        return None
    if not (b.counts.all() and np.array_equal(a.counts, b.counts)):
        return None
    ratio = _single_entries(a)[2] / _single_entries(b)[2]
    close = partial(np.allclose, rtol=1e-14, atol=0)
    alike = np.array_equal(a.matrix.indices, b.matrix.indices) and close(a.offset, ratio * b.offset)
    return ratio if alike and close(a.matrix.data, ratio.repeat(b.counts) * b.matrix.data) else None


def _annihilating(a: Constant, b: Any) -> Array:
    if any(each.size == 1 and 0 < abs(each.offset[0]) < np.inf for each in (a, b)):
        return a.offset * b.offset
    return np.where(b.offset == 0, 0, ops.weighted(a.offset, b.offset))


def divide(left: Operand, right: Operand) -> Expression:
    a, b = expression_of(left), expression_of(right)
    if isinstance(a, Constant) and isinstance(b, Constant):
        with np.errstate(all="ignore"):
            return Constant(a.offset / b.offset)
    if a.variables and _has_exponential(b):  # exp(x) / (1 + exp(x))
        rest = subtract(b, a)
        if _nonnegative(a) and _nonnegative(rest) and len(parts(rest)[1]) <= len(parts(b)[1]):
            odds = subtract(log(a), log(rest))
            if np.isfinite(parts(odds)[0].offset).all() and _is_one_part(rest):
                return apply(ops.LOGISTIC.cdf, odds)
    return multiply(a, power(b, -1))


def _has_exponential(total: Expression) -> bool:
    return isinstance(total, Sum) and any(is_call(node, ops.EXP) for _, node in total.terms)


def _is_one_part(total: Expression) -> bool:
    return not isinstance(_weighted_node(total)[1], Sum)


def _constant_plus_exponential(total: Expression) -> tuple[Array, Expression] | None:
    """Read a sum as `factor * (1 + exp(-argument))`."""
    base, terms = parts(total)
    if len(terms) != 1 or not is_call(terms[0][1], ops.EXP) or base.variables:
        return None
    weight, node = terms[0]
    if not ((weight > 0).all() and (base.offset > 0).all()):
        return None
    return base.offset, subtract(Constant(np.log(base.offset / weight)), node.children[0])


def power(left: Operand, right: Operand) -> Expression:
    base, exponent = expression_of(left), expression_of(right)
    if isinstance(base, Constant) and exponent.variables and (base.offset > 0).all():
        return exp(scale(np.log(base.offset), exponent))
    if isinstance(base, Constant) or not isinstance(exponent, Constant):
        return apply(ops.POWER, base, exponent)
    values = exponent.offset
    if ((values == 0) | (values == 1)).all():
        return select(values == 1, base, ONE)
    squared, (weight, node) = (values == 2).all(), _weighted_node(base)
    if node is not base and (squared or (weight > 0).all()):
        return scale(weight**values, power(node, exponent))
    if is_call(base, ops.EXP):
        return exp(scale(values, base.children[0]))
    if (values == -1).all() and (logistic := _constant_plus_exponential(base)):
        return scale(1 / logistic[0], Apply(ops.LOGISTIC.cdf, logistic[1]))
    if is_call(base, ops.POWER) and _nonnegative(base.children[0]):
        return power(base.children[0], multiply(base.children[1], exponent))
    if is_call(base, ops.SQUARE) and _nonnegative(base.children[0]):
        return power(base.children[0], scale(2, exponent))
    if squared and is_call(base, ops.PRODUCT) and any(map(_nonnegative, base.children)):
        first, last = sorted(base.children, key=_nonnegative, reverse=True)
        return multiply(power(first, 2), power(last, 2))  # ((y - mu) / sigma)**2
    return _as_feature(Apply(ops.SQUARE, base) if squared else Apply(ops.POWER, base, exponent))


def _as_feature(node: Apply) -> Expression:
    """A product or power such as `1 / (2 * sqrt(v))**2` as a multiple of a feature, if it is one.

    Failing that, a power of one element is written in terms of its value.
    """
    if node.variables & ~node.space.with_logs or not all(map(_is_monomial, node.children)):
        return node
    logarithm = log(node)
    if not isinstance(logarithm, Affine | Constant):
        return node
    simple = exp(logarithm)
    if isinstance(simple, Affine | Constant) or isinstance(logarithm, Constant):
        return simple
    single, column, weight = _single_entries(logarithm)
    value = node.space.exp_of[column]
    if not (single & (value >= 0) & (weight == weight[0])).all() or weight[0] == 2:
        return node
    element = _one_per_row(logarithm, single, value, np.ones(single.size), np.zeros(1))
    return scale(np.exp(logarithm.offset), Apply(ops.POWER, element, Constant(weight[0])))


def _is_monomial(node: Expression) -> bool:
    """A quick test that rules out most expressions whose log is not linear."""
    return node.counts.max() == 1 if isinstance(node, Affine) else len(parts(node)[1]) <= 1


def _single_entries(linear: Affine) -> tuple[Array, Array, Array]:
    """Which rows read one feature, and the column and coefficient of each row's first entry."""
    first = np.minimum(linear.matrix.indptr[:-1], linear.matrix.nnz - 1)
    return linear.counts == 1, linear.matrix.indices[first], linear.matrix.data[first]


def _one_per_row(linear: Affine, rows: Array, column: Array, weight: Array, offset: Array) -> Any:
    starts = np.concatenate([[0], np.cumsum(rows)])
    matrix = sparse.csr_array((weight[rows], column[rows], starts), shape=linear.matrix.shape)
    return affine(linear.space, matrix, offset)


def exp(argument: Expression) -> Expression:
    base, terms = parts(argument)
    if terms and not base.variables and (undone := _without_logs(terms)) is not None:
        return scale(np.exp(base.offset), undone)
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


def _without_logs(terms: list[Term]) -> Expression | None:
    """The exponential of a sum in which each row is one logarithm, or none."""
    count = sum(weight for weight, _ in terms)
    if any(((weight != 0) & (weight != 1)).any() for weight, _ in terms) or np.max(count) > 1:
        return None
    pieces: list[Expression] = [Constant(1 - count)]
    for weight, node in terms:
        operation: Any = getattr(node, "operation", None)
        if operation is ops.LOG:
            undone = node.children[0]
        elif operation is ops.LOG_ONE_MINUS_EXP:
            undone = subtract(1, exp(node.children[0]))
        elif operation in ops.LOGS_OF_LINKS:
            sides = (apply(ops.LOGS_OF_LINKS[operation].cdf, side) for side in node.children)
            undone = add(1 - len(node.children), *sides)
        else:
            return None
        pieces.append(scale(weight, undone))
    return add(*pieces)


def log_one_minus_exp(argument: Expression) -> Expression:
    simple = log(subtract(1, exp(argument)))
    if any(is_call(node, ops.LOG) for _, node in parts(simple)[1]):
        return apply(ops.LOG_ONE_MINUS_EXP, argument)
    return simple


def log_add_exp(a: Expression, b: Expression) -> Expression:
    if isinstance(a, Constant):
        a, b = b, a
    if isinstance(b, Constant) and np.isfinite(b.offset).all():
        return subtract(b, apply(ops.LOGISTIC.log_cdf, subtract(b, a)))
    return apply(ops.LOG_ADD_EXP, a, b)


def log(argument: Expression) -> Expression:
    with np.errstate(all="ignore"):
        if isinstance(argument, Affine):
            return _log_of_affine(argument)
        if isinstance(argument, Sum):
            return _log_of_sum(argument)
        if isinstance(argument, Apply):
            return _log_of_call(argument)
        if isinstance(argument, Mapped):
            return _log_of_sum(Sum(ZERO, [(np.ones(1), argument)]))
    return apply(ops.LOG, argument)


def _log_of_affine(linear: Affine) -> Expression:
    space, (single, column, weight) = linear.space, _single_entries(linear)
    offset = np.broadcast_to(linear.offset, linear.size)
    plain = single & (offset == 0) & (weight > 0) & (space.log_of[column] >= 0)
    complement = single & (offset > 0) & (abs(offset + weight) <= 4e-16 * offset)
    complement &= space.log_complement_of[column] >= 0
    target = np.where(plain, space.log_of[column], space.log_complement_of[column])
    sign = np.where(plain, space.log_sign[column], 1.0)
    if not (plain | complement | (linear.counts == 0)).any():
        return Apply(ops.LOG, linear)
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
    if interval := link_interval(total):
        link, factor, upper, lower, rows = interval
        if lower is None:
            inside = apply(link.log_cdf, upper)
        else:
            inside = apply(link.log_interval, upper, lower)
        return add(Constant(np.log(factor)), scale(rows, inside))
    present = (total.base.offset != 0) | (getattr(total.base, "counts", 0) > 0)
    count = present + sum((weight != 0).astype(int) for weight, _ in total.terms)
    if any((weight < 0).any() for weight, _ in total.terms):
        return _log_of_complement(total) or Apply(ops.LOG, total)
    if (count > 1).any() or any(isinstance(node, Mapped) for _, node in total.terms):
        return _log_sum_exp(total) or Apply(ops.LOG, assembled(total.base, total.terms))
    pieces = [select(present | (count == 0), log(total.base), 0)]
    for weight, node in total.terms:
        pieces.append(select(weight != 0, add(Constant(np.log(weight)), log(node)), 0))
    return add(*pieces)


def _log_of_complement(total: Sum) -> Expression | None:
    """The log of a sum whose rows are exp(x) or 1 - exp(x), as in a Bernoulli likelihood."""
    (weight, node), offset = total.terms[0], total.base.offset
    if len(total.terms) > 1 or total.base.variables or not is_call(node, ops.EXP):
        return None
    if not ((offset == np.maximum(-weight, 0)) & (weight != 0)).all():
        return None
    logs = select(weight > 0, node.children[0], Apply(ops.LOG_ONE_MINUS_EXP, node.children[0]))
    return add(Constant(np.log(abs(weight))), logs)


def _log_sum_exp(total: Sum) -> Expression | None:
    """The log of a sum of exponentials, kept in log space so that none of them underflows."""
    terms = [each for term in total.terms for each in _written_out(*term)]
    if not any(is_call(node, ops.EXP) for _, node in terms):
        return None
    if not all((w >= 0).all() and _nonnegative(n) for w, n in [*terms, (np.ones(1), total.base)]):
        return None
    logs = [select(w != 0, add(Constant(np.log(w)), log(node)), -np.inf) for w, node in terms]
    if total.base.variables or total.base.offset.any():
        logs.append(log(total.base))
    return reduce(log_add_exp, logs)


def _written_out(weight: Array, node: Expression) -> list[Term]:
    if not (isinstance(node, Mapped) and is_call(node.children[0], ops.EXP)):
        return [(weight, node)]
    matrix, counts = node.matrix, np.diff(node.matrix.indptr)
    if counts.max() > LONGEST_LOG_SUM:
        return [(weight, node)]
    places = (np.minimum(matrix.indptr[:-1] + k, matrix.nnz - 1) for k in range(counts.max()))
    return [
        (weight * matrix.data[at] * (counts > k), take(node.children[0], matrix.indices[at]))
        for k, at in enumerate(places)
    ]


def link_interval(total: Expression) -> tuple[ops.Link, Array, Expression, Any, Array] | None:
    """Read a sum as `factor * (F(upper) - F(-lower))` for a link F, with constants off `rows`."""
    base, terms = parts(total)
    operations = {getattr(node, "operation", None) for _, node in terms}
    if base.variables or len(operations) != 1 or not operations <= ops.LINKS.keys():
        return None
    offset, factor, count = base.offset, np.zeros(1), np.zeros(1, int)
    ends: list[Expression] = [Constant(FAR), Constant(FAR)]
    for weight, node in terms:
        active = weight != 0
        if (
            count.any()
            and (active & (count > 0) & (abs(abs(weight) - factor) > 1e-13 * factor)).any()
        ):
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
