"""Solvers for one block of variables: marginals, a log normaliser and a joint draw."""
