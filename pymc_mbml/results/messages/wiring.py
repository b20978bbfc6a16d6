"""Who sends messages to whom.

A sender is one density of the user's model, such as that of `y[3]`. A unit is what receives: one
element of a variable, or one vector of a Dirichlet. An edge joins a sender to a unit that it reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import quoted
from pymc_mbml.graph import ContinuousVariable, DiscreteVariable, Factor, Variable
from pymc_mbml.lowering.diagram import density_axes
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.results.labels import Axes, axes_of, row_labels, unknown_name
from pymc_mbml.results.messages.slopes import readings


@dataclass(eq=False)
class Edges:
    """The edges of one variable, by sender and then by unit."""

    codes: Array
    shape: tuple[int, ...]
    own_senders: tuple[int, int]

    def __post_init__(self) -> None:
        self.units = prod(self.shape)
        self.sender, self.unit = np.divmod(self.codes, self.units)
        self.is_prior = (self.own_senders[0] <= self.sender) & (self.sender < self.own_senders[1])

    def find(self, sender: Array, unit: Array) -> Array:
        return np.searchsorted(self.codes, np.asarray(sender, np.int64) * self.units + unit)

    def sent_by(self, first: int, stop: int) -> Array:
        """The edges of a run of senders."""
        return np.arange(*self.find([first, stop], 0))


class Wiring:
    def __init__(self, lowered: Lowered, structure: Structure) -> None:
        self.lowered, self.structure = lowered, structure
        self.variables = {v.name: v for v in structure.graph.variables if receives(v)}
        self.shapes = self._sender_shapes()
        self.names = list(self.shapes)
        self.starts = np.cumsum([0, *map(prod, self.shapes.values())])
        self._places = {name: place for place, name in enumerate(self.names)}
        self._edges: dict[str, Edges] = {}
        self._axes: dict[tuple[str, tuple[int, ...]], Axes] = {}

    def _sender_shapes(self) -> dict[str, tuple[int, ...]]:
        """The leading axes that all the terms of a density share."""
        axes = density_axes(self.lowered.outline)
        terms: dict[str, list[tuple[int, ...]]] = {name: [] for name in axes}
        for name, variable in self.variables.items():
            terms[name].append(unit_shape(variable))
        for factor in self.structure.graph.factors:
            if factor.scope or factor.expression.variables:
                for source in factor.sources:
                    terms.setdefault(source.name, []).append(source.shape)
        shapes = {}
        for name, found in terms.items():
            shape = found[0][: axes.get(name, 0)] if found else ()
            while any(other[: len(shape)] != shape for other in found):
                shape = shape[:-1]
            shapes[name] = shape
        return shapes

    def variable(self, name: Any) -> Variable:
        """A variable that receives messages, or the reason why it does not."""
        name, lowered = getattr(name, "name", name), self.lowered
        if name in self.variables:
            return self.variables[name]
        if name in lowered.forward_names:
            reason = "nothing observed depends on it, so it is drawn last, from its parents"
        elif name in lowered.free_names:
            reason = "it is empty, or held in other coordinates, as steps and zero sums are"
        elif name in lowered.names:
            reason = "a Deterministic is merged into the factors that read it"
        elif name in self.shapes:
            reason = "it only sends them"
        else:
            raise unknown_name(name, lowered.names)
        others = quoted(list(self.variables)) or "nothing in this model"
        raise ValueError(f"No messages go to {name!r}: {reason}. They go to {others}.")

    def span(self, name: str) -> tuple[int, int]:
        """The first sender of a name, and the one after its last."""
        if name not in self._places:
            raise KeyError(f"{name!r} sends no messages. They come from {quoted(self.names)}.")
        place = self._places[name]
        return int(self.starts[place]), int(self.starts[place + 1])

    def place_of(self, sender: Array) -> Array:
        """Which of `names` each sender belongs to."""
        return np.searchsorted(self.starts, sender, "right") - 1

    def senders(self, factor: Factor) -> Array:
        """The sender of each row."""
        return np.concatenate([self._spread(s.name, prod(s.shape)) for s in factor.sources])

    def _spread(self, name: str, count: int) -> Array:
        first, stop = self.span(name)
        return first + np.arange(count) // (count // (stop - first))

    def by_sender(self, factor: Factor, weights: Array = 1.0) -> Sparse:
        """Weights (outcomes, rows), added up as (senders, entries)."""
        entries = factor.kind * factor.outcomes + np.arange(factor.outcomes)[:, None]
        weights, senders, entries = map(
            np.ravel, np.broadcast_arrays(weights, self.senders(factor), entries)
        )
        shape = self.starts[-1], factor.kinds * factor.outcomes
        return sparse.csr_array((weights, (senders, entries)), shape=shape)

    def edges(self, name: str) -> Edges:
        if name not in self._edges:
            variable = self.variables[name]
            units = prod(unit_shape(variable))
            pairs = [(self._spread(name, units), np.arange(units))]
            if isinstance(variable, DiscreteVariable):
                pairs += [(self.senders(f)[rows], u) for f, _, rows, u in self.ports(variable)]
            else:
                pairs += self._readers(variable)
            codes = np.concatenate([s.astype(np.int64) * units + u for s, u in pairs])
            self._edges[name] = Edges(np.unique(codes), unit_shape(variable), self.span(name))
        return self._edges[name]

    def ports(self, variable: DiscreteVariable) -> Iterator[tuple[Factor, int, Array, Array]]:
        """Each port at which a factor reads the variable, with its rows and their units."""
        for factor in self.structure.scoped:
            assert factor.scope is not None
            for port, elements in enumerate(factor.scope.ports):
                rows = np.flatnonzero(
                    (elements >= variable.first) & (elements < variable.rows.stop)
                )
                if rows.size:
                    yield factor, port, rows, elements[rows] - variable.first

    def _readers(self, variable: ContinuousVariable) -> Iterator[tuple[Array, Array]]:
        segment = variable.segment
        columns = np.arange(segment.start, segment.stop)
        for factor in self.structure.graph.factors:
            if factor.expression.variables & segment.bit:
                read = readings(factor.expression, segment.bit, columns)
                senders, column = (self.by_sender(factor) @ read).nonzero()
                yield senders, column % segment.size // segment.width

    def sender_label(self, sender: int) -> str:
        """Such as "p(y[3])"."""
        place = self.place_of(sender)
        name = self.names[place]
        return f"p({self._label(name, self.shapes[name], sender - self.starts[place])})"

    def unit_label(self, name: str, unit: int) -> str:
        return self._label(name, unit_shape(self.variables[name]), unit)

    def axes(self, name: str, shape: tuple[int, ...]) -> Axes:
        if (name, shape) not in self._axes:
            self._axes[name, shape] = axes_of(name, shape, self.lowered.coords, self.lowered.dims)
        return self._axes[name, shape]

    def _label(self, name: str, shape: tuple[int, ...], number: int) -> str:
        places = zip(self.axes(name, shape), np.unravel_index(number, shape), strict=True)
        return row_labels(name, [(dim, [labels[at]]) for (dim, labels), at in places])[0]


def receives(variable: Variable) -> bool:
    """Whether the engine holds it as the user declared it, so that its messages can be shown."""
    disguised = variable.hidden if isinstance(variable, DiscreteVariable) else variable.rebased
    return not disguised and 0 not in variable.shape


def unit_shape(variable: Variable) -> tuple[int, ...]:
    is_simplex = isinstance(variable, ContinuousVariable) and variable.segment.support == "simplex"
    return variable.shape[:-1] if is_simplex else variable.shape
