"""What every simulator returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Simulation:
    """Simulated data, and the values that produced it.

    Attributes:
        data: Keyword arguments for the matching model, as in `some_model(**simulation.data)`.
        truth: The values of the unknowns, under the model's own variable names.
    """

    data: dict[str, Any]
    truth: dict[str, Any]


def draw_categories(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one category from each distribution along the last axis."""
    return np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=-1)
