"""The manifest: what a bundle was trained on, what it knows of each target, and its hashes."""

import hashlib
import json
from typing import Any

import msgspec

from lrp.core.prices import Price
from lrp.core.targets import Target

SCHEMA_VERSION = "lrp.bundle.v1"
MANIFEST_FILE = "manifest.json"
MIN_TRAIN_ROWS = 200


class TargetCard(msgspec.Struct, frozen=True, kw_only=True):
    """What training learned of one target, apart from its predictions.

    Attributes:
        n_train: Graded requests that the learner saw; `n_valid` of them are in the valid split.
        skipped: Too few rows, so there are no predictions for it.
        bt_strength: The chance of beating the anchor; 1 for the anchor itself.
        input_scale: With `input_overhead`, turns our token estimate into this target's count.
    """

    provider: str
    model: str
    n_train: int
    n_valid: int = 0
    skipped: bool = False
    bt_strength: float
    mean_out_tokens: float
    input_scale: float = 1.0
    input_overhead: float = 0.0
    price: Price = Price()

    @property
    def target(self) -> Target:
        return Target(self.provider, self.model)

    def input_tokens(self, estimated: Any) -> Any:
        """Return the tokens that this target would bill, for a number or an array."""
        return self.input_scale * estimated + self.input_overhead


class CascadeCard(msgspec.Struct, frozen=True, kw_only=True):
    """The targets whose answers the bundle can score, which are the members of its cascades.

    Attributes:
        columns: Each member's place among the trained targets. The first `openers` are cheap
            enough to be asked for what their answers reveal.
        max_calls: What tuning allows a request.
        needs_check: Whether the scorer learned from the team's check.
        reads_text: Whether it learned from the answers themselves.
        forecast: What an opener's answer may reveal; see `lrp.model.scorer_training`.
    """

    columns: list[int]
    openers: int
    max_calls: int
    needs_check: bool
    reads_text: bool
    forecast: list[list[list[list[float]]]]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `manifest.json`.

    Attributes:
        targets: The trained targets in the order of the predictions, then the skipped ones.
        context_tokens: The median size of what stood round a training request's task: system
            prompt, tools and history. None in a bundle that did not record it.
        typical_cost_usd: The anchor's mean estimated cost of a training task with that context.
        high_cost_usd: The 99th percentile of the same.
        workloads: Those that the model tells apart. An empty name stands for all others.
        traffic: The scalar summary of training requests that drift is measured against.
        files: The SHA-256 of every other file, by relative path.
    """

    schema_version: str = SCHEMA_VERSION
    version: str = ""
    targets: list[TargetCard]
    anchor: Target
    context_tokens: int | None = None
    typical_cost_usd: float = 0.0
    high_cost_usd: float = 0.0
    learner: str = ""
    ensemble_size: int = 1
    seed: int = 0
    split_seed: int = 0
    synthetic: bool = False
    split_counts: dict[str, int] = {}
    feature_version: int | str = 0
    feature_names: list[str] = []
    embedding: dict[str, Any] = {}
    embedding_fingerprint: str = ""
    workloads: list[str] = []
    cascade: CascadeCard | None = None
    traffic: dict[str, Any] = {}
    files: dict[str, str] = {}

    def __post_init__(self) -> None:
        trained = self.trained
        if (
            self.anchor not in [c.target for c in trained]
            or trained != self.targets[: len(trained)]
        ):
            raise ValueError("the trained targets must come first, and include the anchor")

    @property
    def trained(self) -> list[TargetCard]:
        return [card for card in self.targets if not card.skipped]

    @property
    def openers(self) -> list[Target]:
        """The targets with which a cascade may begin."""
        columns = self.cascade.columns[: self.cascade.openers] if self.cascade else []
        return [self.targets[column].target for column in columns]


def canonical_json(fields: dict[str, Any]) -> bytes:
    """Return the one spelling that a manifest may have, so that every byte of it counts."""
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return f"{text}\n".encode()


def version_of(fields: dict[str, Any]) -> str:
    """Return the version that a manifest with these fields must carry."""
    rest = {name: value for name, value in fields.items() if name != "version"}
    return hashlib.sha256(canonical_json(rest)).hexdigest()[:24]
