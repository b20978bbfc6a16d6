"""Chooses the moves that make up one sweep."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.elementwise import ElementMetropolis
from pymc_mbml.algorithms.chain.gibbs import ConjugateDraw, DiscreteDraw, GaussianDraw
from pymc_mbml.algorithms.chain.hamiltonian import (
    GuidedHamiltonian,
    LearningHamiltonian,
    is_smooth_in,
)
from pymc_mbml.algorithms.chain.marginal import MarginalMetropolis
from pymc_mbml.algorithms.chain.walkers import Move, Walkers
from pymc_mbml.algorithms.collapse import Collapse, collapse_around, leftover
from pymc_mbml.blocks.structure import Structure, mask_of_variables
from pymc_mbml.factors.part import reading
from pymc_mbml.graph import ContinuousVariable

FEW = 8
"""Dimensions in which proposals from a fitted mixture are still often accepted."""
SMALL_MODEL = 30_000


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


class Kernel:
    """`guide` is the Gaussian side of a finished message-passing loop, if there is one."""

    def __init__(self, structure: Structure, guide: Any = None) -> None:
        self.structure, self.moves = structure, []  # type: ignore[var-annotated]
        gaussian = structure.gaussian
        self.approximation = None
        self._draws: dict[Any, Move] = {
            block: ConjugateDraw(block) for block in structure.conjugates
        }
        if gaussian and gaussian.solver and gaussian.sites:
            self.approximation = Approximation(gaussian, guide)
            self._draws[gaussian] = GuidedHamiltonian(self.approximation)
        elif gaussian and gaussian.solver:
            self._draws[gaussian] = GaussianDraw(gaussian)
        self.unblocked = structure.others + (
            gaussian.variables if gaussian and not gaussian.solver else []
        )
        self._drawn: set[Any] = set()
        self._jumping = 0  # the variables that a marginal Metropolis move takes care of
        jump = self._add_jump()
        if structure.discrete_solver():
            self.moves.append(DiscreteDraw(structure))
        if jump:
            self._redraw(jump.collapse)
        self._add_scales(jump)
        self.moves += [move for block, move in self._draws.items() if block not in self._drawn]
        self._add_general()
        if len(self.moves) == 1 and not structure.given:
            self.moves[0].alone = True
        elif jump and not structure.given:
            jump.alone = not any(b.mask & jump.coordinates.mask for b in self._draws) and not any(
                move is not jump
                and not isinstance(move, DiscreteDraw | ConjugateDraw | GaussianDraw)
                for move in self.moves
            )

    def _add_jump(self) -> MarginalMetropolis | None:
        """Where few dimensions remain once all else is integrated out, move them all together."""
        structure = self.structure
        collapse = widest_collapse(structure)
        outer = leftover(collapse)
        if not 0 < dimensions(outer) <= FEW or any(v.segment.support == "integer" for v in outer):
            return None
        gaussian, solver = structure.gaussian, structure.discrete_solver()
        if solver and not solver.exact:
            return None
        if not structure.others and structure.given:
            return None  # a lone walker whose target keeps shifting cannot fit a proposal
        only_scales = not solver and not (gaussian and gaussian.sites)
        one_mode = (
            not (solver or structure.others)
            and gaussian
            and gaussian.sites
            and all(s.threshold for s in gaussian.sites)
        )
        if one_mode or (structure.cost > SMALL_MODEL and not only_scales):
            return None
        self.moves.append(move := MarginalMetropolis(Coordinates(outer), collapse, None))
        self._jumping = move.coordinates.mask
        return move

    def _add_scales(self, jump: MarginalMetropolis | None) -> None:
        """Move the smallest of the variables that blocks depend on together with those blocks."""
        structure = self.structure
        if jump and not (jump.collapse.solver and structure.others and jump.coordinates.size > 3):
            return
        others = [v for v in structure.others if v.segment.support != "integer"]
        around = collapse_around(
            structure, mask_of_variables(structure.others), False, whitens=True
        )
        tied = [
            v
            for v in leftover(around)
            if v in structure.block_of and structure.block_of[v] is not structure.gaussian
        ]
        chosen: list[ContinuousVariable] = []
        for variable in sorted(others, key=_size) + sorted(
            tied if others or not structure.scoped else [], key=_size
        ):
            if 0 < dimensions([*chosen, variable]) <= FEW and (
                variable in others or not structure.given
            ):
                chosen.append(variable)
        if chosen:
            outer = mask_of_variables(chosen)
            collapse = Collapse(structure, around.conjugates, around.gaussian, False, outer)
            self.moves.append(MarginalMetropolis(Coordinates(chosen), collapse, self.approximation))
            self._redraw(collapse)
            self._jumping |= outer

    def _redraw(self, collapse: Collapse) -> None:
        for block in [*collapse.conjugates, *([collapse.gaussian] if collapse.gaussian else [])]:
            self.moves.append(self._draws[block])
            self._drawn.add(block)

    def _add_general(self) -> None:
        structure, gaussian = self.structure, self.structure.gaussian
        continuous = [v for v in self.unblocked if v.segment.support != "integer"]
        mask = mask_of_variables(continuous)
        differentiable = all(part.differentiable for part in reading(structure.parts, mask))
        curved = dimensions(continuous) > 3 and not (gaussian and gaussian.coupled & mask)
        if mask & ~self._jumping or (curved and differentiable):
            self.moves.append(LearningHamiltonian(Coordinates(continuous), structure.parts))
        rough = [
            variable
            for variable in self.unblocked
            + (gaussian.variables if self.approximation and gaussian else [])
            if not variable.segment.bit & self._jumping
            and variable.segment.support != "simplex"
            and (
                variable.segment.support == "integer"
                or not is_smooth_in(structure.parts, variable.segment.bit)
            )
        ]
        if rough:
            self.moves.append(ElementMetropolis(Coordinates(rough), structure.parts))

    @property
    def adapts(self) -> bool:
        return any(type(move).refit is not Move.refit for move in self.moves)

    @property
    def work(self) -> float:
        """Roughly the numbers touched in one sweep of one walker."""
        return self.structure.cost * max(1, sum(move.passes for move in self.moves))

    def sweep(self, walkers: Walkers, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):
            for move in self.moves:
                move(walkers, rng)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):
            if self.approximation:
                self.approximation.refit(walkers)
            for move in dict.fromkeys(self.moves):
                move.refit(walkers, rng)


def _size(variable: ContinuousVariable) -> int:
    return variable.segment.size
