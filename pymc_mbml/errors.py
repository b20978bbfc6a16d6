"""The errors and warnings that users see."""


class UnsupportedModelError(ValueError):
    """Message passing cannot answer for this model.

    The message names the variable, the operation in the way, and what to do instead.
    """


class ImpossibleDataError(ValueError):
    """The model gives the data probability zero, so there is no posterior."""


class ImproperPosteriorError(ValueError):
    """Prior and data together leave a variable unbounded, so there is no posterior."""


class ConvergenceWarning(UserWarning):
    """Message passing stopped before its messages settled."""


def quoted(names: list[str] | tuple[str, ...]) -> str:
    """A short list of the user's names, for a message."""
    unique = list(dict.fromkeys(names))
    listed = ", ".join(f"'{name}'" for name in unique[:5])
    return listed if len(unique) <= 5 else f"{listed} and {len(unique) - 5} more"
