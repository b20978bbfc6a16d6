"""`sample`, which stands in for `pm.sample`."""

from pymc_mbml.sampling.routing import description, sample, sample_plan

__all__ = ["description", "sample", "sample_plan"]
