"""One loop for both algorithms.

A block that has expectation propagation sites hears from them. Every other message is the slope of
the expected log density. So variational message passing is this loop without sites.
"""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.collapse import Solutions
from pymc_mbml.algorithms.exact import origin
from pymc_mbml.algorithms.propagation.conjugate_sites import ConjugateSites, conjugate_sites
from pymc_mbml.algorithms.propagation.factorised import Factorised
from pymc_mbml.algorithms.propagation.gaussian_sites import GatedSquares
from pymc_mbml.algorithms.propagation.joint import Joint
from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import IMPOSSIBLE, Array, floored, is_impossible
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.evaluation import Values, add_gradient, evaluate, prepare_gradient
from pymc_mbml.factors.part import Part, Weights, gradient
from pymc_mbml.factors.quadratic import Quadratic
from pymc_mbml.graph import Factor, weighted_total

MOST_RETREATS = 30


class Propagation:
    def __init__(self, structure: Structure, variational: bool, factorized: bool) -> None:
        self.structure, self.factorized = structure, factorized
        self.solver = structure.discrete_solver(factorized)
        self.beliefs = Solutions(origin(structure))
        self.conjugate_sites: list[ConjugateSites] = []
        self.gated_squares: list[GatedSquares] = []
        self.side: Any = None
        if block := structure.gaussian:
            if (factorized and not variational) or block.solver is None:
                self.side = Factorised(block, self.beliefs.features)
            else:
                self.side = Joint(block, mean_field=factorized)
        self.parts: dict[Factor, list[Part]] = {factor: [] for factor in structure.graph.factors}
        for part in structure.parts:
            self.parts[part.factor].append(part)
        self.weights: Weights = dict(structure.fixed_weights)
        self.linked: set[ConjugateBlock] = set()
        self._bare = {square.part for square in block.bare_squares} if block else set()
        self._spreads: dict[Quadratic, Array] = {}
        self._known: Values = {}  # at the present features
        self._discrete_is_current = False
        self._fixed_tables: dict[Factor, Array] = {}
        self._fixed_parameters: dict[ConjugateBlock, Array] = {}

    def start(self, seeds: Weights | None = None) -> None:
        """Begin from the priors and the ungated data, with the rows `seeds` of gated factors."""
        structure = self.structure
        for last in False, True:
            self.weights |= seeds or {f: self._data_free_counts(f, last) for f in structure.scoped}
            if self._first_beliefs() and self._solve_blocks():
                return
            seeds = None
        for block, parameters in self.beliefs.conjugates.items():
            block.require_proper(parameters)
        self.beliefs.gaussian.require_proper()

    def _data_free_counts(self, factor: Factor, with_data: bool) -> Array:
        """Gated priors count with all outcomes alike. Gated data count only if they must."""
        read = self.structure.graph.names_in(factor.expression.variables)
        is_prior = not set(factor.names).isdisjoint(read)
        return factor.even_counts if with_data or is_prior else np.zeros((1, 1))

    def _first_beliefs(self) -> bool:
        """Precisions start at one, since their priors may be far too vague to start from."""
        self.beliefs = beliefs = Solutions(origin(self.structure))
        self._known, self._discrete_is_current = {}, False
        for block in self.structure.conjugates:
            if block.coupled and block.family.signs.size > 1:
                beliefs.features[block.columns[0]], beliefs.features[block.columns[1]] = 0, 1
        return self.side is None or self._accept(self.side.start(beliefs.features, self.weights))

    def _accept(self, belief: Any) -> bool:
        valid = bool(belief.valid.all())
        if valid or self.beliefs.gaussian is None:
            self.beliefs.gaussian, self._spreads = belief, {}
        if valid:
            self._write(belief.block, belief.mean)
        return valid

    def _write(self, block: Any, statistics: Array) -> None:
        self.beliefs.features[block.columns] = statistics
        self._known = {n: v for n, v in self._known.items() if not n.variables & block.mask}

    def add_sites(self) -> None:
        """Turn to expectation propagation, from the present beliefs."""
        for block in self.structure.conjugates:
            gated = [part for part in block.parts if part.factor.scope]
            if not block.coupled and not any(part.expression.children for part in gated):
                self.conjugate_sites += [conjugate_sites(block, part) for part in gated]
        self._discrete_is_current = False
        self.linked = {sites.block for sites in self.conjugate_sites}
        if isinstance(self.side, Joint):
            for factor in self.structure.scoped:
                squares = [
                    q for q in self.side.block.quadratics if q.part.factor is factor and q.whole
                ]
                if squares:
                    self.gated_squares.append(GatedSquares(squares, self.side.block))
                    self.gated_squares[-1].read(self.beliefs.gaussian, self.beliefs.features)
            self.side.senders += self.gated_squares
        if self.beliefs.discrete is not None:
            for sites in self.conjugate_sites + self.gated_squares:
                sites.start(self._probabilities(sites.factor))

    @property
    def messages(self) -> list[Damped]:
        """Those of all the sites."""
        own = [sites.messages for sites in self.conjugate_sites]
        return own + (self.side.damped if self.side else [])

    def _probabilities(self, factor: Factor) -> Array:
        return self.beliefs.discrete.outcome_probabilities(self.structure.scoped.index(factor))

    def _by_precision(self, quadratic: Quadratic) -> Array:
        """What multiplies a quadratic's precision in the expected log density.

        For a bare square that is all of its part, and otherwise what the part lacks at the mean.
        """
        if quadratic not in self._spreads:
            belief, features = self.beliefs.gaussian, self.beliefs.features
            spread = belief.predictor_variances(quadratic, features)
            if quadratic.part in self._bare:
                spread += np.square(evaluate(quadratic.predictor, features, self._known))
            spread *= -0.5
            self._spreads[quadratic] = spread
        return self._spreads[quadratic]

    def expected(self, factor: Factor, features: Array) -> Array:
        """The expected log density of each entry, less what the sites on its rows stand for."""
        table = np.zeros(factor.expression.size)
        known = self._known if features is self.beliefs.features else {}
        replaced = {q.part for squares in self.gated_squares for q in squares.quadratics}
        masses = {s.site.part: s.log_mass for s in getattr(self.side, "sites", [])}
        for part in self.parts[factor]:
            if part not in replaced and part not in self._bare:
                values = (
                    masses[part]
                    if part in masses
                    else evaluate(part.expression, features, known)[:, 0]
                )
                table[slice(None) if part.entries is None else part.entries] += values
        for quadratic in self.side.block.quadratics if self.side else []:
            if quadratic.part.factor is factor and quadratic.part not in replaced:
                precision = quadratic.precision
                values = evaluate(precision.expression, features, known)[:, 0]
                values = values * self._by_precision(quadratic)[:, 0]
                if precision.entries is None:
                    table += values
                else:
                    table += np.bincount(precision.entries, values, table.size)
        return (table if table.min(initial=0) > IMPOSSIBLE else floored(table))[:, None]

    def tables(self) -> list[Array]:
        """The messages to the discrete elements."""
        beliefs, tables = self.beliefs, []
        features = beliefs.features
        if self.linked and len(self._fixed_tables) < len(self.structure.scoped):
            features = features.copy()
            for block in self.linked:
                features[block.columns] = 0
        for factor in self.structure.scoped:
            conjugate = [sites for sites in self.conjugate_sites if sites.factor is factor]
            squares = [sites for sites in self.gated_squares if sites.factor is factor]
            if (table := self._fixed_tables.get(factor)) is None:
                table = self.expected(factor, features)
                if not factor.expression.variables & self._unlinked_variables():
                    self._fixed_tables[factor] = table
            if conjugate or squares:
                table = table.reshape(factor.kinds, -1).T.take(factor.kind, axis=1)[..., None]
            for sites in conjugate:
                sites.add_to_table(table, beliefs.conjugates[sites.block])
            for each in squares:
                each.read(beliefs.gaussian, beliefs.features)
                each.add_to_table(table)
            tables.append(table)
        return tables

    def solve_discrete(self, checks: bool = True) -> None:
        """Without `checks`, the work is left until the solution is read."""
        if self._discrete_is_current:
            return
        tables = self.tables()
        self.beliefs.discrete = solution = self.solver.solve(tables)
        self._discrete_is_current = True
        if checks and is_impossible(solution.log_normaliser[0]):
            raise self.structure.blame(tables, self.factorized)

    def sweep(self, step: float) -> bool:
        """Update every message once. False if no step, however short, kept the beliefs proper."""
        beliefs = self.beliefs
        if self.side:
            self.side.update(beliefs.gaussian, beliefs.features, self.weights, step)
            self._discrete_is_current &= not self.side.block.sites
        if self.solver:
            self.solve_discrete()
            self.weights |= self._counts()
        for sites in self.conjugate_sites:
            sites.update(self._probabilities(sites.factor), step)
        for squares in self.gated_squares:
            squares.update(self._probabilities(squares.factor), step)
        return self.settle()

    def solve_for_means(self) -> bool:
        """Whether later sweeps will be different, and quicker to settle."""
        return isinstance(self.side, Factorised) and self.side.solve_for_means()

    def settle(self, moved: bool = False) -> bool:
        """Bring the blocks up to date with the sites, which back off while any is improper.

        `moved` says that the messages were changed from outside.
        """
        for _ in range(MOST_RETREATS):
            if moved and isinstance(self.side, Factorised):
                self.side.recount()
            if self._solve_blocks():
                return True
            for messages in self.messages:
                messages.retreat()
            moved = True
        return False

    def parameters(self) -> list[Array]:
        """Those of the continuous beliefs, if they are all that a sweep starts from, or none."""
        if self.messages or isinstance(self.side, Factorised):
            return []
        own = self.side.parameters(self.beliefs.gaussian) if self.side else []
        return [*self.beliefs.conjugates.values(), *own]

    def move_to(self, parameters: list[Array]) -> bool:
        """Replace the continuous beliefs. False, with none replaced, if any would be improper."""
        conjugates = dict(zip(self.beliefs.conjugates, parameters, strict=False))
        if not all(each.min() > 0 for each in conjugates.values()):
            return False
        if self.side and not self._accept(self.side.belief(*parameters[len(conjugates) :])):
            return False
        for block, each in conjugates.items():
            self._write(block, block.family.expected(each))
        self.beliefs.conjugates, self._discrete_is_current = conjugates, False
        return True

    def _unlinked_variables(self) -> int:
        return sum(block.mask for block in self.structure.blocks if block not in self.linked)

    def _counts(self) -> Weights:
        """The expected rows in each entry, for the factors that send variational messages."""
        heard = self._unlinked_variables()
        scoped = enumerate(self.structure.scoped)
        return {
            f: self.beliefs.discrete.counts(i) for i, f in scoped if f.expression.variables & heard
        }

    def _solve_blocks(self) -> bool:
        beliefs, self._discrete_is_current = self.beliefs, False
        side, features = self.side, beliefs.features
        if side and not self._accept(side.solve(features, self.weights, self._known)):
            return False
        for block in self.structure.conjugates:
            parameters = self._parameters(block)
            if not parameters.min() > 0:
                beliefs.conjugates.setdefault(block, parameters)
                return False
            beliefs.conjugates[block] = parameters
            if side or block not in self.linked:
                self._write(block, block.family.expected(parameters))
        return True

    def write_expectations(self) -> None:
        """Bring up to date the features of the blocks with sites, which sweeps need not read."""
        for block in self.linked:
            self._write(block, block.family.expected(self.beliefs.conjugates[block]))

    def _parameters(self, block: ConjugateBlock) -> Array:
        sites = [each for each in self.conjugate_sites if each.block is block]
        if not sites:
            return self._variational_parameters(block, block.parts)
        if block not in self._fixed_parameters:  # a block with sites is coupled to no other
            ungated = [part for part in block.parts if not part.factor.scope]
            self._fixed_parameters[block] = self._variational_parameters(block, ungated)
        return sum((each.total() for each in sites), self._fixed_parameters[block])

    def _variational_parameters(self, block: ConjugateBlock, parts: list[Part]) -> Array:
        features, known = self.beliefs.features, self._known
        parts = [part for part in parts if part not in self._bare]
        slope = gradient(parts, features, self.weights, block.mask, known)
        for quadratic in self.side.block.quadratics if self.side else []:
            precision = quadratic.precision
            if precision.variables & block.mask:
                spread = precision.weights(self.weights) * self._by_precision(quadratic)
                prepare_gradient(precision.expression, features, known, block.mask)
                add_gradient(precision.expression, spread, known, block.mask, slope)
        return block.family.parameters(slope[block.columns])

    def moments(self) -> Array:
        """The means and log sds whose settling ends the loop, as (2, elements)."""
        means, variances = [np.zeros(0)], [np.zeros(0)]
        for block, parameters in self.beliefs.conjugates.items():
            mean, variance = block.family.marginal_moments(parameters)
            means.append(mean.ravel())
            variances.append(variance.ravel())
        if (belief := self.beliefs.gaussian) is not None:
            means.append(belief.mean[:, 0])
            variances.append(belief.variances()[:, 0])
        moments = np.concatenate(means + variances).reshape(2, -1)
        moments[1] = 0.5 * np.log(np.fmax(moments[1], 1e-300))
        return moments

    def objective(self) -> float:
        """The estimate of the log evidence, which without sites is the variational lower bound.

        It is the expected log density and the entropy, with each site's log Z in place of its
        expectation, plus the divergence of each cavity from its marginal.
        """
        beliefs, structure = self.beliefs, self.structure
        total = structure.graph.log_volume
        for factor, counts in structure.fixed_weights.items():
            total += weighted_total(counts, self.expected(factor, beliefs.features))[0]
        if self.solver:
            total += beliefs.discrete.log_normaliser[0]
        for block, parameters in beliefs.conjugates.items():
            total += block.family.entropy(parameters).sum()
        total += sum(
            sites.divergence(beliefs.conjugates[sites.block]) for sites in self.conjugate_sites
        )
        total += sum(squares.divergence() for squares in self.gated_squares)
        if self.side:
            total += beliefs.gaussian.log_normaliser[0] + self.side.block.size / 2
            for sites in getattr(self.side, "sites", []):
                total += sites.divergence(beliefs.gaussian, beliefs.features, self.weights)
        return float(total)
