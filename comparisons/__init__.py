"""Runnable studies and benchmarks that set message passing beside PyMC's samplers."""
