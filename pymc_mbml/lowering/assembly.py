"""Joins small factors, and keeps all that is unchanged from one lowering to the next."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from pymc_mbml.arrays import distinct_rows
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.nodes import Affine, Apply, Constant, Expression, LinearMap, Sum
from pymc_mbml.graph import Factor, Scope
from pymc_mbml.lowering.equality import same

SMALL_FACTOR = 2_000
"""Rows below which factors of one form are joined, since Python's overhead would dominate."""


class Assembly:
    """Solvers cache by identity, so an equal factor, scope or matrix stays the same object."""

    def __init__(self) -> None:
        self._groups: dict[Factor, Any] = {}
        self._made: dict[tuple[Factor, ...], Factor] = {}
        self._by_source: dict[tuple[str, int], Factor] = {}

    def finished(self, factors: list[Factor]) -> list[Factor]:
        """The factors of the graph."""
        self._groups = {f: self._groups.get(f) or _group(f) for f in factors}
        groups = defaultdict(list)
        for member, form in self._groups.items():
            groups[form].append(member)
        made: dict[tuple[Factor, ...], Factor] = {}
        by_source, seen = {}, Counter[str]()
        for group in groups.values():
            for members in [tuple(group)] if len(group) > 3 else [(each,) for each in group]:
                name = members[0].sources[0].name
                seen[name] += 1
                factor = self._made.get(members)
                if factor is None:
                    factor = _joined(members) if len(members) > 1 else members[0]
                    factor = _sharing(factor, self._by_source.get((name, seen[name])))
                made[members] = by_source[name, seen[name]] = factor
        for retired in set(self._made.values()) - set(made.values()):
            if retired.kind.size >= SMALL_FACTOR:
                retired.derived.clear()  # it points back to the factor, and would keep its memory
        self._made, self._by_source = made, by_source
        return list(made.values())


def _sharing(new: Factor, old: Factor | None) -> Factor:
    """A new factor that shares with the old one all that they have in common."""
    if old is None:
        return new
    if new.scope and old.scope and new.scope.same_as(old.scope):
        new.scope = old.scope
    maps = [node.linear for node in old.expression.nodes if isinstance(node, Affine)]
    for node in new.expression.nodes:
        if isinstance(node, Affine) and not any(node.linear is each for each in maps):
            node.linear = next((each for each in maps if _equal(each, node.linear)), node.linear)
            node.matrix = node.linear.matrix
    alike = new.scope is old.scope and new.sources == old.sources and new.kinds == old.kinds
    alike &= new.expression.depth <= linear.SHALLOW
    if alike and _identical(new.expression, old.expression) and np.array_equal(new.kind, old.kind):
        return old
    return new


def _equal(a: LinearMap, b: LinearMap) -> bool:
    if a.matrix.shape != b.matrix.shape:
        return False
    names = "data", "indices", "indptr"
    return all(np.array_equal(getattr(a.matrix, n), getattr(b.matrix, n)) for n in names)


def _identical(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or len(a.children) != len(b.children):
        return a is b
    if isinstance(a, Affine | Constant):
        same_map = getattr(a, "linear", None) is getattr(b, "linear", None)
        return same_map and same(a.offset, b.offset)
    if isinstance(a, Sum):
        alike = all(np.array_equal(u, v) for (u, _), (v, _) in zip(a.terms, b.terms, strict=True))
    else:
        alike = isinstance(a, Apply) and a.operation is b.operation
    return alike and all(map(_identical, a.children, b.children))


def _group(factor: Factor) -> Any:
    """What the small factors that a Python loop makes have in common."""
    if factor.kind.size >= SMALL_FACTOR or len(factor.expression.nodes) >= 20:
        return factor
    sizes = factor.scope and factor.scope.sizes
    return _form(factor.expression), factor.outcomes, sizes, factor.sources[0].is_data


def _form(node: Expression) -> Any:
    """What two expressions must share to be joined without growing."""
    if isinstance(node, Apply):
        return node.operation, *map(_form, node.children)
    if isinstance(node, Sum):
        return tuple(map(_form, node.children))
    if isinstance(node, Affine):
        return frozenset(segment.support for segment in node.space.within(node.variables))
    return None if isinstance(node, Constant) else node


def _joined(factors: tuple[Any, ...]) -> Factor:
    firsts = np.cumsum([0] + [factor.kinds for factor in factors])
    kind = np.concatenate(
        [factor.kind + first for factor, first in zip(factors, firsts, strict=False)]
    )
    sizes = [factor.kinds * factor.outcomes for factor in factors]
    expression = linear.spread(
        linear.concatenate([f.expression for f in factors], sizes), sum(sizes)
    )
    scope = factors[0].scope
    if scope is not None:
        scopes = [factor.scope for factor in factors]
        starts = np.cumsum([0] + [len(each.outcome_of) for each in scopes])
        pattern = np.concatenate(
            [each.pattern + start for each, start in zip(scopes, starts, strict=False)]
        )
        outcome_of = np.vstack([each.outcome_of for each in scopes])
        first, place = distinct_rows(outcome_of)
        ports = np.hstack([each.ports for each in scopes])
        scope = Scope(ports, scope.sizes, place[pattern], outcome_of[first], scope.outcomes)
    return Factor([f.sources[0] for f in factors], kind, int(firsts[-1]), expression, scope)
