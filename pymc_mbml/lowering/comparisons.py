"""Puts the hard comparisons inside a log density into their plainest form."""

from dataclasses import replace

import numpy as np

from pymc_mbml.arrays import Array, scaled_rows
from pymc_mbml.expressions import algebra, linear
from pymc_mbml.expressions.nodes import Affine, Apply, Constant, Expression, LinearMap, Term
from pymc_mbml.expressions.operations import LOGS_OF_LINKS, STEP
from pymc_mbml.lowering.plate import Plate, Tensor


def tidied(term: Tensor, orders: set[int]) -> list[Tensor]:
    """Terms that add up to this one, given the comparisons that `orders` enforces anyway.

    A comparison leaves a term with which it does not share its variables, so that each term is a
    function of as few predictors as can be.
    """
    if not isinstance(term, Plate):
        return [term]
    base, terms = linear.parts(term.pool)
    if not any(getattr(node, "operation", None) in LOGS_OF_LINKS for _, node in terms):
        return [term]
    steps: list[Term] = []
    others: list[Term] = []
    for weight, node in terms:
        if _is_step(node) and (weight >= 0).all():
            steps.append((weight * ~np.isin(_direction(node), list(orders)), node))
        else:
            others.append((weight, _one_sided(node)))
    steps = _paired([(weight, node) for weight, node in steps if weight.any()])
    rest = linear.assembled(base, others)
    if not steps or term.ports:
        return [replace(term, pool=linear.assembled(base, others + steps))]
    if not rest.variables:
        rest, steps = linear.assembled(base, steps[:1]), steps[1:]
        apart = steps
    else:
        apart = [step for step in steps if step[1].variables != rest.variables]
        rest = linear.assembled(
            base, others + [s for s in steps if s[1].variables == rest.variables]
        )
    pools = [rest, *(linear.assembled(linear.ZERO, [step]) for step in apart)]
    return [replace(term, pool=pool) for pool in pools]


def orders_in(term: Tensor) -> set[int]:
    """A hash of each comparison that the term enforces."""
    if isinstance(term, Plate) and _is_step(term.pool):
        return set(_direction(term.pool).tolist())
    return set()


def _is_step(node: Expression) -> bool:
    return algebra.is_call(node, STEP.log_cdf) and isinstance(node.children[0], Affine)


def _direction(step: Expression) -> Array:
    """A hash of each comparison, which a positive factor does not change."""
    (gap,) = step.children
    assert isinstance(gap, Affine)
    length = np.where(gap.counts > 0, abs(gap.matrix).sum(axis=1), 1)
    unit = LinearMap(scaled_rows(gap.matrix.sorted_indices(), 1 / length))
    return Affine(gap.space, unit, gap.offset / length).fingerprint


def _one_sided(node: Expression) -> Expression:
    """An interval that is open at one end in every row is a distribution function."""
    link = LOGS_OF_LINKS.get(node.operation) if isinstance(node, Apply) else None
    if link is None or len(node.children) == 1:
        return node
    for end, other in (node.children, node.children[::-1]):
        if (linear.parts(end)[0].offset >= algebra.FAR).all():
            return Apply(link.log_cdf, linear.spread(other, node.size))
    ends = (
        linear.select(linear.parts(end)[0].offset == np.inf, algebra.FAR, end)
        for end in node.children
    )
    return Apply(link.log_interval, *ends)


def _paired(steps: list[Term]) -> list[Term]:
    """Two comparisons that bound one predictor from both sides are an interval."""
    if len(steps) != 2 or not np.array_equal(steps[0][0] != 0, steps[1][0] != 0):
        return steps
    ends = [node.children[0] for _, node in steps]
    if not isinstance(linear.add(*ends), Constant):
        return steps
    return [(steps[0][0], Apply(STEP.log_interval, *ends))]
