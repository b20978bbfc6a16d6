"""A plan as a picture, as source and as HTML. Nothing here is imported until it is asked for."""
