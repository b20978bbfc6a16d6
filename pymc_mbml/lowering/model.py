"""Lowers a PyMC model to a factor graph, and again, as little as possible, when its data change."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.expressions import algebra, linear, logic
from pymc_mbml.expressions.nodes import Affine, Expression
from pymc_mbml.expressions.operations import PRODUCT, SQUARE
from pymc_mbml.expressions.space import Segment
from pymc_mbml.graph import ContinuousVariable, Factor
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.assembly import Assembly
from pymc_mbml.lowering.comparisons import orders_in, tidied
from pymc_mbml.lowering.cumulative import Rebased
from pymc_mbml.lowering.densities import Densities
from pymc_mbml.lowering.equality import same
from pymc_mbml.lowering.initial import InitialPoint
from pymc_mbml.lowering.interpreter import (
    Interpreter,
    LatentShape,
    ReadsRandomness,
    Untabulate,
)
from pymc_mbml.lowering.layout import Choices, Layout, Restart, extent_of
from pymc_mbml.lowering.lowered import Draft, Lowered
from pymc_mbml.lowering.memory import Memory, Piece
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.plate import BadParameter, Tensor, TooDeep, elementwise
from pymc_mbml.lowering.rows import factor_of
from pymc_mbml.lowering.sources import Data, Sources
from pymc_mbml.lowering.summands import Summands
from pymc_mbml.lowering.supports import discrete_range
from pymc_mbml.lowering.symbols import Symbol

CAUSES: dict[type, str] = {
    ReadsRandomness: "reads a random value that is no variable of the model, such as a minibatch",
    LatentShape: "reads an array whose length depends on a latent value",
    TooDeep: "reads a long chain of nonlinear steps",
    NotImplementedError: "uses an operation that has no Python implementation or no log density",
}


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
        old = previous.data if previous else {}
        changed = {s: np.array(v) for s, v in data.items() if not old or not same(v, old[s])}
        if previous is not None and not changed:
            self._lowered = previous.with_current_coords()
            return self._lowered
        data = old | changed
        self._lowered = None  # so that an error below leaves nothing half updated
        if previous is None or not self._guarded(None, lambda _: self._update(data, changed, old)):
            self._guarded(None, lambda _: self._lower_afresh(data))
        if len(data) < len(self.outline.shared):  # a density has brought more data to light
            return self.current()
        self._lowered = self._assembled(data)
        return self._lowered

    def _lower_afresh(self, data: Data) -> None:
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

    def _lower(self, data: Data) -> None:
        outline = self.outline
        self.layout = layout = Layout(outline, self.choices, InitialPoint(data, outline.standins))
        self.interpreter = Interpreter(dict(data), outline.aliases, layout.initial, layout.basis)
        self.pieces: dict[Symbol, Piece] = {}
        self.ranges: dict[Symbol, tuple[tuple[float, float], list[Symbol]]] = {}
        self.assembly = Assembly()
        self.orders: set[int] = set()
        self.memory = Memory()
        self.sources: Sources | None = None
        self.unread: set[Symbol] = set()  # sources from which the interpreter has made nothing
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

    def _piece(self, symbol: Symbol) -> Piece:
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
            outline.note_data(symbols)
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
        return Piece([factor for factor in factors if factor], symbols)

    def _update(self, data: Data, changed: Data, old: Data) -> bool:
        """Lower again only what reads changed data. False if the variables themselves change."""
        layout = self.layout
        if self.sources is None:
            self.sources = Sources(self.outline, layout.kept, self.interpreter.needs)
            for symbol, piece in self.pieces.items():
                self._trace(symbol, piece, self.sources)
        sources = self.sources
        values = sources.touched(changed, old)
        self.memory.note(values)
        touched = set(values)
        if layout.basis.sums and not touched.isdisjoint(sources.under_all(layout.basis.sums)):
            return False
        if layout.initial.consulted.isdisjoint(changed):
            layout.initial.known.update(changed)
        elif not layout.adopt(InitialPoint(data, self.outline.standins)):
            return False
        self._forget(touched, changed, sources)
        try:
            return self._update_pieces(touched, sources)
        except (Restart, Rebased):
            return False

    def _trace(self, symbol: Symbol, piece: Piece, sources: Sources) -> None:
        piece.sources = sources.under_all(piece.symbols + self.ranges.get(symbol, (None, []))[1])

    def _forget(self, touched: set[Symbol], changed: Data, sources: Sources) -> None:
        """Go on with an interpreter that knows the new data, and nothing made from the old."""
        old = self.interpreter
        known, checks = old.known, old.checks
        if not touched <= self.unread:
            known, checks = (
                {s: value for s, value in each.items() if touched.isdisjoint(sources.under(s))}
                for each in (known, checks)
            )
            self.unread |= touched
        self.interpreter = Interpreter(known | changed, old.aliases, self.layout.initial, old.basis)
        self.interpreter.checks = dict(checks)

    def _update_pieces(self, touched: set[Symbol], sources: Sources) -> bool:
        wanted = []
        for symbol, piece in self.pieces.items():
            if not touched.isdisjoint(piece.sources):
                if recalled := self.memory.recall(symbol, piece.sources):
                    self.pieces[symbol] = recalled
                else:
                    wanted.append(symbol)
        if not wanted:
            return True
        for rv in wanted:
            if rv in self.ranges and self._guarded(rv, self._range)[0] != self.ranges[rv][0]:
                return False
        for symbol in wanted:
            piece = self.pieces[symbol] = self._guarded(symbol, self._piece)
            self._trace(symbol, piece, sources)
        self.unread = set()
        # A piece that was recalled would not put back the conditions of its parameter checks.
        checked = sources.under_all(s for s, found in self.interpreter.checks.items() if found)
        for symbol in wanted:
            if checked.isdisjoint(self.pieces[symbol].sources):
                self.memory.keep(symbol, self.pieces[symbol])
        return True

    def _assembled(self, data: Data) -> Lowered:
        layout, factors, carried_priors = self.layout, [], {}
        for symbol, piece in self.pieces.items():
            if symbol.name in self.carried:
                carried_priors[symbol.name] = piece.factors
            else:
                factors += piece.factors
        for conditions in self.interpreter.checks.values():
            for condition in conditions:
                if factor := factor_of(_log_of(condition), "a parameter check", False):
                    factors.append(factor)
        log_volume = layout.log_volume + layout.basis.log_volume
        draft = Draft(layout.space, list(layout.variables), factors, log_volume, self.assembly)
        forward = self.choices.forward
        return Lowered(self.outline, data, self.interpreter, forward, draft, carried_priors)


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
