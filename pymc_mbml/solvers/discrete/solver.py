"""The distribution over all discrete elements that some log tables define."""

import bisect
import copy
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from pymc_mbml.arrays import Array, floored, is_impossible
from pymc_mbml.graph import Factor, Scope
from pymc_mbml.solvers.discrete.components import Components, runs, starts_of
from pymc_mbml.solvers.discrete.enumeration import Enumeration
from pymc_mbml.solvers.discrete.methods import description_of, parts_of
from pymc_mbml.solvers.discrete.parts import Beliefs
from pymc_mbml.solvers.discrete.plates import Bundles, Plate, batch_of, by_row, counted
from pymc_mbml.solvers.discrete.queries import across_components

KEPT_COST = 2e8
"""The cost of a solve past which enumerated parts are solved when needed, and not kept."""

QUERY_COST = 1e7
"""The cost that a query may add, beyond a few solves."""


def discrete_solver(
    sizes: Array, factors: list[Factor], factorized: bool = False
) -> "DiscreteSolver":
    """A solver for elements with `sizes` states, under factors that all have a scope.

    With `factorized`, components with loops get belief propagation even if they could be summed.
    """
    plates = [_plate_of(factor) for factor in factors]
    return DiscreteSolver(np.asarray(sizes, int), plates, factorized, _data_among(factors))


def _plate_of(factor: Factor) -> Plate:
    assert factor.scope is not None
    return Plate(factor.scope, factor.kind, factor.kinds)


def _data_among(factors: list[Factor]) -> list[bool]:
    return [bool(factor.sources) and factor.sources[0].is_data for factor in factors]


class DiscreteSolver:
    """Takes one log table for each factor: (entries, batch or 1), or (outcomes, rows, 1)."""

    def __init__(
        self, sizes: Array, factors: list[Plate], factorized: bool, is_data: list[bool]
    ) -> None:
        self.sizes, self.starts, self.is_data = sizes, starts_of(sizes), is_data
        self.bundles = Bundles(factors)
        components = Components(sizes, [plate.scope for plate in self.bundles.plates])
        self.component_of = components.of_port
        self.parts = parts_of(components, factorized)
        self.exact = all(part.exact for part in self.parts)
        self.description = description_of(self.parts)
        self.cost = float(sum(part.cost for part in self.parts))
        self._row_places: dict[int, Array] = {}

    def row_places(self, plate: int) -> Array:
        """Where each of a plate's rows comes, if those of all the parts lie end to end."""
        if plate not in self._row_places:
            rows = np.arange(self.bundles.plates[plate].scope.rows)
            held = [rows[part.rows[plate]] for part in self.parts if plate in part.rows]
            self._row_places[plate] = np.argsort(np.concatenate(held), kind="stable")
        return self._row_places[plate]

    def rewired(self, factors: list[Factor]) -> "DiscreteSolver | None":
        """A solver for factors with the same scopes and other kinds, or None if scopes differ."""
        old, new = self.bundles.factors, [_plate_of(factor) for factor in factors]
        if len(old) != len(new):
            return None
        if not all(a.scope.same_as(b.scope) for a, b in zip(old, new, strict=True)):
            return None
        solver = copy.copy(self)
        solver.bundles = Bundles(new, [plate.scope for plate in self.bundles.plates])
        solver.is_data = _data_among(factors)
        return solver

    def solve(self, tables: list[Array]) -> "DiscreteSolution":
        """The tables must not change while the solution is in use."""
        return DiscreteSolution(self, tables)

    def sweep(self, tables: list[Array], states: Array, rng: np.random.Generator) -> Array:
        """New states (elements, batch): a joint draw where that is exact, else a Gibbs sweep."""
        plates, tables = self.bundles.plates, self.bundles.tables(tables)
        drawn = np.empty(states.shape, np.int32)
        for part in self.parts:
            drawn[part.elements] = part.sweep(plates, tables, states, rng)
        return drawn

    def counts_at(self, states: Array) -> list[Array]:
        """For each factor, the number of its rows in each entry, as (entries, batch)."""
        plates = self.bundles.plates
        shares: list[list[Array]] = [[] for _ in plates]
        for part in self.parts:
            if isinstance(part, Enumeration):
                for number, counts in part.counts_at(plates, states).items():
                    shares[number].append(counts)
                continue
            for number, rows in part.rows.items():
                plate = plates[number]
                shares[number].append(counted(plate, rows, plate.scope.outcome(states, rows)))
        totals = [
            _total(own, plate, states.shape[1]) for own, plate in zip(shares, plates, strict=True)
        ]
        places = (self.bundles.places[f] for f in range(len(self.bundles.factors)))
        return [totals[number][entries] for number, _, entries in places]

    def blame(self, tables: list[Array]) -> tuple[int, int]:
        """The factor and row that first make the total zero, adding priors and then data."""
        member = int(np.argmin(self.solve(tables).log_normaliser))
        tables = [table[..., [member % table.shape[-1]]] for table in tables]
        order = sorted(range(len(tables)), key=self.is_data.__getitem__)
        trial = [np.zeros_like(table) for table in tables]

        def fails() -> bool:
            return bool(is_impossible(self.solve(trial).log_normaliser[0]))

        def fails_with_factors(last: int) -> bool:
            for place, f in enumerate(order):
                trial[f] = tables[f] if place <= last else np.zeros_like(tables[f])
            return fails()

        place = _first(fails_with_factors, len(order))
        fails_with_factors(place)
        culprit = order[place]
        table = by_row(self.bundles.factors[culprit], tables[culprit])

        def fails_with_rows(last: int) -> bool:
            trial[culprit] = np.where(np.arange(table.shape[1])[:, None] <= last, table, 0.0)
            return fails()

        return culprit, _first(fails_with_rows, table.shape[1])


