"""`sample`, which stands in for `pm.sample`."""

from pymc_mbml.sampling.routing import sample, sample_plan

__all__ = ["sample", "sample_plan"]
