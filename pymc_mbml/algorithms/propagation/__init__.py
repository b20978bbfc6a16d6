"""Expectation propagation and variational message passing, as one loop."""
