"""A mixture of Gaussians with an explicit assignment for each point."""

import numpy as np
import pymc as pm

from models.simulation import Simulation


def gaussian_mixture_model(points: np.ndarray, components: int) -> pm.Model:
    """Learn the weight, mean and precision of each component."""
    with pm.Model(coords={"point": range(len(points)), "component": range(components)}) as model:
        weight = pm.Dirichlet("weight", np.full(components, 5.0), dims="component")
        mean = pm.Normal("mean", _expected_means(components), 1, dims="component")
        precision = pm.Gamma("precision", 5, 5, dims="component")
        assignment = pm.Categorical("assignment", weight, dims="point")
        pm.Normal(
            "value", mean[assignment], tau=precision[assignment], observed=points, dims="point"
        )
    return model


def simulate_gaussian_mixture(
    points: int = 60, components: int = 2, *, seed: int = 0
) -> Simulation:
    """Simulate from the prior of `gaussian_mixture_model`."""
    rng = np.random.default_rng(seed)
    weight = rng.dirichlet(np.full(components, 5.0))
    mean = rng.normal(_expected_means(components), 1)
    precision = rng.gamma(5, 1 / 5, components)
    assignment = rng.choice(components, size=points, p=weight)
    values = rng.normal(mean[assignment], precision[assignment] ** -0.5)
    return Simulation(
        {"points": values, "components": components},
        {"weight": weight, "mean": mean, "precision": precision, "assignment": assignment},
    )


def _expected_means(components: int) -> np.ndarray:
    # Far enough apart, for their prior sd, that the components cannot swap names.
    return 5.0 * (np.arange(components) - (components - 1) / 2)
