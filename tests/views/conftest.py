import pymc as pm
import pytest


@pytest.fixture(scope="session")
def odd():
    """A model whose names mean something in DOT, in HTML or in Python, and those names."""
    names = ["say \"hi\" 'there'", "<b>", "two\nlines = 1 +", "back\\N &amp; \\", "class", "model"]
    with pm.Model(coords={"<i>\\G": [0, 1]}) as model:
        first = pm.Normal(names[0])
        second = pm.Normal(names[1], first)
        pm.Bernoulli(names[2], pm.math.invprobit(second), observed=[1, 1], dims="<i>\\G")
        pm.Normal(names[5], pm.Normal(names[3], first) + pm.Data(names[4], 2.0), observed=1.0)
    return model, names
