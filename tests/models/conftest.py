import pytensor
import pytest


@pytest.fixture(autouse=True)
def uncompiled_graphs():
    """These tests evaluate each graph a few times, so compiling would be nearly all the cost."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
