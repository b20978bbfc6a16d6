"""Exact inference, message passing, integration, Markov chains and the accuracy check."""
