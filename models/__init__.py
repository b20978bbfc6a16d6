"""Ordinary PyMC models with seeded simulators. None of them knows which sampler will run it."""
