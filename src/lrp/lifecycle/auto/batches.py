"""Buy the answers and the grades of some sampled turns, with `lrp fanout` and `lrp judge`."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lrp.core.targets import Target
from lrp.dialects.to_chat import RESPONSES
from lrp.errors import LrpError
from lrp.graders import FileGrader, Grade, Grader
from lrp.grading.fanout_api import afanout
from lrp.grading.judge_api import ajudge
from lrp.lifecycle.auto.budget import OUT, DailyBudget, PaidStage, cost_of
from lrp.lifecycle.auto.setup import LearnedGroup, MirroredModel
from lrp.outcomes.journal import DiskFull, peek
from lrp.outcomes.rowfile import Row, encode_row
from lrp.outcomes.rows import JudgmentRow, ResponseRow
from lrp.providers.channel import paid
from lrp.site.graded import GradedRows
from lrp.site.messages import SampledTurn
from lrp.site.spending import Purchase

_CONCURRENCY = 8
_LEAST_CAP, _USUAL_CAP = 256, 4096
SILENT_S = 30
_LIMIT = "spend_limit_reached"
# These fail one request, and say nothing of the next.
_REJECTED = ("http_400", "http_413", "http_422")


class Order(NamedTuple):
    """A turn, and the targets whose answers it needs."""

    turn: SampledTurn
    targets: Collection[Target]

    @property
    def size(self) -> int:
        """A rough measure of what it will cost beside others: its characters, with the answer's."""
        served = self.turn.served
        written = served.usage.output_tokens if served and served.usage else 0
        return len(msgspec.json.encode(self.turn.request)) + 16 * written


class Outage(NamedTuple):
    """Why a model gave no answer at all, and what asking it cost. By default there was none."""

    problem: str | None = None
    paid: bool = False
    took_s: float = 0.0


