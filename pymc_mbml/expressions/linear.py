"""Linear algebra on expressions: sums, scaling, selection, joining and matrix products."""

from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse, scaled_rows
from pymc_mbml.expressions.nodes import (
    Affine,
    Apply,
    Constant,
    Expression,
    Mapped,
    Sum,
    Term,
    affine,
    common_size,
)
from pymc_mbml.expressions.operations import PRODUCT, weighted

Operand = Expression | float

ZERO, ONE = Constant(0.0), Constant(1.0)

MERGING_REACH = 16
"""How many earlier terms of a sum a new one is compared with."""

SHALLOW = 8
"""The depth to which expressions are merged node by node, which undoes their sharing."""


def expression_of(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Constant(operand)


def parts(expression: Expression) -> tuple[Affine | Constant, list[Term]]:
    """Any expression as a linear base and weighted nonlinear terms."""
    if isinstance(expression, Sum):
        return expression.base, expression.terms
    if isinstance(expression, Affine | Constant):
        return expression, []
    return ZERO, [(np.ones(1), expression)]


def is_zero(expression: Expression) -> bool:
    if not isinstance(expression, Constant):
        return False
    offset = expression.offset
    return not (offset.size and offset[0]) and not offset.any()  # the first spares a long pass


def same(a: Expression, b: Expression) -> bool:
    """Whether two expressions are one function, row by row."""
    if a is b or type(a) is not type(b) or a.variables != b.variables:
        return a is b
    if getattr(a, "operation", None) is not getattr(b, "operation", None):
        return False
    return bool((a.fingerprint == b.fingerprint).all())


def assembled(base: Affine | Constant, terms: list[Term]) -> Expression:
    """The canonical sum, in which like terms are merged."""
    merged: list[Term] = []
    for weight, node in terms:
        if weight.size > 1 and weight[0] == weight[-1] and (weight == weight[0]).all():
            weight = weight[:1]
        for place in range(max(len(merged) - MERGING_REACH, 0), len(merged)):
            if joint := _merged((weight, node), merged[place]):
                if isinstance(joint[1], Affine | Constant):
                    base = _added_bases(base, joint[1])
                    del merged[place]
                else:
                    merged[place] = joint
                break
        else:
            merged.append((weight, node))
    merged = [(weight, node) for weight, node in merged if weight.any()]
    if not merged:
        return base
    weight, node = merged[0]
    alone = len(merged) == 1 and isinstance(base, Constant) and not base.offset.any()
    return node if alone and (weight == 1).all() else Sum(base, merged)


def _merged(first: Term, second: Term) -> Term | None:
    """Two terms as one: the same function, a common factor, or one operation on separate rows."""
    (weight, a), (other_weight, b) = first, second
    if a is b:
        return weight + other_weight, a
    if not (isinstance(a, Apply) and isinstance(b, Apply) and a.operation is b.operation):
        return None
    apart = min(weight.size, other_weight.size) > 1 and not (weight * other_weight).any()
    if apart and min(a.depth, b.depth) <= SHALLOW:
        pairs = zip(a.children, b.children, strict=True)
        children = (select(weight != 0, left, right) for left, right in pairs)
        return weight + other_weight, Apply(a.operation, *children)
    if same(a, b):
        return weight + other_weight, a
    if a.operation is not PRODUCT:
        return None
    for (common, left), (also, right) in product(
        permutations(a.children), permutations(b.children)
    ):
        if isinstance(left, Affine) and isinstance(right, Affine) and same(common, also):
            rest = add(scale(weight, left), scale(other_weight, right))
            if isinstance(rest, Affine):
                return np.ones(1), Apply(PRODUCT, common, rest)
            if isinstance(rest, Constant) and isinstance(common, Affine):
                return np.ones(1), scale(rest.offset, common)
    return None


def spread(expression: Expression, size: int) -> Any:
    """An expression of size 1 written out to `size` elements."""
    if expression.size == size:
        return expression
    base, terms = parts(expression)
    if isinstance(base, Constant) and base.size != size:
        base = Constant(np.full(size, base.offset[0]))
    elif base.size != size:
        base = base.taken(np.zeros(size, int), expression_of)  # type: ignore[assignment]
    return Sum(base, terms) if terms else base


def _added_bases(a: Affine | Constant, b: Affine | Constant) -> Affine | Constant:
    size, offset = common_size([a.size, b.size]), a.offset + b.offset
    varying = [spread(base, size) for base in (a, b) if isinstance(base, Affine)]
    if not varying or not size:
        return Constant(offset if size else ())
    if len(varying) == 1:
        return Affine(varying[0].space, varying[0].linear, offset)
    return affine(varying[0].space, varying[0].matrix + varying[1].matrix, offset)


def add(first: Operand, *others: Operand) -> Expression:
    base, terms = parts(expression_of(first))
    with np.errstate(invalid="ignore"):
        for other in others:
            other_base, other_terms = parts(expression_of(other))
            base, terms = _added_bases(base, other_base), terms + other_terms
    return assembled(base, terms)


def scale(factors: Array, expression: Expression) -> Expression:
    """Multiply by constants. A zero factor gives zero, whatever it multiplies."""
    factors = np.asarray(factors, dtype=float).reshape(-1)
    if factors.size == 1 and factors[0] == 1:
        return expression
    base, terms = parts(expression)
    # An infinite factor leaves a zero base at zero when only the terms are meant.
    offset = weighted(factors, base.offset) if base is not ZERO else base.offset
    if isinstance(base, Affine):
        base = spread(base, common_size([base.size, factors.size]))
    if isinstance(base, Affine):
        base = affine(base.space, scaled_rows(base.matrix, factors), offset)
    else:
        base = Constant(offset)
    return assembled(base, [(weight * factors, node) for weight, node in terms])


def subtract(a: Operand, b: Operand) -> Expression:
    a, b = expression_of(a), expression_of(b)
    if isinstance(a, Constant) and isinstance(b, Constant) and a.size and b.size:
        with np.errstate(invalid="ignore"):
            return Constant(a.offset - b.offset)
    return add(a, scale(-1, b))


def select(test: Array, a: Operand, b: Operand) -> Expression:
    """`a` in the rows where a constant test holds, and `b` in the others."""
    a, b = expression_of(a), expression_of(b)
    if a is b or test.all():
        return a
    if not test.any():
        return b
    if isinstance(a, Constant) and isinstance(b, Constant):
        return Constant(np.where(test, a.offset, b.offset))
    if isinstance(a, Affine) and isinstance(b, Affine) and a.linear is b.linear:
        return Affine(a.space, a.linear, np.where(test, a.offset, b.offset))
    return add(scale(test, a), scale(~test, b))


def take(expression: Expression, index: Array) -> Expression:
    """The elements at `index`. Selection moves down to the leaves, so that sharing stays local."""
    if index.size == 0:
        return Constant(())
    if index.size == expression.size and (index == np.arange(index.size)).all():
        return expression
    return _taken(index, {}, expression)


def _taken(index: Array, done: dict[Expression, Expression], node: Expression) -> Expression:
    if node.size == 1:
        return node
    if node not in done:
        result = node.taken(index, partial(_taken, index, done))
        if isinstance(result, Sum):
            result = assembled(result.base, result.terms)
        elif isinstance(result, Apply) and not result.variables:
            with np.errstate(all="ignore"):
                values = [parts(child)[0].offset for child in result.children]
                result = Constant(result.operation.function(*values))
        done[node] = result
    return done[node]


def concatenate(pieces: list[Expression], sizes: list[int]) -> Expression:
    """The pieces end to end, each broadcast to its size."""
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, Affine | Constant) for piece in pieces):
        return _joined_bases(pieces, sizes)
    if all(sizes) and (joined := _joined_alike(pieces, sizes)):
        return joined
    half = len(pieces) // 2
    first, second = (
        concatenate(pieces[:half], sizes[:half]),
        concatenate(pieces[half:], sizes[half:]),
    )
    split, index = sum(sizes[:half]), np.arange(sum(sizes))
    if split in (0, index.size):
        return first if split else second
    first, second = (
        take(first, np.minimum(index, split - 1)),
        take(second, np.maximum(index - split, 0)),
    )
    return select(index < split, first, second)


