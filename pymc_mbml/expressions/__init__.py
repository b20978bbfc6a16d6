"""Vector expressions of a model's continuous variables, kept in a canonical form."""
