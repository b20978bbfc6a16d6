"""Lowers a PyMC model to a factor graph, and again, as little as possible, when its data change."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.expressions import algebra, linear, logic
from pymc_mbml.expressions.nodes import Affine, Expression
from pymc_mbml.expressions.operations import PRODUCT, SQUARE
from pymc_mbml.expressions.space import Segment
from pymc_mbml.graph import ContinuousVariable, Factor, FactorGraph
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.assembly import Assembly
from pymc_mbml.lowering.comparisons import orders_in, tidied
from pymc_mbml.lowering.cumulative import Rebased
from pymc_mbml.lowering.densities import Densities
from pymc_mbml.lowering.evaluator import Symbol
from pymc_mbml.lowering.initial import InitialPoint
from pymc_mbml.lowering.interpreter import (
    Drawn,
    Interpreter,
    LatentShape,
    ReadsRandomness,
    Untabulate,
)
from pymc_mbml.lowering.layout import Choices, Layout, Restart, extent_of
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.memory import Memory
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.plate import BadParameter, Tensor, TooDeep, elementwise
from pymc_mbml.lowering.rows import factor_of
from pymc_mbml.lowering.summands import Summands
from pymc_mbml.lowering.supports import discrete_range

CAUSES: dict[type, str] = {
    ReadsRandomness: "reads a random value that is no variable of the model, such as a minibatch",
    LatentShape: "reads an array whose length depends on a latent value",
    TooDeep: "reads a long chain of nonlinear steps",
    NotImplementedError: "uses an operation that has no Python implementation or no log density",
}


@dataclass
class _Piece:
    """The factors of one random variable or Potential, and the symbols they were made from."""

    factors: list[Factor]
    symbols: list[Symbol]


class Lowering:
    """`given` names variables that something else will set, such as PyMC's NUTS.

    `carried` names variables whose priors will be replaced, and so are kept out of the graph.
    """

    def __init__(
        self, model: Any, given: frozenset[str] = frozenset(), carried: frozenset[str] = frozenset()
    ) -> None:
        self.model, self.given, self.carried = model, given, carried
        self.outline = Outline(model)
        self._lowered: Lowered | None = None

    def current(self) -> Lowered:
        """The model as it is now."""
        if not self.outline.is_current():
            self.outline, self._lowered = Outline(self.model), None
        data, previous = self.outline.data(), self._lowered
        changed = {s for s in data if previous is None or not _same(data[s], previous.data[s])}
        if previous is not None and not changed:
            return previous.with_current_coords()
        data = {
            s: np.array(v) if s in changed or previous is None else previous.data[s]
            for s, v in data.items()
        }
        self._lowered = None  # so that an error below leaves nothing half updated
        if previous is None or not self._guarded(None, lambda _: self._update(data, changed)):
            self._guarded(None, lambda _: self._lower_afresh(data))
        self._lowered = self._assembled(data)
        return self._lowered

    def _lower_afresh(self, data: dict[Symbol, Any]) -> None:
        outline = self.outline
        given = frozenset(rv for rv in outline.free if rv.name in self.given)
        self.choices = Choices(given)
        self._send_forward([rv for rv in outline.barren if not outline.stays_exact(rv)])
        while True:
            try:
                return self._lower(data)
            except (Restart, Rebased):
                continue

    def _send_forward(self, variables: list[Symbol]) -> bool:
        """Take barren variables out of the graph, with their descendants. False if none can go."""
        outline, leaving = self.outline, set(variables)
        for rv in outline.barren:
            if outline.parents_of[rv] & (leaving | self.choices.forward):
                leaving.add(rv)
        for rv in reversed(outline.free):  # a given variable's density still counts
            stays = rv in self.choices.given or rv.name in self.carried
            if stays or rv not in leaving | self.choices.forward:
                leaving -= {rv} | outline.parents_of[rv]
        if leaving := leaving - self.choices.forward:
            self.choices.revise(forward=leaving)
        return bool(leaving)

    def _lower(self, data: dict[Symbol, Any]) -> None:
        outline = self.outline
        self.layout = layout = Layout(outline, self.choices, InitialPoint(data, outline.standins))
        self.interpreter = Interpreter(dict(data), outline.aliases, layout.initial, layout.basis)
        self.pieces: dict[Symbol, _Piece] = {}
        self.ranges: dict[Symbol, tuple[tuple[float, float], list[Symbol]]] = {}
        self.assembly = Assembly()
        self.orders: set[int] = set()
        self.memory = Memory()
        for rv in layout.kept:
            self.interpreter.known[rv] = self._guarded(rv, self._variable)
        for symbol in layout.kept + outline.observed + outline.potentials:
            self.pieces[symbol] = self._guarded(symbol, self._piece)
        for variable in layout.variables:
            if isinstance(variable, ContinuousVariable) and not variable.normal_prior:
                factors = self.pieces[outline.named[variable.name]].factors
                variable.normal_prior = _is_gaussian_in(variable.segment, factors)
        costly = [
            rv for rv in outline.barren if rv in self.pieces and not self._is_free_to_keep(rv)
        ]
        if costly and self._send_forward(costly):
            raise Restart

    def _is_free_to_keep(self, rv: Symbol) -> bool:
        """Whether a barren variable's density is a table, conjugate or linear-Gaussian."""
        for factor in self.pieces[rv].factors:
            _, terms = linear.parts(factor.expression)
            if not all(_is_linear_square(node) for _, node in terms):
                return False
        return self.layout.support(rv) not in ("bounded", "integer")

    def _guarded(self, symbol: Symbol | None, work: Callable[[Symbol], Any]) -> Any:
        """Do some work on a variable, and put what goes wrong in the user's terms."""
        subject = "The model" if symbol is None else f"'{symbol.name}'"
        try:
            return work(symbol)
        except (Restart, Rebased, UnsupportedModelError):
            raise
        except Untabulate as request:
            if symbol in self.outline.barren and self._send_forward([symbol]):
                raise Restart from None
            if owners := self.layout.owners_of(request.ports):
                self.choices.revise(untabulated=owners)
                raise Restart from None
            raise _unsupported(subject, "is too large a function of its parameters") from None
        except BadParameter as error:
            if symbol is None:
                raise
            raise BadParameter(f"Cannot compute the density of {subject}: {error}") from None
        except Exception as error:  # a user's own operation can raise anything
            if symbol in self.outline.barren and self._send_forward([symbol]):
                raise Restart from None
            cause = CAUSES.get(type(error), f"could not be evaluated ({error})")
            raise _unsupported(subject, cause) from error

    def _variable(self, rv: Symbol) -> Tensor:
        if not self.layout.is_tabulated(rv):
            return self.layout.continuous(rv)
        self.ranges[rv] = self._range(rv)
        plate = self.layout.tabulated(rv, *self.ranges[rv][0])
        if plate is None:
            self.choices.revise(untabulated=[rv])
            raise Restart
        return plate

    def _range(self, rv: Symbol) -> tuple[tuple[float, float], list[Symbol]]:
        """The least and greatest value of a discrete variable, and the symbols that set them."""
        symbols = []

        def read(symbol: Symbol) -> Tensor:
            symbols.append(symbol)
            return self.interpreter.definite(symbol)

        return discrete_range(rv, lambda s: extent_of(read(s)), lambda s: read(s).shape), symbols

    def _piece(self, symbol: Symbol) -> _Piece:
        name, outline, layout, numbers = symbol.name, self.outline, self.layout, count()
        if symbol in outline.potentials:
            summands = Summands(self.interpreter)
            terms, symbols = summands(symbol), summands.symbols_read
        else:
            densities = Densities(
                self.interpreter, lambda *s: layout.hidden(name, next(numbers), *s), outline.graphs
            )
            value = densities.read(symbol)
            terms = densities.terms(symbol, value) + [_log_of(c) for c in densities.conditions]
            symbols = densities.symbols_read
        if layout.has_hidden(name, next(numbers)):  # a mixture has lost all its rows
            raise Restart
        terms = [tidy for term in terms for tidy in tidied(term, self.orders)]
        if order := getattr(outline.constraints.get(symbol), "order", 0):
            ends = wiring.part(value, ..., slice(1, None)), wiring.part(value, ..., slice(-1))
            terms.append(_log_of(elementwise(logic.greater, *ends[::order])))
            self.orders |= orders_in(terms[-1])
        factors = [factor_of(term, name, symbol not in layout.shapes) for term in terms]
        for factor in factors:
            if factor and _is_unwieldy(factor):
                raise Untabulate(*terms)
        return _Piece([factor for factor in factors if factor], symbols)

    def _update(self, data: dict[Symbol, Any], changed: set[Symbol]) -> bool:
        """Lower again only what reads changed data. False if the variables themselves change."""
        layout, old = self.layout, self.interpreter
        stale = set(changed)
        for symbol, value in old.known.items():
            if symbol in layout.shapes:
                continue
            if isinstance(value, Drawn) or not stale.isdisjoint(old.needs(symbol)):
                stale.add(symbol)
        if not stale.isdisjoint(layout.basis.sums):
            return False
        if changed.isdisjoint(layout.initial.consulted):
            layout.initial.known.update(data)
        elif not layout.adopt(InitialPoint(data, self.outline.standins)):
            return False
        known = {symbol: value for symbol, value in old.known.items() if symbol not in stale} | data
        self.interpreter = Interpreter(known, old.aliases, layout.initial, old.basis)
        self.interpreter.checks = {
            s: c for s, c in old.checks.items() if stale.isdisjoint(old.needs(s))
        }
        try:
            return self._update_pieces(data, changed, stale)
        except (Restart, Rebased):
            return False

    def _update_pieces(
        self, data: dict[Symbol, Any], changed: set[Symbol], stale: set[Symbol]
    ) -> bool:
        memory, wanted = self.memory, []
        for symbol, piece in self.pieces.items():
            if not stale.isdisjoint(piece.symbols) or memory.reads_any(symbol, changed):
                if (recalled := memory.recall(symbol, data)) is None:
                    wanted.append(symbol)
                else:
                    self.pieces[symbol] = recalled
        for rv, (extent, symbols) in self.ranges.items():
            is_suspect = rv in wanted or not (memory.knows(rv) or stale.isdisjoint(symbols))
            if is_suspect and self._guarded(rv, self._range)[0] != extent:
                return False
        for symbol in wanted:
            piece = self.pieces[symbol] = self._guarded(symbol, self._piece)
            symbols = piece.symbols + self.ranges.get(symbol, (None, []))[1]
            memory.keep(symbol, piece, symbols, self.interpreter, data)
        return True

    def _assembled(self, data: dict[Symbol, Any]) -> Lowered:
        layout = self.layout
        by_name = {symbol.name: piece.factors for symbol, piece in self.pieces.items()}
        carried_priors = {name: by_name.pop(name) for name in self.carried}
        factors = [factor for own in by_name.values() for factor in own]
        for conditions in self.interpreter.checks.values():
            checks = [
                factor_of(_log_of(condition), "a parameter check", False)
                for condition in conditions
            ]
            factors += [factor for factor in checks if factor]
        forward = [rv for rv in self.outline.free if rv in self.choices.forward]
        lowered = Lowered(self.outline, data, self.interpreter, forward)
        lowered.carried_priors = carried_priors
        log_volume = layout.log_volume + layout.basis.log_volume
        lowered.graph = FactorGraph(
            layout.space,
            list(layout.variables),
            self.assembly.finished(factors),
            log_volume,
            lowered.starts,
        )
        return lowered


