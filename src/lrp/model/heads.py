"""What each learner's model provides at prediction time, and that of the shared learner."""

from typing import NamedTuple, Protocol

import numpy as np

from lrp.features.types import Singles
from lrp.model.space import Arrays


class Inputs(NamedTuple):
    """What heads read. For many requests, each field has a leading axis of requests."""

    points: Singles
    closeness: Singles
    wording: Singles


class Heads(Protocol):
    """Per-target predictions, for one request or many."""

    targets: int
    members: int

    def scores(self, inputs: Inputs) -> Singles:
        """Return each target's raw quality score in log-odds, then each one's log tokens."""

    def quality(self, scores: Singles) -> Singles:
        """Calibrate raw quality scores."""

    def ensemble(self, inputs: Inputs, scores: Singles) -> Singles:
        """Return each member's raw quality scores, (..., members, targets), given the model's."""


def sigmoid(scores: Singles) -> Singles:
    """Map log-odds to probabilities, with no overflow."""
    chances: Singles = np.tanh(scores * 0.5) * 0.5 + 0.5
    return chances


class KernelHeads:
    """Every head of the shared learner as one linear map of the kernel and the wording."""

    def __init__(self, arrays: Arrays) -> None:
        self._kernel, self._wording = arrays["kernel_weights"], arrays["wording_loadings"]
        self._bias = arrays["bias"]
        landmarks, self.members, self.targets = arrays["deviations"].shape
        self._deviations = arrays["deviations"].reshape(landmarks, -1)

    def scores(self, inputs: Inputs) -> Singles:
        scores: Singles = np.exp(inputs.closeness).dot(self._kernel)
        scores += inputs.wording.dot(self._wording)
        scores += self._bias
        return scores

    def quality(self, scores: Singles) -> Singles:
        return sigmoid(scores)

    def ensemble(self, inputs: Inputs, scores: Singles) -> Singles:
        shifts: Singles = np.exp(inputs.closeness).dot(self._deviations)
        return scores[..., None, :] + shifts.reshape(*scores.shape[:-1], self.members, self.targets)
