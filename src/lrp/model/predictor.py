"""A trained model: features in, calibrated quality and output tokens per target out."""

from dataclasses import fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from lrp.features.scalars import SCALAR_NAMES
from lrp.features.types import FeatureRow, Features, Singles
from lrp.model.predictions import Prediction, Predictions
from lrp.model.space import Space


class Predictor:
    """Thread-safe."""

    def __init__(self, space: Space, heads: dict[str, Singles]) -> None:
        self.space, self.heads = space, heads
        self.ensemble_size = len(heads["members"])

    def _predict(self, embedding: Singles, scalars: Singles, spread: bool) -> Predictions:
        distances = self.space.distances(self.space.points(embedding, scalars))
        kernel = np.exp(-0.7 * distances)
        heads = self.heads
        members = (kernel @ heads["members"] + heads["bias"]).astype(float)
        members = 1 / (1 + np.exp(-members))
        tokens = np.exp(kernel @ heads["tokens"] + heads["token_bias"]).astype(float)
        return Predictions(
            members[0],
            tokens,
            members.std(axis=0) if spread and self.ensemble_size > 1 else None,
            (distances.min(axis=1) / self.space.familiar).astype(float),
            self.space.topics[distances.argmin(axis=1)],
        )

    def one(self, features: FeatureRow, *, spread: bool = False) -> Prediction:
        """Predict for one request."""
        return self._predict(features.embedding[None], features.scalars[None], spread).rows()[0]

    def batch(self, features: Features, *, spread: bool = False) -> Predictions:
        """Predict for many requests."""
        return self._predict(features.embedding, features.scalars, spread)

    def explain(self, features: FeatureRow) -> list[list[tuple[str, float]]]:
        """Return, per target, the named terms of its score, largest first."""
        point = self.space.points(features.embedding, features.scalars)
        names = ["text", *SCALAR_NAMES]
        width = len(features.embedding)
        changed = np.tile(point, (len(names) + 1, 1))
        changed[1, :width] = 0
        changed[np.arange(2, len(changed)), np.arange(width, len(point))] = 0
        scores = np.exp(-0.7 * self.space.distances(changed)) @ self.heads["members"][0]
        return [
            sorted(zip(names, terms, strict=True), key=lambda term: -abs(term[1]))
            for terms in (scores[0] - scores[1:]).T.tolist()
        ]

    def save(self, folder: Path) -> None:
        """Write the model into a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {f.name: getattr(self.space, f.name) for f in fields(Space)} | self.heads
        data = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        (folder / "model.safetensors").write_bytes(data)


def load_predictor(folder: Path) -> Predictor:
    """Restore what `Predictor.save` wrote."""
    arrays = load((folder / "model.safetensors").read_bytes())
    return Predictor(Space(**{f.name: arrays.pop(f.name) for f in fields(Space)}), arrays)
