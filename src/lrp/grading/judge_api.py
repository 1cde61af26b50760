"""`lrp.judge` and `lrp.ajudge`, whose keywords are the flags of `lrp judge`."""

from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from lrp.core.targets import Target
from lrp.graders import Grader
from lrp.grading.fanout_plan import CostEstimate
from lrp.grading.judge import Judging, JudgingSummary
from lrp.grading.judging.audit import Audit
from lrp.grading.targets_file import Access
from lrp.providers.run import Limits, Observer

File = Path | str


class JudgeOptions(TypedDict, total=False):
    """The flags of `lrp judge`, with the same defaults. `observer` hears notices and progress."""

    grader: Grader | str | None
    anchor: str | None
    anchor_provider: str | None
    judge: str | None
    rubric: bool
    context_chars: int
    targets: File | None
    via: Literal["router", "openrouter", "direct"] | None
    base_url: str | None
    api_key_env: str | None
    approved_content: bool
    max_total_cost_usd: float | None
    concurrency: int
    timeout: float | None
    preflight: bool
    prices: File | None
    cache: File | None
    sandbox_rootfs: File | None
    ray: str | None
    audit_queue: File | None
    audit_sample_rate: float
    audit_seed: int
    observer: Observer


@overload
def judge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[JudgeOptions],
) -> JudgingSummary: ...
@overload
def judge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: Literal[True],
    **options: Unpack[JudgeOptions],
) -> list[CostEstimate]: ...
def judge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: bool = False,
    **options: Unpack[JudgeOptions],
) -> JudgingSummary | list[CostEstimate]:
    """Grade the responses that have no grade in `out` yet, as `lrp judge` does.

    Args:
        dry_run: Return the bill for each model that would be called, and write nothing.

    Raises:
        LrpError: If an input cannot be used, or the run had to stop. Run it again to go on.
    """
    stage = judging_from(requests, responses, out, **options)
    return stage.estimate() if dry_run else stage.run()


@overload
async def ajudge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[JudgeOptions],
) -> JudgingSummary: ...
@overload
async def ajudge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: Literal[True],
    **options: Unpack[JudgeOptions],
) -> list[CostEstimate]: ...
async def ajudge(
    requests: File,
    responses: File,
    out: File,
    *,
    dry_run: bool = False,
    **options: Unpack[JudgeOptions],
) -> JudgingSummary | list[CostEstimate]:
    """Do as `judge` does, on the caller's event loop. Cancelling it keeps the grades so far."""
    stage = judging_from(requests, responses, out, **options)
    return await (stage.aestimate() if dry_run else stage.arun())


def judging_from(
    requests: File, responses: File, out: File, **options: Unpack[JudgeOptions]
) -> Judging:
    """Return the stage that these options describe."""
    if unknown := sorted(options.keys() - JudgeOptions.__annotations__.keys()):
        raise TypeError(f"judge() got an unexpected keyword argument {unknown[0]!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}

    def some(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    files = some("targets", "prices", "cache", "sandbox_rootfs")
    paths: dict[str, Any] = {name: Path(file) for name, file in files.items()}
    anchor, queue = given.get("anchor"), given.get("audit_queue")
    sample = given.get("audit_sample_rate", Audit.rate), given.get("audit_seed", Audit.seed)
    return Judging(
        requests=Path(requests),
        responses=Path(responses),
        out=Path(out),
        grader_timeout=given.get("timeout", Judging.grader_timeout),
        anchor=Target(given.get("anchor_provider", ""), anchor) if anchor else None,
        access=Access(given.get("via"), given.get("base_url"), given.get("api_key_env")),
        limits=Limits(**some("max_total_cost_usd", "concurrency", "timeout", "preflight")),
        audit=Audit(Path(queue), *sample) if queue else None,
        ray_address=given.get("ray"),
        **paths,
        **some("grader", "judge", "rubric", "context_chars", "approved_content", "observer"),
    )
