"""The kinds of term that a log density is made of, and what each sends as a message."""
