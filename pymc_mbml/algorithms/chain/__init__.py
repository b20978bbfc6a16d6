"""A Markov chain on the true posterior, run on many walkers at once."""
