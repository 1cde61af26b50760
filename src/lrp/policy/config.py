"""The schema of `lrp.yaml`. Every key is checked at start, and an unknown one is refused."""

import difflib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from lrp.bundle.manifest import MIN_TRAIN_ROWS, canonical_json
from lrp.core.decision import ANY_GROUP
from lrp.core.files import read_yaml
from lrp.core.price_formats import from_fields
from lrp.core.price_sources import FROM_CONFIG, PriceList
from lrp.core.targets import Target, find_target
from lrp.errors import ConfigError, UnknownGroup

EVERY_WORKLOAD = "*"
DEFAULT_MAX_CALLS = 3

T = TypeVar("T")


def _as_target(value: Any) -> Any:
    if isinstance(value, str):
        return ("", value)
    if isinstance(value, Mapping):
        return {"provider": "", **value}
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _whole(shares: dict[str, float]) -> dict[str, float]:
    if shares and abs(sum(shares.values()) - 1) > 1e-6:
        raise ValueError("the shares must add up to 1")
    return shares


_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Numeric = BeforeValidator(_not_boolean)
TargetName = Annotated[Target, BeforeValidator(_as_target)]
Share = Annotated[float, _Numeric, Field(ge=0, le=1)]
Amount = Annotated[float, _Numeric, Field(ge=0)]
Count = Annotated[int, _Numeric, Field(ge=1)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return {} if value is None else value
        for key in value:
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0)
                raise ValueError(f"unknown key {str(key)[:60]!r}; did you mean {nearest[0]!r}?")
        # `key:` with nothing after it is how people leave a list or a section empty.
        return {
            key: item
            for key, item in value.items()
            if item is not None or isinstance(cls.model_fields[key].default, int | float | str)
        }


class CascadeConfig(_Section):
    """How a group's requests may take several calls. `docs/cascades.md` explains each key."""

    first: Annotated[list[Name], Field(min_length=1)]
    max_calls: Count = DEFAULT_MAX_CALLS
    quality_value_usd: Amount
    workload_values_usd: dict[Name, Amount | Literal["anchor"]] = {}


class GroupConfig(_Section):
    """The rules of one router group. `docs/configuration.md` explains each key."""

    quality_floor: Share = 0.8
    quality_value_usd: Amount = 0.0
    always_anchor: bool = False
    anchor: TargetName | None = None
    mix: Annotated[dict[Name, Share], AfterValidator(_whole)] = {}
    retain_workloads: dict[Name, Annotated[Amount, Field(le=1.5)]] = {}
    workload_values_usd: dict[Name, Amount | Literal["anchor"]] = {}
    cascade: CascadeConfig | None = None
    unfamiliar: Annotated[Literal["anchor", "route"], _AnyCase] = "anchor"
    floors_by_project: dict[Name, Share] = {}
    min_train_rows: Annotated[Count, Field(ge=MIN_TRAIN_ROWS)] = MIN_TRAIN_ROWS
    zero_price_targets: list[TargetName] = []
    pin_ttl_s: Annotated[Amount, Field(le=86_400)] = 0
    explore_rate: Share = 0.0
    exploration_projects: list[Name] = []
    exploration_strategy: Annotated[Literal["epsilon_greedy", "thompson"], _AnyCase] = (
        "epsilon_greedy"
    )
    cold_start_exploration: bool = False
    latency_p95_ms_max: Amount | None = None
    latency_metric: Annotated[Literal["duration", "ttfb"], _AnyCase] = "duration"
    unknown_latency: Annotated[Literal["allow", "exclude"], _AnyCase] = "allow"
    latency_evidence: dict[Name, Amount] = {}
    uncertainty_abstention: bool = False
    uncertainty_threshold: Share = 0.15
    abstention_anchor: TargetName | None = None
    mode: Annotated[Literal["enforce", "shadow"], _AnyCase] = "enforce"
    auto_shadow_on_drift: bool = False
    psi_threshold: Amount = 0.25
    embedding_drift_threshold: Amount = 0.15

    def floor_for(self, project: str) -> float:
        """Return the project's floor, or else the group's. Letter case only breaks a tie."""
        floors = self.floors_by_project
        if (exact := floors.get(project.strip())) is not None:
            return exact
        alike = [floor for name, floor in floors.items() if same_project(name, project)]
        return max(alike, default=self.quality_floor)

    def explores(self, project: str) -> bool:
        """Say whether this project has opted in to exploration."""
        return any(same_project(name, project) for name in self.exploration_projects)

    def resolved(self, known: Sequence[Target]) -> Self:
        """Return the rules with `resolve` applied to each target that they list."""
        free, anchor = self.zero_price_targets, self.abstention_anchor
        if not free and anchor is None:
            return self
        return self.model_copy(
            update={
                "zero_price_targets": [resolve(target, known) for target in free],
                "abstention_anchor": anchor and resolve(anchor, known),
            }
        )

    @property
    def allows_cascade(self) -> bool:
        """False if a rule asks for the anchor, for one model a conversation, or for speed."""
        return not (self.always_anchor or self.pin_ttl_s) and self.latency_p95_ms_max is None

    @property
    def uses_ensemble(self) -> bool:
        return self.uncertainty_abstention or (
            self.exploration_strategy == "thompson" and self.explore_rate > 0
        )


