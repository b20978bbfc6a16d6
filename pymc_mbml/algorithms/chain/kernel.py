"""Chooses the moves that make up one sweep."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.elementwise import ElementMetropolis
from pymc_mbml.algorithms.chain.flips import FlipMetropolis, switches
from pymc_mbml.algorithms.chain.gibbs import (
    ConjugateDraw,
    ContinuousDraw,
    DiscreteDraw,
    GaussianDraw,
)
from pymc_mbml.algorithms.chain.hamiltonian import WALLS, GuidedHamiltonian, is_smooth_in
from pymc_mbml.algorithms.chain.iterative import IterativeDraw, is_sum_of_squares
from pymc_mbml.algorithms.chain.learning import (
    FactorisedHamiltonian,
    LearningHamiltonian,
    SummedHamiltonian,
)
from pymc_mbml.algorithms.chain.marginal import MarginalMetropolis
from pymc_mbml.algorithms.chain.relabelling import MOST_LABELS, Relabel
from pymc_mbml.algorithms.chain.walkers import Move, Walkers
from pymc_mbml.algorithms.collapse import Collapse, collapse_around, leftover
from pymc_mbml.blocks.structure import Structure, mask_of_variables
from pymc_mbml.expressions import linear
from pymc_mbml.factors.part import reading
from pymc_mbml.graph import ContinuousVariable

FEW = 8
"""Dimensions in which proposals from a fitted mixture are still often accepted."""
SMALL_MODEL = 30_000
ROWS_PER_DIMENSION = 100
"""From here on, the posterior of gated variables is taken to be nearly Gaussian."""
QUICK_TIME, STUCK_TIME, LONG_TIME, LONGEST_STRETCH = 4, 10, 15, 16
POOR_STEP, GOOD_STEP = 0.08, 0.35
"""With the discrete elements summed out: a step not worth taking, and one that needs no Gibbs."""
LEAST_RELAXATION, MOST_RELAXATION, LARGE_CHANGE = 0.15, 0.9, 0.25


def dimensions(variables: list[ContinuousVariable]) -> int:
    return Coordinates(variables).size


def widest_collapse(structure: Structure, whole: bool = False) -> Collapse:
    """All that can be integrated out exactly, discrete elements first."""
    solver = structure.discrete_solver()
    outer = mask_of_variables(structure.others)
    around = collapse_around(structure, outer, bool(solver and solver.exact), whole)
    return collapse_around(
        structure, mask_of_variables(leftover(around)), bool(around.solver), whole
    )


def has_one_mode(structure: Structure) -> bool:
    """Whether the posterior is a Gaussian times thresholds, and so is log-concave."""
    gaussian = structure.gaussian
    if not gaussian or gaussian.coupled or structure.scoped or structure.others:
        return False
    return all(site.threshold for site in gaussian.sites)


class Kernel:
    """`guide` is the Gaussian side of a finished message-passing loop, if there is one."""

    def __init__(self, structure: Structure, guide: Any = None) -> None:
        self.structure, gaussian = structure, structure.gaussian
        self.moves: list[Move] = []
        self.approximation = None
        self._draws: dict[Any, Move] = {b: ConjugateDraw(b) for b in structure.conjugates}
        if gaussian and gaussian.solver and gaussian.sites:
            self.approximation = Approximation(gaussian, guide)
            self._draws[gaussian] = GuidedHamiltonian(self.approximation)
        elif gaussian and gaussian.solver:
            self._draws[gaussian] = GaussianDraw(gaussian)
        elif gaussian and is_sum_of_squares(gaussian):
            self._draws[gaussian] = IterativeDraw(gaussian)
        elif gaussian and guide is not None:
            self._draws[gaussian] = FactorisedHamiltonian(gaussian, guide.natural)
        self._jumping = 0  # the variables that a marginal Metropolis move takes care of
        self._summed: SummedHamiltonian | None = None
        self._tried_elementwise = self._gibbs_is_quick = False
        self._integrated = 0  # the variables that some move integrates out, and so leaves stale
        self.relaxation = 0.0
        self._relabels: list[Move] = []  # these go before whatever moves are in use
        self._relabel_tries = 3
        self.jump = jump = self._add_jump()
        self._add_flips()
        self._add_scales(jump)
        self.moves += [move for move in self._draws.values() if move not in self.moves]
        self._add_general()
        rows = sum(factor.kind.size for factor in structure.scoped)
        if not jump and rows >= ROWS_PER_DIMENSION * dimensions(structure.moving):
            self._add_summed()
        self._mark_lone_move()

    def _add_jump(self) -> MarginalMetropolis | None:
        """Where few dimensions remain once all else is integrated out, move them all together.

        The discrete elements are drawn here too, whether or not there is such a move.
        """
        structure, move = self.structure, None
        collapse, solver = widest_collapse(structure), structure.discrete_solver()
        outer, gaussian = Coordinates(leftover(collapse)), structure.gaussian
        only_scales = not solver and not (gaussian and gaussian.sites)
        if (
            0 < outer.size <= FEW
            and not outer.mask & structure.graph.space.integers
            and (only_scales or structure.cost <= SMALL_MODEL)
            and (not solver or solver.exact)
            and not has_one_mode(structure)
            # A lone walker whose target keeps shifting fits no good proposal.
            and (structure.others or not structure.given)
        ):
            self.moves.append(move := MarginalMetropolis(outer, collapse, None))
            self._jumping = outer.mask
        if solver:
            self.moves.append(DiscreteDraw(structure))
        if move:
            self._redraw(collapse)
        return move

    def _around_others(self) -> Collapse:
        others = mask_of_variables(self.structure.others)
        return collapse_around(self.structure, others, False, whole=True, whitens=True)

    def _add_flips(self) -> None:
        if any(each.size for each in switches(self.structure)):
            collapse = self._around_others()
            self.moves.append(FlipMetropolis(collapse, self.approximation))
            self._redraw(collapse)
            if self.approximation and switches(self.structure)[0].size:
                self.approximation.covers_all_outcomes = True

    def _add_scales(self, jump: MarginalMetropolis | None) -> None:
        """Move the smallest of the variables that blocks depend on together with those blocks."""
        structure, gaussian = self.structure, self.structure.gaussian
        others = [v for v in structure.others if v.segment.support != "integer"]
        if jump and not (
            others and jump.coordinates.size > 3 and gaussian and gaussian.mask & self._jumping
        ):
            return
        around, tied = self._around_others(), []
        if not structure.given and (others or not structure.scoped):
            tied = [v for v in leftover(around) if v not in structure.others and not v.normal_prior]
        chosen: list[ContinuousVariable] = []
        for variable in sorted(others, key=_size) + sorted(tied, key=_size):
            if 0 < dimensions([*chosen, variable]) <= FEW:
                chosen.append(variable)
        if chosen:
            outer = Coordinates(chosen)
            collapse = Collapse(structure, around.conjugates, around.gaussian, False, outer.mask)
            self.moves.append(MarginalMetropolis(outer, collapse, self.approximation))
            self._redraw(collapse)
            self._jumping |= outer.mask
            # The Gaussian follows what shifts its predictors, but the data may pin it regardless.
            sites = gaussian.sites if gaussian and collapse.gaussian else []
            if any(linear.parts(site.predictor)[0].variables & outer.mask for site in sites):
                plain = Collapse(structure, [], None, False, outer.mask)
                self.moves.append(MarginalMetropolis(outer, plain, None))

    def _redraw(self, collapse: Collapse) -> None:
        blocks = [*collapse.conjugates, *([collapse.gaussian] if collapse.gaussian else [])]
        self.moves += [self._draws[block] for block in blocks]
        self._integrated |= collapse.mask

    def _add_general(self) -> None:
        structure, gaussian = self.structure, self.structure.gaussian
        normal = gaussian.variables if gaussian else []
        unblocked = structure.others + ([] if gaussian in self._draws else normal)
        continuous = Coordinates([v for v in unblocked if v.segment.support != "integer"])
        differentiable = all(p.differentiable for p in reading(structure.parts, continuous.mask))
        curved = continuous.size > 3 and not (gaussian and gaussian.coupled & continuous.mask)
        if continuous.size and (continuous.mask & ~self._jumping or (curved and differentiable)):
            self.moves.append(LearningHamiltonian(continuous, structure.parts))
        rough = [
            variable
            for variable in structure.others + (normal if gaussian and gaussian.sites else [])
            if not variable.segment.bit & self._jumping
            and variable.segment.support != "simplex"
            and (
                variable.segment.support == "integer"
                or not is_smooth_in(structure.parts, variable.segment.bit)
            )
        ]
        if rough:
            self.moves.append(ElementMetropolis(Coordinates(rough), structure.parts))

    def _add_elementwise(self, coordinates: Coordinates) -> bool:
        """Steps of many sizes cross the spikes and funnels of single elements."""
        variables = [v for v in coordinates.variables if v.segment.support != "simplex"]
        if self._tried_elementwise or self._summed or not variables:
            return False
        self._tried_elementwise = True
        move = ElementMetropolis(Coordinates(variables), self.structure.parts)
        if move.passes > FEW:
            return False
        self.moves += [move] * 3
        self._mark_lone_move()
        return True

    def _add_summed(self) -> None:
        structure, solver = self.structure, self.structure.discrete_solver()
        mask = mask_of_variables(structure.moving)
        if (
            not structure.gated & mask
            or not solver.exact
            or structure.given
            or mask & structure.graph.space.integers
        ):
            return
        if is_smooth_in(structure.parts, mask, but=WALLS):
            self._summed = SummedHamiltonian(structure)
            self._gibbs, self.moves = (
                self.moves,
                [*self.moves, self._summed, DiscreteDraw(structure)],
            )

    def _mark_lone_move(self) -> None:
        """A move may remember its density if all others only redraw what it integrates out."""
        if not self.moves or self.structure.given:
            return
        first, *rest = self.moves
        inner: list[Any] = []
        if isinstance(first, MarginalMetropolis) and not first.approximation:
            inner = [self._draws[b] for b in self._draws if b.mask & first.collapse.mask]
        sums = isinstance(first, MarginalMetropolis) and first.collapse.solver
        first.alone = all(m in inner or (sums and isinstance(m, DiscreteDraw)) for m in rest)

    @property
    def sums_discrete(self) -> bool:
        return self._summed in self.moves

    def drop_summed(self) -> None:
        if self._summed:
            self.moves = self._gibbs

    def hasten(self, time: float, slowest: str) -> bool:
        """Change the moves in view of the autocorrelation time so far. Returns whether it did."""
        for move in list(self.moves):
            if isinstance(move, LearningHamiltonian) and time > LONG_TIME and move.smooth.all():
                own = any(variable.name == slowest for variable in move.coordinates.variables)
                longest = 2 if move is self._summed else LONGEST_STRETCH  # Gibbs helps that one
                if own and move.metric.root is None and move.stretch < longest:
                    move.stretch *= 2
                if own and move is not self._summed and self._add_elementwise(move.coordinates):
                    return True
        summed = self._summed
        if summed is None and time > LONG_TIME and not self._jumping:
            self._add_summed()
            return self._summed is not None
        if summed is None or summed not in self.moves:
            return False
        gibbs, step = self._gibbs, summed.step.shared
        if not summed.step.is_tuned:
            self._gibbs_is_quick = time < QUICK_TIME
        poor = step < (GOOD_STEP if self._gibbs_is_quick else POOR_STEP)
        if poor:
            self.moves = gibbs
        else:
            self.moves = gibbs * bool(step < GOOD_STEP) + self.moves[-2:]
        summed.alone = self.moves[0] is summed
        return poor or not summed.step.is_tuned

    def try_relabelling(self, time: float, walkers: Walkers, rng: np.random.Generator) -> bool:
        """Walkers that stay apart may differ only in their labels. Returns whether it takes up
        moves for that, which need every component's parameters to be integrated out."""
        structure = self.structure
        if time < STUCK_TIME or self._relabels or not (self._relabel_tries and structure.scoped):
            return False
        self._relabel_tries -= 1
        collapse = collapse_around(structure, mask_of_variables(structure.others), False, True)
        gated = structure.gated
        if any(v.segment.bit & gated and _size(v) > 1 for v in leftover(collapse)):
            return False
        draws: list[Any] = [move for b, move in self._draws.items() if b.mask & collapse.mask]
        counts = [n for n in np.unique(structure.graph.sizes).tolist() if 1 < n <= MOST_LABELS]
        with np.errstate(all="ignore"):
            moves = (Relabel(collapse, draws, count) for count in counts if gated & collapse.mask)
            self._relabels = [move for move in moves if move.is_useful(walkers, rng)]
        return bool(self._relabels)

    def relax(self, time: float) -> bool:
        """Set the relaxation from the autocorrelation time. Returns whether it changed by much.

        If plain draws have the correlation c, relaxation by s makes that c - s (1 - c), and gives
        the squares of quick elements the correlation s**2. The two are equal where s = c.
        """
        before, correlation = self.relaxation, (time - 1) / (time + 1)
        plain = (correlation + before) / (1 + before)
        self.set_relaxation(min(plain, MOST_RELAXATION) if plain > LEAST_RELAXATION else 0)
        return abs(self.relaxation - before) > LARGE_CHANGE

    def set_relaxation(self, relaxation: float) -> None:
        """Of the draws that take it. It stays 0 if there are none."""
        self.relaxation = 0.0
        for block, move in self._draws.items():
            if isinstance(move, ContinuousDraw):
                free = move in self.moves and not block.mask & (self._integrated | self._jumping)
                move.relaxation = relaxation * free
                self.relaxation = max(self.relaxation, move.relaxation)

    @property
    def adapts(self) -> bool:
        return any(type(move).refit is not Move.refit for move in self.moves)

    @property
    def work(self) -> float:
        """Roughly the numbers touched in one sweep of one walker."""
        return self.structure.cost * self._passes

    @property
    def _passes(self) -> float:
        return max(1, sum(move.passes for move in self._relabels + self.moves))

    def effort(self, batch: int) -> float:
        """The work in one sweep of some walkers, with what Python's own time would be worth."""
        return batch * self.work + 1e6 * self._passes

    def scatter(self, walkers: Walkers, rng: np.random.Generator) -> None:
        """Draw the gated blocks given the discrete states, however poor those are."""
        walkers.tuning = True  # which excuses an improper block
        with np.errstate(all="ignore"):
            for block, move in self._draws.items():
                if isinstance(move, ContinuousDraw) and block.gated:
                    move.draw(walkers, rng, 0)

    def sweep(self, walkers: Walkers, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):
            for move in self._relabels + self.moves:
                move(walkers, rng)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):
            if self.approximation:
                self.approximation.refit(walkers)
            for move in dict.fromkeys(self.moves):
                move.refit(walkers, rng)


def _size(variable: ContinuousVariable) -> int:
    return variable.segment.size