@dataclass
class Batch:
    """The purchases for some turns of one group.

    Attributes:
        folder: An empty folder in the site's scratch space.
        grading: A team's own function, or a judge.
        outages: For each target that was called.
        grading_failures: Counts why answers got no grade.
        short: The budget did not suffice.
    """

    group: LearnedGroup
    orders: Sequence[Order]
    folder: Path
    budget: DailyBudget
    grading: FileGrader | MirroredModel
    outages: dict[Target, Outage] = field(default_factory=dict)
    grading_failures: Counter[str] = field(default_factory=Counter)
    short: bool = False
    _awaited: dict[Path, str] = field(default_factory=dict)

    @property
    def silence(self) -> str | None:
        """Name a model or a grader that has been silent for a while, as its files show."""
        for folder, name in self._awaited.items():
            with suppress(OSError, ValueError):
                if time.time() - max(f.stat().st_mtime for f in folder.rglob("*")) > SILENT_S:
                    return f"No answer has come from {name} for over {SILENT_S} seconds."
        return None

    @property
    def cost_usd(self) -> float:
        """What it has cost so far, at the most."""
        return sum(map(cost_of, self.folder.glob("*/")), 0.0)

    async def buy(self) -> dict[str, GradedRows]:
        """Return the rows of each request that can be compared with the anchor, by its id."""
        asking = [self._ask(number, model) for number, model in enumerate(self.group.models)]
        answers: dict[str, list[ResponseRow]] = {o.turn.request.request_id: [] for o in self.orders}
        for rows in await asyncio.gather(*asking, return_exceptions=True):
            if isinstance(rows, BaseException):
                raise rows
            for row in rows:
                answers[row.request_id].append(row)
        requests = (order.turn.request for order in self.orders)
        every = (GradedRows(row, self._usable(answers[row.request_id]), []) for row in requests)
        kept = {rows.request.request_id: rows for rows in every if rows.responses}
        for judgment in await self._grade(list(kept.values())) if kept else ():
            kept[judgment.request_id].judgments.append(judgment)
        return {name: rows for name, rows in kept.items() if self._is_graded(rows)}

    async def _ask(self, number: int, model: MirroredModel) -> list[ResponseRow]:
        orders = [order for order in self.orders if model.target in order.targets]
        if not orders:
            return []
        folder, requests = self.folder / str(number), [order.turn.request for order in orders]
        served = [order.turn.served for order in orders if order.turn.served]
        served += [row for order in orders for row in order.turn.discarded]
        longest = max((row.usage.output_tokens for row in served if row.usage), default=0)
        served = [row for row in served if row.target.identity == model.target]
        targets = _write_inputs(folder, model.config, requests=requests, served=served)

        async def stage(limit_usd: float) -> bool:
            await afanout(
                folder / "requests.jsonl",
                targets,
                folder / OUT,
                served=folder / "served.jsonl" if served else None,
                approved_content=True,
                every_step=True,
                max_tokens=self._cap(model, longest),
                max_total_cost_usd=limit_usd,
                concurrency=_CONCURRENCY,
                # Only a trial call shows whether a provider speaks Responses.
                preflight=any(request.dialect == RESPONSES for request in requests),
            )
            return any(
                row.error_class == _LIMIT for row in peek(folder / OUT, ResponseRow).values()
            )

        began = time.monotonic()
        calls = len(orders) - len(served)
        refusal = await self._spend(folder, str(model.target), orders, calls, stage)
        rows = list(peek(folder / OUT, ResponseRow).values())
        called = [row for row in rows if row.attempts]
        failures = [str(r.error_class) for r in called if r.error_class not in _REJECTED]
        if not any(row.final for row in called) and (refusal or failures):
            problem = refusal or f"Calls to {model.target} end in {failures[0]}."
            self.outages[model.target] = Outage(
                problem, cost_of(folder) > 0, time.monotonic() - began
            )
            return [row for row in rows if row.final]  # an outage says nothing of its quality
        if rows:
            self.outages[model.target] = Outage()
        return rows

    def _cap(self, model: MirroredModel, longest_served: int) -> int:
        """Return the cap for requests that have none. A call's worst case must fit the budget."""
        affordable = 1e6 * self.budget.usd / 10 / (model.price.output or 1e-9)
        return max(4 * longest_served, _LEAST_CAP, int(min(affordable, _USUAL_CAP)))

    def _usable(self, answers: list[ResponseRow]) -> list[ResponseRow]:
        """Return one request's answers, unless there is nothing to compare."""
        made = [row for row in answers if row.status != "ineligible"]
        anchor = next((r for r in made if r.target.identity == self.group.anchor.target), None)
        if not (anchor and anchor.final) or any(row.error_class == _LIMIT for row in answers):
            return []
        # With no answer to compare with, a judge would use another method.
        blank = anchor.status != "ok" or not (anchor.content.strip() or anchor.tool_calls)
        return made if len(made) > 1 and not (blank and self._judge) else []

    async def _grade(self, requests: list[GradedRows]) -> list[JudgmentRow]:
        folder, anchor, judge = self.folder / "grades", self.group.anchor, self._judge
        responses = [row for rows in requests for row in rows.responses]
        listed = [*anchor.config["model_list"], *(judge.config["model_list"] if judge else ())]
        targets = _write_inputs(
            folder,
            anchor.config | {"model_list": listed},
            requests=[rows.request for rows in requests],
            responses=responses,
        )

        async def stage(limit_usd: float) -> bool:
            summary = await ajudge(
                folder / "requests.jsonl",
                folder / "responses.jsonl",
                folder / OUT,
                grader=None if judge else self._own_grader(),
                targets=targets if judge else None,
                anchor=anchor.target.model,
                anchor_provider=anchor.target.provider,
                approved_content=True,
                max_total_cost_usd=limit_usd,
                concurrency=_CONCURRENCY if judge else 2,
                preflight=False,
            )
            return _LIMIT in summary.reasons

        name, calls = ("the judge", 2 * len(responses)) if judge else ("the grader", 0)
        if refusal := await self._spend(folder, name, self.orders, calls, stage):
            self.grading_failures[refusal] += len(responses)
        rows = list(peek(folder / OUT, JudgmentRow).values())
        if judge:
            lacking = (r.detail.error_class for r in rows if r.judge_model and r.quality is None)
            self.grading_failures.update(f"The judge gives no grades ({why})." for why in lacking)
        return rows

    @property
    def _judge(self) -> MirroredModel | None:
        return self.grading if isinstance(self.grading, MirroredModel) else None

    def _own_grader(self) -> Grader:
        """Return the team's function in a form that `ajudge` neither starts nor stops."""
        grader = self.grading
        assert isinstance(grader, FileGrader)

        async def grade(request: dict[str, Any], response: dict[str, Any]) -> Grade:
            given = await grader(request, response)
            if given.quality is None:
                why = ": ".join(filter(None, (given.error_class, given.cause)))
                self.grading_failures[f"The grader gives no grades ({why})."] += 1
            return given

        grade.__name__ = grader.name
        return grade

    def _is_graded(self, rows: GradedRows) -> bool:
        graded = {row.target.identity for row in rows.judgments if row.quality is not None}
        failed = any(not row.final for row in rows.responses)
        cut = any(row.detail.error_class == _LIMIT for row in rows.judgments)
        return self.group.anchor.target in graded and (len(graded) > 1 or failed) and not cut

    async def _spend(
        self, folder: Path, name: str, orders: Sequence[Order], calls: int, stage: PaidStage
    ) -> str | None:
        """Run a stage within the budget. Return why a provider stopped it, if one did."""
        sizes = Counter[tuple[str, bool]]()
        for order in orders:
            sizes[order.turn.key, order.turn.audit] += order.size
        shares = {key: size / sizes.total() for key, size in sizes.items()}
        purchase = Purchase(f"{self.folder.name}/{folder.name}", self.group.name, shares)
        self._awaited[folder] = name
        try:
            enough = await self.budget.spend(purchase, calls, stage)
        except DiskFull:
            raise
        except LrpError as error:
            return str(error).replace(", and run the same command again", "")
        finally:
            del self._awaited[folder]
        self.short |= not enough
        return None


def cost_of_rows(rows: GradedRows) -> float:
    """Return what was paid for one request's further answers, and for its grades."""
    calls = (paid(attempt) for row in rows.responses for attempt in row.attempts)
    return sum(filter(None, (*calls, *(row.judge_cost_usd for row in rows.judgments))), 0.0)


def _write_inputs(folder: Path, config: dict[str, Any], **files: Sequence[Row]) -> Path:
    """Write row files and a targets file to a new folder, and return the targets file."""
    folder.mkdir(mode=0o700)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_bytes(b"".join(map(encode_row, rows)))
    (targets := folder / "targets.yaml").write_bytes(msgspec.json.encode(config))
    return targets
