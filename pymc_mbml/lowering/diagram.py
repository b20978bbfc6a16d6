"""A model as its author wrote it: named quantities, what makes each, and what each reads."""

from dataclasses import dataclass
from typing import Any, Literal

from pytensor.graph.traversal import ancestors

from pymc_mbml.lowering.initial import InitialPoint, is_random, support_dimensions
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.symbols import Symbol, inputs_of, op_name, scalar_name

Role = Literal["free", "observed", "deterministic", "potential", "data"]

SHAPE_READERS = {"Shape", "Shape_i"}
DISGUISES = {"DimShuffle", "Identity", "Cast", "SpecifyShape", "ViewOp", "Squeeze"}
FUNCTION_NAMES = {"Mul": "product", "Add": "sum", "Sub": "difference", "TrueDiv": "ratio"}


@dataclass(frozen=True)
class Quantity:
    """`plate` gives the dim, if it has one, and the length of each axis over which it repeats."""

    name: str
    role: Role
    maker: str
    parents: list[str]
    plate: tuple[tuple[str | None, int], ...]


def quantities(model: Any) -> list[Quantity]:
    """Data containers are among them only where they are parameters."""
    outline = Outline(model)
    groups: dict[Role, list[Symbol]] = {
        "data": list(model.data_vars),
        "free": outline.free,
        "deterministic": outline.deterministics,
        "observed": outline.observed,
        "potential": outline.potentials,
    }
    roles = {symbol: role for role, symbols in groups.items() for symbol in symbols}
    parents = {symbol: _named_inputs(symbol, roles) for symbol in roles}
    read = {parent for each in parents.values() for parent in each}
    initial, found = InitialPoint(outline.data(), outline.standins), []
    for symbol, role in roles.items():
        if role != "data" or symbol in read:
            shape = initial.shape(symbol)[: _repeated_axes(symbol, role in ("free", "observed"))]
            dims = [*model.named_vars_to_dims.get(symbol.name, ()), *[None] * len(shape)]
            plate = tuple(zip(dims, map(int, shape), strict=False))
            names = [parent.name for parent in parents[symbol]]
            found.append(Quantity(symbol.name, role, _maker(symbol, role, roles), names, plate))
    return found


def density_axes(outline: Outline) -> dict[str, int]:
    """How many leading axes of each random variable and Potential hold separate densities."""
    axes = {rv.name: _repeated_axes(rv, True) for rv in outline.free + outline.observed}
    return axes | {symbol.name: _repeated_axes(symbol, False) for symbol in outline.potentials}


def data_names(outline: Outline) -> list[str]:
    """The data containers, and the observed variables whose values are in no container."""
    containers = list(outline.model.data_vars)
    fixed = [rv for rv, v in outline.aliases.items() if set(containers).isdisjoint(ancestors([v]))]
    return [symbol.name for symbol in containers + fixed]


def _repeated_axes(symbol: Symbol, is_variable: bool) -> int:
    return symbol.type.ndim - (support_dimensions(symbol) if is_variable else 0)


def _named_inputs(symbol: Symbol, named: dict[Symbol, Role]) -> list[Symbol]:
    """The nearest named quantities whose values it reads."""
    found, seen, pending = [], set(), inputs_of(symbol)[::-1]
    while pending:
        current = pending.pop()
        if current in seen:
            continue
        seen.add(current)
        if current in named:
            found.append(current)
        elif current.owner and op_name(current.owner) not in SHAPE_READERS:
            pending += inputs_of(current)[::-1]
    return found


def _maker(symbol: Symbol, role: Role, named: dict[Symbol, Role]) -> str:
    """The name of its distribution, or of the last function applied in it."""
    if role in ("data", "potential"):
        return role.capitalize()
    while symbol.owner and not is_random(symbol):
        name = scalar_name(symbol) or op_name(symbol.owner)
        if name not in DISGUISES:
            return "index" if "Subtensor" in name else FUNCTION_NAMES.get(name, name.lower())
        symbol = symbol.owner.inputs[0]
        if symbol in named:
            return "copy"
    if not symbol.owner:
        return "constant"
    printed = getattr(symbol.owner.op, "_print_name", [""])[0]
    return printed if printed not in ("", "Unknown") else op_name(symbol.owner).removesuffix("RV")
