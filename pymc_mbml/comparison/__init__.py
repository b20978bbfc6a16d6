"""Message passing beside PyMC's own samplers."""

from pymc_mbml.comparison.report import Comparison
from pymc_mbml.comparison.running import compare

__all__ = ["Comparison", "compare"]