def _joined_alike(pieces: list[Any], sizes: list[int]) -> Expression | None:
    """Pieces of one form are joined child by child, in one pass however many there are."""
    forms = {(type(p), getattr(p, "operation", None), len(p.children)) for p in pieces}
    first = pieces[0]
    if len(forms) > 1 or not isinstance(first, Apply | Sum) or first.depth > SHALLOW:
        return None
    columns = zip(*(piece.children for piece in pieces), strict=True)
    children: list[Any] = [concatenate(list(column), sizes) for column in columns]
    if isinstance(first, Apply):
        return Apply(first.operation, *children)
    total = [children[0]]
    for place, child in enumerate(children[1:]):
        weights = [
            np.broadcast_to(p.terms[place][0], n) for p, n in zip(pieces, sizes, strict=True)
        ]
        total.append(scale(np.concatenate(weights), child))
    return add(*total)


def _joined_bases(pieces: list[Any], sizes: list[int]) -> Expression:
    pairs = list(zip(pieces, sizes, strict=True))
    offset = np.concatenate([np.broadcast_to(piece.offset, size) for piece, size in pairs])
    varying = [spread(piece, size) for piece, size in pairs if isinstance(piece, Affine) and size]
    if not varying:
        return Constant(offset)
    counts = [np.broadcast_to(getattr(piece, "counts", 0), size) for piece, size in pairs]
    data = np.concatenate([piece.matrix.data for piece in varying])
    columns = np.concatenate([piece.matrix.indices for piece in varying])
    starts = np.concatenate([[0], np.cumsum(np.concatenate(counts))])
    space = varying[0].space
    return affine(
        space, sparse.csr_array((data, columns, starts), (offset.size, space.size)), offset
    )


def mapped(matrix: Sparse, expression: Expression) -> Expression:
    """`matrix @ expression`."""
    rows, width = matrix.shape
    base, terms = parts(expression)
    offset = matrix @ np.broadcast_to(base.offset, width)
    pieces: list[Expression] = [Constant(offset)]
    if isinstance(base, Affine) and rows:
        pieces = [affine(base.space, matrix @ spread(base, width).matrix, offset)]
    for weight, node in terms:
        scaled = matrix @ sparse.diags_array(np.broadcast_to(weight, width), format="csr")
        pieces.append(_mapped_term(scaled, node))
    return add(*pieces)


def _mapped_term(matrix: Sparse, node: Expression) -> Expression:
    if matrix.nnz == 0:
        return ZERO
    if node.size == 1:
        return scale(matrix.sum(axis=1), node)
    if isinstance(node, Mapped):
        return Mapped(matrix @ node.matrix, node.children[0])
    if isinstance(node, Apply) and node.operation is PRODUCT:
        scalar, vector = sorted(node.children, key=lambda child: child.size)
        if scalar.size == 1:
            return Apply(PRODUCT, scalar, mapped(matrix, vector))
    return Mapped(matrix, node)
