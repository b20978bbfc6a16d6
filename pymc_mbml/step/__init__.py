"""Message passing as a PyMC step method."""

from pymc_mbml.step.method import MessagePassing

__all__ = ["MessagePassing"]
