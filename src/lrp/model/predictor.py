"""A trained model: features in, calibrated quality and output tokens per target out."""

from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors.numpy import load, save

from lrp.errors import BundleError
from lrp.features.scalars import SCALAR_WORDS, TASK_BYTES
from lrp.features.types import FeatureRow, Features, Ids, Singles
from lrp.model.predictions import Prediction, Predictions
from lrp.model.space import Arrays, Frame, GramWeights, HeadInputs, Landmarks, novelty_signs
from lrp.model.trees import TreeHeads

MODEL_FORMAT = 1
_FILE = "model.safetensors"
_CHUNK = 512


class Heads(Protocol):
    """Per-target predictions, for one request or many."""

    targets: int
    members: int

    def scores(self, inputs: HeadInputs) -> Singles:
        """Return each target's raw quality score in log-odds, then each one's log tokens."""

    def quality(self, scores: Singles) -> Singles:
        """Calibrate raw quality scores."""

    def ensemble(self, inputs: HeadInputs, scores: Singles) -> Singles:
        """Return each member's raw quality scores, (..., members, targets), given the model's."""


class KernelHeads:
    """Every head of the shared learner as one linear map of the kernel and the wording."""

    def __init__(self, arrays: Arrays) -> None:
        self._kernel, self._wording = arrays["kernel_weights"], arrays["wording_loadings"]
        self._bias = arrays["bias"]
        landmarks, self.members, self.targets = arrays["deviations"].shape
        self._deviations = arrays["deviations"].reshape(landmarks, -1)

    def scores(self, inputs: HeadInputs) -> Singles:
        scores: Singles = np.exp(inputs.closeness).dot(self._kernel)
        scores += inputs.wording.dot(self._wording)
        scores += self._bias
        return scores

    def quality(self, scores: Singles) -> Singles:
        chances: Singles = np.tanh(scores * 0.5) * 0.5 + 0.5  # a sigmoid that cannot overflow
        return chances

    def ensemble(self, inputs: HeadInputs, scores: Singles) -> Singles:
        shifts: Singles = np.exp(inputs.closeness).dot(self._deviations)
        return scores[..., None, :] + shifts.reshape(*scores.shape[:-1], self.members, self.targets)


class Predictor:
    """Holds only named arrays, which either learner made. Thread-safe.

    Attributes:
        ensemble_size: The number of members; with 1 there is no spread.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._frame = Frame(*arrays["frame"])
        self._landmarks = Landmarks(arrays["landmarks"])
        self._topics = arrays["topics"]
        self._familiar = arrays["familiar"].tolist()
        self._wording = GramWeights(arrays["buckets"], arrays["wording_weights"])
        self._heads: Heads = TreeHeads(arrays) if "roots" in arrays else KernelHeads(arrays)
        self._recognises = "workload_weights" in arrays
        self.ensemble_size = self._heads.members

    def one(
        self, features: FeatureRow, *, spread: bool = False, workload: bool = True
    ) -> Prediction:
        """Predict for one request. Leaving out the spread or the workload saves time."""
        heads, targets = self._heads, self._heads.targets
        known, wording = self._wording.one(features.grams)
        inputs = self._inputs(self._frame.points(features.embedding, features.scalars), wording)
        scores = heads.scores(inputs)
        spreads = self._spread(inputs, scores) if spread else None
        nearest = inputs.closeness.argmax()
        words, place = novelty_signs(inputs.closeness.item(nearest), known, len(features.grams))
        return Prediction(
            heads.quality(scores[:targets]).tolist(),
            np.exp(scores[targets:]).tolist(),
            None if spreads is None else spreads.tolist(),
            max(words / self._familiar[0], place / self._familiar[1]),
            self._topics.item(nearest),
            int(self._workload(inputs)) if workload and self._recognises else None,
            int(features.scalars.item(TASK_BYTES)),
        )

    def batch(self, features: Features, *, spread: bool = False) -> Predictions:
        """Predict for many requests. The results equal those of `one` but for rounding."""
        starts = range(0, len(features) or 1, _CHUNK)
        return Predictions.join(
            [self._many(features.span(at, at + _CHUNK), spread) for at in starts]
        )

    def _many(self, features: Features, spread: bool) -> Predictions:
        heads, targets = self._heads, self._heads.targets
        known, wording = self._wording.many(features)
        inputs = self._inputs(self._frame.points(features.embedding, features.scalars), wording)
        scores = heads.scores(inputs)
        spreads = self._spread(inputs, scores) if spread else None
        signs = novelty_signs(inputs.closeness.max(axis=1), known, np.diff(features.offsets))
        return Predictions(
            heads.quality(scores[:, :targets]).astype(np.float64),
            np.exp(scores[:, targets:]).astype(np.float64),
            None if spreads is None else spreads.astype(np.float64),
            (np.column_stack(signs) / self._familiar).max(axis=1),
            self._topics[inputs.closeness.argmax(axis=1)],
            self._workload(inputs) if self._recognises else None,
            features.scalars[:, TASK_BYTES].astype(np.int64),
        )

    def _inputs(self, points: Singles, wording: Singles) -> HeadInputs:
        return HeadInputs(points, self._landmarks.closeness(points), wording)

    def _workload(self, inputs: HeadInputs) -> Ids:
        scores = np.exp(inputs.closeness).dot(self._arrays["workload_weights"])
        best: Ids = (scores + self._arrays["workload_bias"]).argmax(axis=-1)
        return best

    def _spread(self, inputs: HeadInputs, scores: Singles) -> Singles | None:
        if self.ensemble_size < 2:
            return None
        members = self._heads.ensemble(inputs, scores[..., : self._heads.targets])
        return np.asarray(self._heads.quality(members).std(axis=-2))

    def explain(self, features: FeatureRow) -> list[list[tuple[str, float]]]:
        """Return, for each target, named terms of its raw score in log-odds, largest first.

        A term is how much the score falls when that one input is set to its training average,
        so terms need not add up. The topic is the embedding, the wording is the
        n-grams, and the rest are the scalars that varied in training.
        """
        width = len(features.embedding)
        varied = np.flatnonzero(self._frame.scale[width:])
        names = ["topic of the text", "wording of the text", *(SCALAR_WORDS[i] for i in varied)]
        copies = (1 + len(names), 1)
        points = np.tile(self._frame.points(features.embedding, features.scalars), copies)
        wording = np.tile(self._wording.one(features.grams)[1], copies)
        points[1, :width] = wording[2] = 0
        points[3 + np.arange(len(varied)), width + varied] = 0
        # One at a time, because BLAS would spread a matrix product over every core.
        scores = np.array(
            [self._heads.scores(self._inputs(*row)) for row in zip(points, wording, strict=True)]
        )
        return [
            sorted(zip(names, terms, strict=True), key=lambda term: -abs(term[1]))
            for terms in (scores[0] - scores[1:]).T[: self._heads.targets].tolist()
        ]

    def save(self, folder: Path) -> None:
        """Write the model into a folder."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self._arrays.items()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _FILE).write_bytes(save({**arrays, "format": np.array([MODEL_FORMAT])}))


def load_predictor(folder: Path) -> Predictor:
    """Restore what `Predictor.save` wrote."""
    arrays = load((folder / _FILE).read_bytes())
    if (found := int(arrays.pop("format")[0])) != MODEL_FORMAT:
        raise BundleError(
            f"{folder} holds a model of format {found}, and this version of lrp reads "
            f"{MODEL_FORMAT}. Upgrade lrp."
        )
    return Predictor(arrays)
