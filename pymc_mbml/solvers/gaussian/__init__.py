"""Joint Gaussians in precision form. The batch axis B is last everywhere."""

from pymc_mbml.solvers.gaussian.choice import gaussian_solver
from pymc_mbml.solvers.gaussian.design import Design
from pymc_mbml.solvers.gaussian.solver import Factorisation, GaussianSolver

__all__ = ["Design", "Factorisation", "GaussianSolver", "gaussian_solver"]
