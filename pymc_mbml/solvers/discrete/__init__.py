"""Sums over discrete elements: by enumeration, by a junction tree, or by loopy propagation."""

from pymc_mbml.solvers.discrete.solver import DiscreteSolution, DiscreteSolver, discrete_solver

__all__ = ["DiscreteSolution", "DiscreteSolver", "discrete_solver"]
