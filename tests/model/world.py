"""Generated requests whose true chances are known."""

import random
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lrp.dialects.request import read_request
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from lrp.features.types import Features
from lrp.model.train import train

FEATURIZER = Featurizer.open(EmbeddingSpec("synthetic"))
# For each of three topics, the chances of a weak, a middling and a strong target.
CHANCES = np.array([[0.9, 0.9, 0.95], [0.2, 0.7, 0.8], [0.1, 0.2, 0.6]])
LENGTHS = np.array([20, 100, 400])


def features_of(*bodies):
    return FEATURIZER.batch([read_request(body) for body in bodies])


def prompt(topic, dice):
    return " ".join(f"t{topic}w{dice.randrange(60)}" for _ in range(dice.randint(8, 20)))


@dataclass(frozen=True)
class World:
    features: Features
    chances: np.ndarray
    quality: np.ndarray
    out_tokens: np.ndarray
    sessions: np.ndarray

    def train(self, **options):
        valid = self.sessions % 6 == 0
        outcomes = {"quality": self.quality, "out_tokens": self.out_tokens}
        return train(self.features, **outcomes, sessions=self.sessions, valid=valid, **options)

    def hiding(self, hidden):
        quality, tokens = (np.where(hidden, np.nan, t) for t in (self.quality, self.out_tokens))
        return replace(self, quality=quality, out_tokens=tokens)


@cache
def world(count=900, seed=0):
    dice, noise = random.Random(seed), np.random.default_rng(seed)
    topics = noise.integers(3, size=count)
    quality = (noise.random((count, 1)) < CHANCES[topics]).astype(float)
    tokens = LENGTHS[topics, None] * noise.lognormal(sigma=0.8, size=(count, 3))
    features = features_of(*(prompt(topic, dice) for topic in topics))
    return World(features, CHANCES[topics], quality, tokens, np.arange(count))


def error(predictor):
    """Return each target's root mean square error in its chance, on fresh requests."""
    fresh = world(seed=1)
    return np.sqrt(((predictor.batch(fresh.features).quality - fresh.chances) ** 2).mean(axis=0))
