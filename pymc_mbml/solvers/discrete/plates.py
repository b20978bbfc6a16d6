"""Factors as the discrete solvers see them, with many small ones joined into one."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.graph import Scope

Rows: TypeAlias = dict[int, Any]
"""Some rows of each plate, by the plate's number: a slice, or increasing indices."""

SMALL_FACTOR = 500
"""Rows below which Python's overhead outweighs the work on a factor."""


@dataclass(eq=False)
class Plate:
    """Rows that read discrete elements. Rows of one kind share a table."""

    scope: Scope
    kind: Array
    kinds: int
    derived: dict[Any, Any] = field(default_factory=dict)  # whatever depends on `kind`

    @property
    def entry_count(self) -> int:
        return self.kinds * self.scope.outcomes


def is_by_row(table: Array) -> bool:
    return bool(table.ndim == 3)


def by_outcome(plate: Plate, table: Array) -> Array:
    """A table as (outcomes, kinds, batch), or as it is if it came by row."""
    if is_by_row(table):
        return table
    return table.reshape(plate.kinds, plate.scope.outcomes, table.shape[-1]).swapaxes(0, 1)


def by_row(plate: Plate, table: Array) -> Array:
    """A table as (outcomes, rows, batch)."""
    return table if is_by_row(table) else by_outcome(plate, table)[:, plate.kind]


def by_entry(table: Array) -> Array:
    """A table as (entries, batch). If it came by row, each row stands for a kind."""
    if not is_by_row(table):
        return table
    if len(table) > 4 or table.size < 10_000:
        return table.swapaxes(0, 1).reshape(-1, table.shape[-1])
    return np.stack(list(table), axis=1).reshape(-1, table.shape[-1])  # quicker on a short axis


def batch_of(tables: list[Array]) -> int:
    return max([table.shape[-1] for table in tables], default=1)


def stacked(tables: list[Array], axis: int = 0) -> Array:
    """Concatenate tables, of which some may hold one member for the whole batch."""
    if len(tables) == 1:
        return tables[0]
    batch = batch_of(tables)
    if batch > 1:
        tables = [t if t.shape[-1] == batch else t.repeat(batch, axis=-1) for t in tables]
    return np.concatenate(tables, axis=axis)


def summed_by_kind(plate: Plate, rows: Any, probabilities: Array) -> Array:
    """Add (outcomes, rows, batch) probabilities up into (entries, batch)."""
    if plate.kinds == 1:
        return np.einsum("orb->ob", probabilities)
    outcomes, _, batch = probabilities.shape
    width = outcomes * batch
    places = plate.kind[rows][:, None] * width + np.arange(width).reshape(outcomes, 1, batch)
    totals = np.bincount(places.ravel(), probabilities.ravel(), plate.kinds * width)
    return totals.reshape(-1, batch)


def counted(plate: Plate, rows: Any, outcomes: Array) -> Array:
    """The rows in each entry as (entries, batch), from their outcomes (rows, batch)."""
    batch = outcomes.shape[1]
    places = plate.kind[rows, None] * np.intp(plate.scope.outcomes) + outcomes
    if batch > 1:
        places *= batch
        places += np.arange(batch)
    counts = np.bincount(places.ravel(), minlength=plate.entry_count * batch)
    return counts.astype(float).reshape(-1, batch)


class Bundles:
    """Which factors share a plate, and where in it the rows and the entries of each one lie."""

    def __init__(self, factors: list[Plate], scopes: list[Scope] | None = None) -> None:
        """`scopes` may give the joined scopes, from bundles of the same wiring."""
        alike = defaultdict(list)
        for number, factor in enumerate(factors):
            scope = factor.scope
            form = (scope.sizes, scope.outcomes) if scope.rows < SMALL_FACTOR else number
            alike[form].append(number)
        self.factors = factors
        self.groups: list[list[int]] = []
        for group in alike.values():
            self.groups += [group] if len(group) > 3 else [[number] for number in group]
        self.plates: list[Plate] = []
        self.places: dict[int, tuple[int, slice, slice]] = {}
        for number, group in enumerate(self.groups):
            scope = scopes[number] if scopes else _joined([factors[f].scope for f in group])
            self._add_plate(group, scope)

    def _add_plate(self, group: list[int], scope: Scope) -> None:
        rows, kinds, kind = 0, 0, []
        for number in group:
            factor, first = self.factors[number], kinds * scope.outcomes
            own_rows = slice(rows, rows + factor.scope.rows)
            self.places[number] = (
                len(self.plates),
                own_rows,
                slice(first, first + factor.entry_count),
            )
            kind.append(factor.kind + kinds if kinds else factor.kind)
            rows, kinds = own_rows.stop, kinds + factor.kinds
        self.plates.append(Plate(scope, np.concatenate(kind) if kind[1:] else kind[0], kinds))

    def tables(self, tables: list[Array]) -> list[Array]:
        """The table of each plate, from those of the factors."""
        joined = []
        for group in self.groups:
            if len(group) == 1:
                joined.append(tables[group[0]])
            elif any(is_by_row(tables[f]) for f in group):
                joined.append(stacked([by_row(self.factors[f], tables[f]) for f in group], axis=1))
            else:
                joined.append(stacked([tables[f] for f in group]))
        return joined


def _joined(scopes: list[Scope]) -> Scope:
    if len(scopes) == 1:
        return scopes[0]
    starts = np.cumsum([0] + [len(scope.outcome_of) for scope in scopes[:-1]])
    outcome_of = np.concatenate([scope.outcome_of for scope in scopes])
    numbers: dict[bytes, int] = {}
    place = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in outcome_of])
    pattern = np.concatenate([s.pattern + start for s, start in zip(scopes, starts, strict=True)])
    ports = np.hstack([scope.ports for scope in scopes])
    distinct = outcome_of[np.unique(place, return_index=True)[1]]
    return Scope(ports, scopes[0].sizes, place[pattern], distinct, scopes[0].outcomes)
