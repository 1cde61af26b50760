"""What `lrp auto` was asked to do, checked and resolved, as the learner is given it."""

import secrets
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import msgspec

from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.graders.own import GRADER_SECONDS, FileGrader

WEBHOOK_VARIABLE = "LRP_WEBHOOK"


class MirroredModel(msgspec.Struct, frozen=True, kw_only=True):
    """A model that the learner calls.

    Attributes:
        config: A LiteLLM config of this model alone, with its address, key and price.
        revision: Changes with whatever would change its answers.
    """

    target: Target
    url: str
    price: Price
    config: dict[str, Any]
    revision: str

    def __repr__(self) -> str:
        return f"MirroredModel({self.target})"  # the config may hold keys


class LearnedGroup(msgspec.Struct, frozen=True):
    """A group with several models. The first is its anchor."""

    name: str
    models: tuple[MirroredModel, ...]

    @property
    def anchor(self) -> MirroredModel:
        return self.models[0]


class LearnerSetup(msgspec.Struct, frozen=True, kw_only=True):
    """Exactly one of `grader`, which is `FILE.py:FUNCTION`, and `judge` is set.

    Attributes:
        name: Tells this `lrp auto` from the others that share its database.
        max_calls: Above 1, policies may have a cascade.
        check: The team's own test of an answer, as `FILE.py:FUNCTION`.
    """

    site: str
    name: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    groups: tuple[LearnedGroup, ...]
    grader: str | None
    judge: MirroredModel | None
    daily_budget_usd: float
    retain: float
    sample_rate: float
    approve: bool
    embedding_model: str | None = None
    max_calls: int = 1
    check: str | None = None
    check_timeout: float = GRADER_SECONDS

    def checking(self) -> AbstractAsyncContextManager[FileGrader | None]:
        """Return the check, if there is one, which loads as the block is entered."""
        return FileGrader(self.check, timeout=self.check_timeout) if self.check else nullcontext()

    def grading(self) -> AbstractAsyncContextManager[FileGrader | MirroredModel]:
        """Return the judge, or the grader, which loads as the block is entered."""
        return nullcontext(self.judge) if self.judge else FileGrader(str(self.grader))
