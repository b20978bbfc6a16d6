"""Comparisons and choices. Those that bounds can decide are decided."""

import numpy as np

from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.algebra import FAR, apply, is_call, link_interval, log
from pymc_mbml.expressions.linear import Operand, add, expression_of, parts, scale, select, subtract
from pymc_mbml.expressions.nodes import Affine, Apply, Constant, Expression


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
    return select(true | false, Constant(true), _interval_is_positive(gap) or _step(gap))


def _interval_is_positive(total: Expression) -> Expression | None:
    """A difference of two link values is positive where their arguments do not cross."""
    interval = link_interval(total)
    if interval is None or interval[3] is None:
        return None
    _, factor, upper, lower, rows = interval
    two_sided = rows & (lower.bounds[0] < FAR) & (upper.bounds[0] < FAR)
    return select(two_sided, greater(add(upper, lower), 0), Constant(factor > 0))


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
    if isinstance(a, Constant):
        a, b = b, a
    if isinstance(a, Constant):
        return apply(ops.EQUAL, a, b)
    gap = subtract(a, b)
    base, terms = parts(gap)
    if len(terms) == 1 and is_call(terms[0][1], ops.STEP.cdf) and not base.variables:
        below, above = 1.0 * (base.offset == 0), base.offset + terms[0][0] == 0
        return add(Constant(below), scale(above - below, terms[0][1]))
    if not gap.smooth or gap.variables & a.space.integers:
        return apply(ops.EQUAL, a, b)
    if isinstance(b, Constant) and np.isinf(b.offset).all():
        return Constant(parts(a)[0].offset == b.offset)
    if isinstance(gap, Affine):
        return Constant((gap.counts == 0) & (gap.offset == 0))
    lower, upper = gap.bounds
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
