"""Chapter 1 of *Model-Based Machine Learning*: was it Major Grey or Miss Auburn?"""

import numpy as np
import pymc as pm

from models.simulation import Simulation

P_GREY = 0.3
P_REVOLVER_IF_GREY, P_REVOLVER_IF_AUBURN = 0.9, 0.2
P_HAIR_IF_GREY, P_HAIR_IF_AUBURN = 0.5, 0.05


def murder_mystery_model(revolver: int | None = 1, hair: int | None = 1) -> pm.Model:
    """Weigh two clues: whether the weapon was the revolver, and whether Grey's hair was found.

    A clue given as `None` has not been looked for yet.
    """
    with pm.Model() as model:
        grey = pm.Bernoulli("grey", P_GREY)
        p_revolver = pm.math.switch(grey, P_REVOLVER_IF_GREY, P_REVOLVER_IF_AUBURN)
        p_hair = pm.math.switch(grey, P_HAIR_IF_GREY, P_HAIR_IF_AUBURN)
        pm.Bernoulli("revolver", p_revolver, observed=revolver)
        pm.Bernoulli("hair", p_hair, observed=hair)
    return model


def simulate_murder_mystery(*, seed: int = 0) -> Simulation:
    """Pick a murderer, and the clues that they leave."""
    rng = np.random.default_rng(seed)
    grey = rng.binomial(1, P_GREY)
    revolver = rng.binomial(1, P_REVOLVER_IF_GREY if grey else P_REVOLVER_IF_AUBURN)
    hair = rng.binomial(1, P_HAIR_IF_GREY if grey else P_HAIR_IF_AUBURN)
    return Simulation({"revolver": revolver, "hair": hair}, {"grey": grey})
