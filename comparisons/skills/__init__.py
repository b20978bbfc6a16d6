"""The skills study of *Model-Based Machine Learning*, on a simulated quiz or on your own."""
