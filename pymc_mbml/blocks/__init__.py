"""Which variables are solved together, and by what."""
