"""A replay lowers a blanket output cap, as the gateway does."""

import numpy as np

from lrp.evaluate.replay import replay
from lrp.policy.config import Config
from tests.support.deciding import MANIFEST


def test_a_blanket_cap_does_not_rule_out_a_small_window(make_evidence):
    evidence = make_evidence(60)
    config = Config.parse(
        {"context_windows": {"small": 16_000}, "groups": {"*": {"quality_floor": 0}}}
    )
    uncapped = replay(MANIFEST, config, "*", evidence).choice
    evidence.shapes["max_tokens"] = 32_000
    assert 0 in uncapped
    np.testing.assert_equal(replay(MANIFEST, config, "*", evidence).choice, uncapped)