class ComputeConfig(_Section):
    """Where a transformer embedding runs."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?|rocm)$")] = "cpu"
    strict_device: bool = False


class EmbeddingConfig(_Section):
    """The embedding that the operator expects. The bundle's own wins, with a warning."""

    backend: Literal["static", "onnxruntime", "sentence-transformers", "synthetic"] | None = None
    model: str | None = None
    max_seq_len: Annotated[Count, Field(le=8192)] | None = None
    batch_size: Annotated[Count, Field(le=64)] | None = None


class WeightedTarget(_Section):
    """A target's share in the `weighted_random` baseline."""

    provider: str = ""
    model: str
    weight: Amount = 1.0


class _CacheRates(_Section):
    cached_input_usd_per_million: Amount | None = None
    cache_write_usd_per_million: Amount | None = None
    cache_write_1h_usd_per_million: Amount | None = None


class TierConfig(_CacheRates):
    """The rates that differ for a call with more than `above_tokens` of input."""

    above_tokens: Count
    input_usd_per_million: Amount | None = None
    output_usd_per_million: Amount | None = None


class PriceConfig(_CacheRates):
    """A price that replaces the bundle's, in USD per million tokens."""

    input_usd_per_million: Amount
    output_usd_per_million: Amount
    tiers: list[TierConfig] = []


class GatesConfig(_Section):
    """The threshold of each gate that has one. A gate that is set here blocks promotion."""

    quality_vs_anchor: Amount = 0.97
    cost_vs_anchor: Amount = 0.60
    floor_violations: Share = 0.10
    target_auc_and_coverage: Share = 0.70
    complete_holdout: Share = 0.01
    worst_slice: Amount = 0.90
    dominates_bt: bool = False

    def is_set(self, gate: str) -> bool:
        """Say whether the operator has asked for a gate."""
        return gate in self.model_fields_set and getattr(self, gate) is not False


class ServerConfig(_Section):
    """The keys that say how to run, and change no decision.

    These alone are not hashed, signed or copied into a release. Every other key is.
    """

    deadline_ms: Annotated[Count, Field(le=4500)] = 200
    inference_workers: Annotated[Count, Field(le=4)] = 2
    max_pins: Annotated[Count, Field(le=100_000)] = 10_000
    max_queue: Annotated[int, _Numeric, Field(ge=0)] = 256
    max_body_bytes: Count = 32 * 2**20
    max_bytes_in_flight: Count = 64 * 2**20
    body_timeout_ms: Count = 5000
    state_url: Annotated[str, Field(pattern=r"^(rediss?|unix)://")] | None = Field(None, repr=False)
    compute: ComputeConfig = ComputeConfig()
    embedding: EmbeddingConfig = EmbeddingConfig()

    @classmethod
    def parse(cls, values: Any, *, source: str = "the configuration") -> Self:
        """Check parsed YAML. An error names the key, and never its value: it may be a secret."""
        if not isinstance(values, Mapping):
            least = ", with at least `groups:`" if "groups" in cls.model_fields else ""
            raise ConfigError(f"{source} must hold keys and values{least}.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"])
            problem = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            problem = problem if problem.endswith("?") else f"{problem}."
            raise ConfigError(": ".join(filter(None, (source, key, problem)))) from None