def _is_gaussian_in(segment: Segment, factors: list[Factor]) -> bool:
    """Whether a density that the user wrote by hand turns out to be a Normal."""
    terms = [node for factor in factors for _, node in linear.parts(factor.expression)[1]]
    reading = [node for node in terms if node.variables & segment.bit]
    for node in reading:
        if algebra.is_call(node, PRODUCT) and not node.children[0].variables & segment.bit:
            node = node.children[1]
        if not _is_linear_square(node):
            return False
    return segment.support == "real" and bool(reading) and not any(f.scope for f in factors)


def _is_linear_square(node: Expression) -> bool:
    return algebra.is_call(node, SQUARE) and isinstance(node.children[0], Affine)


def _same(new: Any, old: Any) -> bool:
    if new.shape != old.shape:
        return False
    differs = new != old
    return not differs.any() or not (differs & ((new == new) | (old == old))).any()


def _is_unwieldy(factor: Factor) -> bool:
    """Whether many discrete elements jointly pick one of many functions of continuous variables."""
    many = factor.scope is not None and len(factor.scope.sizes) > 6 and factor.outcomes > 256
    return many and bool(factor.expression.variables)


def _log_of(condition: Tensor) -> Tensor:
    return elementwise(algebra.log, condition)


def _unsupported(subject: str, cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{subject} {cause}, so message passing cannot read it. "
        "Use mb.sample, which hands such a model to PyMC."
    )
