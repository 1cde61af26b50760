import random

import pytest


@pytest.fixture
def seeded():
    """Fix the dice that exploration rolls."""
    state = random.getstate()
    random.seed(0)
    yield
    random.setstate(state)