class Config(ServerConfig):
    """The whole file, which serving and evaluation share."""

    groups: Annotated[dict[Name, GroupConfig], Field(min_length=1)]
    prices: dict[Name, PriceConfig] = {}
    tuned_prices: dict[Name, PriceConfig] | None = None
    context_windows: dict[Name, Count] = {}
    anchor: TargetName | None = None
    targets: list[WeightedTarget] = []
    gates: GatesConfig = GatesConfig()

    def sha256(self) -> str:
        """Return the hash of the deciding keys, which reports, releases and signatures hold.

        A key at its default is left out, so that adding a key to the schema changes no hash.
        Changing a default does change the hash of each file that spells out the old or the new.
        """
        server = set(ServerConfig.model_fields)
        keys = self.model_dump(mode="json", exclude=server, exclude_defaults=True)
        # That the operator set a gate is itself a decision, whatever the threshold.
        if gates := self.gates.model_dump(mode="json", exclude_unset=True):
            keys["gates"] = gates
        return hashlib.sha256(canonical_json(keys)).hexdigest()

    def price_list(self, *, tuned: bool = False) -> PriceList:
        """Return the entries under `prices`, or those at the last tuning, for `resolve_price`."""
        listed = self.tuned_prices if tuned and self.tuned_prices is not None else self.prices
        prices = {Target("", name): from_fields(p.model_dump()) for name, p in listed.items()}
        return PriceList(prices, FROM_CONFIG)

    def group_name(self, group: str) -> str:
        """Return the key of `groups` that serves `group`. A lone group also answers to ``"*"``."""
        if group in self.groups:
            return group
        if ANY_GROUP in self.groups:
            return ANY_GROUP
        if group == ANY_GROUP and len(self.groups) == 1:
            return next(iter(self.groups))
        raise UnknownGroup(
            f"The configuration has no group {group[:60]!r}. Name one of: {', '.join(self.groups)}."
        )

    def check_serves(self, group: str, subject: str) -> None:
        """Refuse, at a start or a reload, a group that has no rules. `subject` begins the error."""
        if not self.groups.keys() & {group, ANY_GROUP}:
            raise ConfigError(
                f"{subject} has no rules for the group {group!r}, only for "
                f'{", ".join(self.groups)}. Add it, or "*", under `groups` in lrp.yaml.'
            )

    def with_rules(self, group: str, **changes: Any) -> Self:
        """Return a copy in which some keys of one group differ."""
        rules = self.groups[group].model_copy(update=changes)
        return self.model_copy(update={"groups": {**self.groups, group: rules}})


def load_config(path: Path) -> Config:
    """Read and check a configuration file."""
    if not path.is_file():
        raise ConfigError(f"{path} does not exist. `lrp fit` writes one; or name yours: --config.")
    return Config.parse(read_yaml(path), source=str(path))


def resolve(identity: Target, known: Sequence[Target]) -> Target:
    """Read a bare name as ``provider/model`` if only that reading names a known target.

    The slash alone does not settle it, since a model's own name may hold one.
    """
    provider, _, model = identity.model.partition("/")
    if identity.provider or any(map(identity.matches, known)):
        return identity
    split = Target(provider, model)
    return split if any(map(split.matches, known)) else identity


def same_project(name: str, project: str) -> bool:
    """Say whether a name in the configuration means this project."""
    return name.casefold() == project.strip().casefold()


def workload_key(name: str) -> str:
    """Return what two spellings of one workload have in common."""
    return name.strip().casefold()


def trained_target(identity: Target, trained: Sequence[Target], key: str) -> Target:
    """Return the trained target that the value of a key names."""
    place = find_target(resolve(identity, trained), trained)
    if place is None:
        raise ConfigError(
            f"{key}: {str(identity)!r} is not a trained target of the bundle. "
            f"Use one of: {', '.join(map(str, trained))}."
        )
    return trained[place]


def by_name(values: Mapping[str, T], target: Target) -> T | None:
    """Look a target up in a mapping whose keys are ``provider/model`` or a bare model."""
    for name in (str(target), target.model):
        if name in values:
            return values[name]
    if target.provider:
        return None
    names = [name for name in values if name.partition("/")[2] == target.model]
    return values[min(names)] if names else None  # the order of keys is not signed
