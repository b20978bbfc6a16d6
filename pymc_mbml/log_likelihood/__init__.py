"""The log likelihood of each unit, such as a person, with its discrete latents summed out."""

from pymc_mbml.log_likelihood.computing import compute_log_likelihood

__all__ = ["compute_log_likelihood"]
