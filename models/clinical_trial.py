"""Does a treatment work? A switch between two explanations weighs their evidence."""

import numpy as np
import pymc as pm

from models.simulation import Simulation


def clinical_trial_model(control: np.ndarray, treated: np.ndarray) -> pm.Model:
    """Give even odds to two recovery rates against one. Each array has 1 for a recovery."""
    coords = {"control_patient": range(len(control)), "treated_patient": range(len(treated))}
    with pm.Model(coords=coords) as model:
        has_effect = pm.Bernoulli("has_effect", 0.5)
        control_rate = pm.Beta("control_rate", 1, 1)
        treated_rate = pm.Beta("treated_rate", 1, 1)
        shared_rate = pm.Beta("shared_rate", 1, 1)
        p_control = pm.math.switch(has_effect, control_rate, shared_rate)
        p_treated = pm.math.switch(has_effect, treated_rate, shared_rate)
        pm.Bernoulli("control", p_control, observed=control, dims="control_patient")
        pm.Bernoulli("treated", p_treated, observed=treated, dims="treated_patient")
    return model


def simulate_clinical_trial(
    patients: int = 15, control_rate: float = 0.35, treated_rate: float = 0.6, *, seed: int = 0
) -> Simulation:
    """Simulate a trial with `patients` in each arm."""
    rng = np.random.default_rng(seed)
    return Simulation(
        {
            "control": rng.binomial(1, control_rate, patients),
            "treated": rng.binomial(1, treated_rate, patients),
        },
        {
            "has_effect": int(control_rate != treated_rate),
            "control_rate": control_rate,
            "treated_rate": treated_rate,
            "shared_rate": (control_rate + treated_rate) / 2,
        },
    )
