"""Worked examples of `prior=`, and how long one update takes."""
