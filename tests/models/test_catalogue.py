import numpy as np
import pymc as pm
import pytest

from models.catalogue import CASES, EXAMPLES
from models.gallery import GALLERY

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

ALL_MODELS = EXAMPLES | GALLERY
# Their truth is too small to differ between two seeds; test_stories.py checks them.
FEW_UNKNOWNS = {"murder_mystery", "clinical_trial"}


def same_values(first, second):
    return all(np.array_equal(first[key], second[key], equal_nan=True) for key in first)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_model_starts_at_a_possible_point(name):
    model = ALL_MODELS[name]()
    assert np.isfinite(model.compile_logp()(model.initial_point()))


@pytest.mark.parametrize("name", CASES)
def test_seed_decides_the_simulation(name):
    simulate = CASES[name].simulate
    data = simulate(seed=1).data
    assert same_values(data, simulate(seed=1).data)
    assert not all(same_values(data, simulate(seed=seed).data) for seed in range(2, 8))


@pytest.mark.parametrize("name", sorted(CASES.keys() - FEW_UNKNOWNS))
def test_truth_explains_its_data_better_than_other_truths_do(name):
    case = CASES[name]
    simulation = case.simulate(seed=0)
    model = pm.model.transform.conditioning.remove_value_transforms(case.build(**simulation.data))
    start = model.initial_point()
    log_likelihood = model.compile_fn(
        model.datalogp, inputs=model.value_vars, on_unused_input="ignore"
    )

    def score(truth):
        # Another seed may design another quiz, and so have another number of unknowns.
        return log_likelihood(
            {
                key: np.resize(truth.get(key, value), value.shape).astype(value.dtype)
                for key, value in start.items()
            }
        )

    rivals = [score(case.simulate(seed=seed).truth) for seed in range(1, 6)]
    assert score(simulation.truth) > max(rivals)
