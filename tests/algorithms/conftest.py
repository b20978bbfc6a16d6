import pymc as pm
import pytest


@pytest.fixture(autouse=True)
def model():
    """Each test writes its variables straight into an empty model."""
    with pm.Model() as empty:
        yield empty
