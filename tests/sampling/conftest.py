import pytensor
import pytest


@pytest.fixture(autouse=True)
def uncompiled():
    """These models are so small that compiling would take longer than PyMC's work on them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
