"""`lrp.fanout` and `lrp.afanout`, whose keywords are the flags of `lrp fanout`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from lrp.grading.fanout import Fanout, FanoutSummary
from lrp.grading.fanout_plan import CostEstimate
from lrp.grading.targets_file import Access, Via
from lrp.providers.run import Limits, Observer

File = Path | str


class FanoutOptions(TypedDict, total=False):
    """The flags of `lrp fanout`, with the same defaults. `observer` hears notices and progress."""

    group: str | None
    via: Via | None
    base_url: str | None
    api_key_env: str | None
    approved_content: bool
    served: File | None
    sample: int | None
    anchor: str | Sequence[str] | None
    judgments: File | None
    every_step: bool
    max_total_cost_usd: float | None
    max_tokens: int | None
    allow_uncapped: bool
    concurrency: int
    timeout: float
    preflight: bool
    prices: File | None
    refresh_pricing: bool
    observer: Observer


@overload
def fanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[FanoutOptions],
) -> FanoutSummary: ...
@overload
def fanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: Literal[True],
    **options: Unpack[FanoutOptions],
) -> list[CostEstimate]: ...
def fanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: bool = False,
    **options: Unpack[FanoutOptions],
) -> FanoutSummary | list[CostEstimate]:
    """Buy the answers that `out` does not hold yet, as `lrp fanout` does.

    Args:
        targets: A targets file, or a LiteLLM config.
        dry_run: Return the bill for each target, and write nothing.

    Raises:
        LrpError: If an input cannot be used, or the run had to stop. Run it again to go on.
    """
    stage = _stage(requests, targets, out, options)
    return stage.estimate() if dry_run else stage.run()


@overload
async def afanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[FanoutOptions],
) -> FanoutSummary: ...
@overload
async def afanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: Literal[True],
    **options: Unpack[FanoutOptions],
) -> list[CostEstimate]: ...
async def afanout(
    requests: File,
    targets: File,
    out: File,
    *,
    dry_run: bool = False,
    **options: Unpack[FanoutOptions],
) -> FanoutSummary | list[CostEstimate]:
    """Do as `fanout` does, on the caller's event loop, and leave its signals alone.

    Cancelling it keeps the answers so far, and counts the calls in flight at their worst case.
    """
    stage = _stage(requests, targets, out, options)
    return await (asyncio.to_thread(stage.estimate) if dry_run else stage.arun())


def _stage(requests: File, targets: File, out: File, options: FanoutOptions) -> Fanout:
    if unknown := sorted(options.keys() - FanoutOptions.__annotations__.keys()):
        raise TypeError(f"fanout() got an unexpected keyword argument {unknown[0]!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}

    def take(*names: str) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    access = Access(**take("via", "base_url", "api_key_env"))
    limits = Limits(**take("max_total_cost_usd", "concurrency", "timeout", "preflight"))
    given |= {name: Path(file) for name, file in take("served", "judgments", "prices").items()}
    anchor = given.pop("anchor", ())
    return Fanout(
        requests=Path(requests),
        targets=Path(targets),
        out=Path(out),
        anchors=(anchor,) if isinstance(anchor, str) else tuple(anchor),
        access=access,
        limits=limits,
        **given,
    )