def _total(shares: list[Array], plate: Plate, batch: int) -> Array:
    """A plate's counts, from those of the parts that hold its rows."""
    return reduce(np.add, shares) if shares else np.zeros((plate.entry_count, batch))


def _first(holds: Callable[[int], bool], count: int) -> int:
    """The first number below `count` for which a lasting condition holds, or else the last."""
    return bisect.bisect_left(range(count - 1), True, key=holds)


class DiscreteSolution:
    """Probabilities under one set of tables, each worked out when it is first asked for."""

    def __init__(self, solver: DiscreteSolver, tables: list[Array]) -> None:
        self.solver, self.tables, self.batch = solver, list(tables), batch_of(tables)
        self._joined = solver.bundles.tables(tables)
        self._kept: dict[int, Beliefs] = {}
        self._results: dict[tuple[str, int], Array] = {}
        self._normalisers: dict[int, Array] = {}

    def _beliefs(self, number: int) -> Beliefs:
        if number in self._kept:
            return self._kept[number]
        part = self.solver.parts[number]
        beliefs = part.solve(self.solver.bundles.plates, self._joined, self.batch)
        if isinstance(part, Enumeration) and self.solver.cost * self.batch > KEPT_COST:
            self._normalisers[number] = beliefs.log_normaliser
        else:
            self._kept[number] = beliefs
        return beliefs

    @cached_property
    def log_normaliser(self) -> Array:
        """The log of the sum over all states, as (batch,). Where loopy, the Bethe value."""
        total = np.zeros(self.batch)
        for number in range(len(self.solver.parts)):
            known = self._normalisers.get(number)
            total += self._beliefs(number).log_normaliser if known is None else known
        return floored(total)

    @property
    def converged(self) -> bool:
        parts = enumerate(self.solver.parts)
        return all(part.exact or self._beliefs(number).converged for number, part in parts)

    @cached_property
    def _marginals(self) -> Array:
        """As (states of every element in turn, batch)."""
        solver = self.solver
        if len(solver.parts) == 1 and isinstance(solver.parts[0].elements, slice):
            return self._beliefs(0).marginals()
        marginals = np.empty((solver.starts[-1], self.batch))
        for number, part in enumerate(solver.parts):
            places = runs(solver.starts[:-1][part.elements], solver.sizes[part.elements])
            marginals[places] = self._beliefs(number).marginals()
        return marginals

    def marginals(self, rows: slice) -> Array:
        """For the elements of one variable, as (states, elements, batch)."""
        first, last, _ = rows.indices(self.solver.sizes.size)
        size = self.solver.sizes[first] if last > first else 1
        own = self._marginals[self.solver.starts[first] : self.solver.starts[last]]
        return own.reshape(last - first, size, self.batch).swapaxes(0, 1)

    def _holders(self, plate: int) -> list[int]:
        return [number for number, part in enumerate(self.solver.parts) if plate in part.rows]

    def counts(self, f: int) -> Array:
        """The expected number of a factor's rows in each entry, as (entries, batch)."""
        plate, _, entries = self.solver.bundles.places[f]
        if ("counts", plate) not in self._results:
            shares = [self._beliefs(number).counts(plate) for number in self._holders(plate)]
            own = self.solver.bundles.plates[plate]
            self._results["counts", plate] = _total(shares, own, self.batch)
        return self._results["counts", plate][entries]

    def outcome_probabilities(self, f: int) -> Array:
        """As (outcomes, rows, batch)."""
        plate, rows, _ = self.solver.bundles.places[f]
        if ("outcomes", plate) not in self._results:
            holders = self._holders(plate)
            if len(holders) == 1:
                result = self._beliefs(holders[0]).outcome_probabilities(plate)
            elif not holders:
                result = np.empty((self.solver.bundles.plates[plate].scope.outcomes, 0, self.batch))
            else:
                shares = [self._beliefs(number).outcome_probabilities(plate) for number in holders]
                result = np.concatenate(shares, axis=1).take(self.solver.row_places(plate), axis=1)
            self._results["outcomes", plate] = result
        return self._results["outcomes", plate][:, rows]

    def draw(self, rng: np.random.Generator, members: Array | None = None) -> Array:
        """An independent joint draw for each listed member of the batch, as (elements, members).

        Loopy components are drawn from the product of their marginals.
        """
        members = None if members is None else np.asarray(members, np.intp)
        count = self.batch if members is None else members.size
        states = np.empty((self.solver.sizes.size, count), np.int32)
        for number, part in enumerate(self.solver.parts):
            states[part.elements] = self._beliefs(number).draw(rng, members)
        return states

    def query(self, scope: Scope) -> Array | None:
        """The outcome probabilities (outcomes, rows, batch) of a scope that is not a factor's.

        Returns None if they would be costly, or if they need a joint over a loopy component.
        """
        solver = self.solver
        return across_components(
            scope, solver.component_of, solver.starts, self._marginals, self._joint
        )

    def _joint(self, scope: Scope) -> Array | None:
        """Add the scope as a factor that changes nothing, and solve again."""
        solver = self.solver
        if not solver.exact:
            return None
        factors = [*solver.bundles.factors, Plate(scope, np.zeros(scope.rows, int), 1)]
        wider = DiscreteSolver(solver.sizes, factors, False, [*solver.is_data, False])
        allowed = QUERY_COST + 8 * (solver.cost + scope.rows * scope.outcome_of.shape[1])
        if not wider.exact or wider.cost > allowed:
            return None
        solution = wider.solve([*self.tables, np.zeros((scope.outcomes, 1))])
        return solution.outcome_probabilities(len(factors) - 1)
