"""The only code that reads PyTensor graphs and PyMC distributions."""
