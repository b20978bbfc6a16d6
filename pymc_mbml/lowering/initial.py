"""PyMC's initial point, the shapes of random variables, and dispersed points to start from."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType

from pymc_mbml.arrays import Array
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.numpy_forms import Batch
from pymc_mbml.lowering.symbols import Symbol, needed_for, resolve, typed


def is_random(symbol: Symbol) -> bool:
    kinds = RandomVariable | SymbolicRandomVariable | MeasurableOp
    return (
        bool(symbol.owner)
        and isinstance(symbol.owner.op, kinds)
        and isinstance(symbol.type, TensorType)
    )


def distribution_name(rv: Symbol) -> str:
    """A key such as "normal" or "RandomWalkRV"."""
    op = rv.owner.op
    custom = "Custom" in type(op).__name__ or any("Custom" in c.__name__ for c in type(op).__mro__)
    if custom:
        return "CustomDist"
    return op.name if isinstance(op, RandomVariable) else type(op).__name__


def support_dimensions(rv: Symbol) -> int:
    return getattr(rv.owner.op, "ndim_supp", 0) or 0


def _typical_value(rv: Symbol) -> Symbol:
    if distribution_name(rv) != "AutoRegressiveRV":
        return support_point(rv)
    # PyMC's own value is the same, but runs the whole process to learn its shape.
    start, steps = support_point(rv.owner.inputs[2]), rv.owner.inputs[3]
    return start[..., -1:] + pt.zeros(steps + rv.owner.op.ar_order)


class InitialPoint(Evaluator):
    """Evaluates symbols with every random variable at a typical value, and data at the data.

    `standins` maps each random variable met so far to the symbol that stands for it. It lasts as
    long as the model, since building these graphs is slow.
    """

    def __init__(self, data: dict[Symbol, Any], standins: dict[Symbol, Symbol | None]) -> None:
        super().__init__(data)
        self.standins = standins
        self.consulted: set[Symbol] = set()

    def __call__(self, symbol: Symbol) -> Any:
        self.consulted.add(symbol)
        with np.errstate(all="ignore"):
            resolve([symbol], self.known, self._needs, self._compute)
        return self.known[symbol]

    def _standin(self, symbol: Symbol) -> Symbol | None:
        if symbol not in self.standins and is_random(symbol):
            try:
                point = _typical_value(symbol)
                circular = symbol in ancestors([point], blockers=symbol.owner.inputs)
            except (NotImplementedError, TypeError):
                point, circular = None, True
            self.standins[symbol] = None if circular else point
        return self.standins.get(symbol)

    def _needs(self, symbol: Symbol) -> list[Symbol]:
        standin = self._standin(symbol)
        needed = needed_for(symbol) if standin is None else [standin]
        self.consulted.update(needed)
        return needed

    def _compute(self, symbol: Symbol) -> None:
        standin = self._standin(symbol)
        if standin is None:
            super()._compute(symbol)
        else:
            self.known[symbol] = typed(self.known[standin], symbol)

    def shape(self, symbol: Symbol) -> tuple[int, ...]:
        if None not in symbol.type.shape:
            return tuple(symbol.type.shape)
        op = symbol.owner.op if symbol.owner else None
        scalar = isinstance(op, RandomVariable) and op.ndim_supp == 0
        if scalar and (size := self(symbol.owner.inputs[1])) is not None:
            return tuple(int(length) for length in size)
        if type(op).__name__ == "DiscreteMarkovChainRV":
            *batch, lags = self.shape(symbol.owner.inputs[2])
            return (*batch, lags + int(self(symbol.owner.inputs[1])))
        if type(op).__name__ == "RandomWalkRV":
            start, _, steps = symbol.owner.inputs
            lengths = list(self.shape(start)[1:])  # the start has time as its first axis
            lengths.insert(len(lengths) - support_dimensions(start), int(self(steps)) + 1)
            return tuple(lengths)
        return self(symbol).shape


def prior_draws(
    variables: list[Symbol],
    initial: InitialPoint,
    known: dict[Symbol, Any],
    batch: int,
    rng: np.random.Generator,
) -> dict[Symbol, Array]:
    """Draws from the priors, in the model's order, or the initial point where none is cheap."""
    evaluator = Evaluator(known, rng, batch)
    for rv in variables:
        drawn = None
        name = distribution_name(rv)
        is_plain = isinstance(rv.owner.op, RandomVariable) and name != "CustomDist"
        if is_plain or name == "MixtureRV":
            try:
                drawn = evaluator(rv)
            except (NotImplementedError, ValueError, np.linalg.LinAlgError):
                drawn = None  # no sampler, or a parent was drawn outside this variable's range
        evaluator.known[rv] = drawn if isinstance(drawn, Batch) else initial(rv)
    return {rv: evaluator.batched(rv) for rv in variables}
