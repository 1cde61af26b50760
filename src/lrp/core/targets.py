"""What every layer calls a model."""

from collections.abc import Sequence
from typing import NamedTuple

from lrp.errors import InputError


class Target(NamedTuple):
    """A model at a provider. An empty provider stands for any provider."""

    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}" if self.provider else self.model

    def matches(self, other: "Target") -> bool:
        """Say whether both can name the same target: equal models, and no clash of providers."""
        return self.model == other.model and (
            self.provider == other.provider or not self.provider or not other.provider
        )


def as_target(value: object) -> Target:
    """Read what a caller gave for a target: a model's name, or a provider and a model."""
    match value:
        case str(model):
            return Target("", model)
        case (str(provider), str(model)):
            return Target(provider, model)
    raise InputError(f"A target must be an lrp.Target or a name, not {type(value).__name__}.")


def find_target(wanted: Target, among: Sequence[Target]) -> int | None:
    """Return the position of `wanted`: the exact identity, else the only target it matches."""
    if wanted in among:
        return among.index(wanted)
    found = [position for position, target in enumerate(among) if target.matches(wanted)]
    return found[0] if len(found) == 1 else None
