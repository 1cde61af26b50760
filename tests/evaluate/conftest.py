import numpy as np
import pytest

from lrp.dialects.request import read_request
from lrp.evaluate.evidence import Evidence, shapes_of
from lrp.model.predictions import Predictions
from lrp.outcomes.grades import Grades, Status
from tests.support.deciding import MANIFEST


@pytest.fixture
def make_evidence():
    """Return a maker of evidence on the three test targets, with true predictions."""

    def make(count=600, seed=0, session_size=3):
        dice, cards = np.random.default_rng(seed), MANIFEST.trained
        size = count, len(cards)
        hardness = dice.random((count, 1))
        chance = np.clip(1 - hardness * [0.8, 0.4, 0.15] + dice.normal(0, 0.03, size), 0, 1)
        shapes = shapes_of(
            read_request(f"{n} " + "word " * words)
            for n, words in enumerate(dice.integers(5, 700, count))
        )
        lengths = dice.uniform(20, 200, size)
        inputs = np.broadcast_to(shapes["turn_tokens"][:, None], size).astype(float)
        blank, unknown = np.full(count, "", dtype=object), np.full(size, np.nan)
        grades = Grades(
            source="made",
            targets=tuple(card.target for card in cards),
            prices=tuple(card.price for card in cards),
            price_sources=("file",) * 3,
            synthetic=False,
            request_id=np.arange(count),
            session_id=np.arange(count) // session_size,
            group=blank.copy(),
            project=dice.choice(np.array(["web", "legal"], dtype=object), count),
            workload=blank.copy(),
            status=np.full(size, Status.OK, dtype=np.int8),
            quality=(dice.random((count, 1)) < chance).astype(float),
            input_tokens=inputs,
            output_tokens=lengths,
            cached_input_tokens=unknown.copy(),
            cache_write_tokens=unknown.copy(),
            cache_write_1h_tokens=unknown.copy(),
            cost_usd=(inputs + lengths) * [card.price.input for card in cards] / 1e6,
            billed=np.zeros(size, dtype=bool),
            latency_ms=unknown.copy(),
            ttfb_ms=unknown.copy(),
            propensity=unknown.copy(),
            serving_provider=np.full(size, "", dtype=object),
            method=np.full(size, "", dtype=object),
        )
        novelty = dice.random(count) * 1.03
        return Evidence(
            shapes, grades, Predictions(chance, lengths, None, novelty, np.zeros(count, int))
        )

    return make
