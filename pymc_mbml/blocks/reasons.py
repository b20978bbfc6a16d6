"""Says, in the user's terms, why a variable belongs to no block."""

from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import quoted
from pymc_mbml.expressions.nodes import Apply, Expression, Opaque
from pymc_mbml.expressions.operations import PRODUCT
from pymc_mbml.graph import ContinuousVariable

SPOKEN = {
    "gammaln": "a shape parameter",
    "log_step": "a hard constraint",
    "power": "a power",
    "square": "a square",
}
"""For operations that the user never wrote under these names."""


def why_in_no_block(structure: Structure) -> str:
    first, *rest = structure.others
    also = f" (nor is there a block for {quoted([v.name for v in rest])})" if rest else ""
    if first.segment.support == "integer":
        return f"'{first.name}' has too many values, or joint states, to fit in a table{also}"
    return (
        f"'{first.name}' is neither conjugate nor linear-Gaussian {_where(structure, first)}{also}"
    )


def _where(structure: Structure, variable: ContinuousVariable) -> str:
    """The density in the way, looking at the variable's children before its own prior."""
    bit = variable.segment.bit
    factors = [f for f in structure.graph.factors if f.expression.variables & bit]
    for factor in sorted(factors, key=lambda factor: variable.name in factor.names):
        nodes = sorted(factor.expression.nodes, key=lambda node: not isinstance(node, Opaque))
        for node in nodes:
            if node.variables & bit and (name := _operation(node, bit)):
                own = factor.names == [variable.name]
                place = "its own prior" if own else quoted(factor.names)
                spoken = SPOKEN.get(name, name.replace("_", " "))
                return f"in {place}, where it passes through {spoken}"
    return f"in {quoted([name for factor in factors for name in factor.names])} together"


def _operation(node: Expression, bit: int) -> str:
    if isinstance(node, Opaque):
        return node.name.removesuffix("op")
    if not isinstance(node, Apply):
        return ""
    linear = node.operation is PRODUCT and not all(child.variables & bit for child in node.children)
    return "" if linear else node.operation.name
