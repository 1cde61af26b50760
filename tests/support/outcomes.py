"""Compare outcomes, and catch what the loader says of a bad file."""

import numpy as np
import pytest

from lrp.errors import InputError
from lrp.outcomes.load import load_outcomes


def assert_same(left, right):
    assert left.requests == right.requests
    assert (left.grades.targets, left.grades.prices) == (right.grades.targets, right.grades.prices)
    np.testing.assert_equal(left.grades.arrays(), right.grades.arrays())


def refusal(source, **options):
    """Return the message with which `source` is refused. Prompts in these tests say "secret"."""
    with pytest.raises(InputError) as caught:
        load_outcomes(source, **options)
    error = caught.value
    assert "secret" not in str(error)
    assert error.__cause__ is None
    assert error.__context__ is None or error.__suppress_context__
    return str(error)
