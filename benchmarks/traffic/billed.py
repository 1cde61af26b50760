"""Serve agent sessions through a policy, and have the mock provider's `Billing` charge for them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import lrp
from benchmarks.traffic.conversations import Body, chat, messages
from benchmarks.traffic.sessions import agent_session
from benchmarks.traffic.writer import Writer
from lrp.demo import replies
from lrp.demo.billing import Billing
from lrp.ledger.report.schema import SpendReport
from lrp.ledger.report.summary import summarise_ledger
from lrp.ledger.writer import Ledger


class GradedCall(NamedTuple):
    """One call of a session. `answers` has each model's quality and output tokens."""

    session: str
    body: Body
    answers: Mapping[str, tuple[float, int]]


class Served(NamedTuple):
    """What some calls were billed, what `lrp report` says of them, and the model of each."""

    bill_usd: float
    report: SpendReport
    models: list[str]


@dataclass(frozen=True)
class CachingProvider:
    """Models at list prices, whose cached input costs a tenth.

    Attributes:
        marked: It speaks Messages, caches at marks and bills a quarter more for a write, as
            Anthropic does. Otherwise it speaks Chat, and caches unasked as OpenAI does.
    """

    listed: Mapping[str, tuple[float, float]]
    marked: bool

    @property
    def prices(self) -> dict[str, lrp.Price]:
        return {
            model: lrp.Price(rate, output, rate / 10, rate * 1.25 if self.marked else None)
            for model, (rate, output) in self.listed.items()
        }

    def session(
        self, name: str, tasks: Mapping[str, Mapping[str, tuple[float, int]]], **shape: Any
    ) -> Iterator[GradedCall]:
        """Yield the calls for some tasks, each graded as its task is."""
        for made in agent_session(list(tasks), Writer(name), **shape):
            said = made.conversation
            body = messages(said, cache=True) if self.marked else chat(said)
            yield GradedCall(name, body, tasks[made.task])

    def write_outcomes(self, calls: Sequence[GradedCall], folder: Path) -> tuple[Path, Path]:
        """Write a table of every model's answer to every call, with no cache, and the prices."""
        table, prices = folder / "outcomes.jsonl", folder / "prices.csv"
        with table.open("w") as file:
            for number, (session, body, answers) in enumerate(calls):
                tokens = self._counted(Billing(), body, 0)[0].input_tokens
                request = {"request_id": number, "session_id": session, "input_tokens": tokens}
                request["messages"] = json.dumps(body)
                for model, (quality, length) in answers.items():
                    row = {"model": model, "quality": quality, "output_tokens": length}
                    print(json.dumps(request | row), file=file)
        rates = {model: price.rates() for model, price in self.prices.items()}
        lines = [["model", *(f"{name}_usd_per_million" for name in next(iter(rates.values())))]]
        lines += [[model, *map(str, each.values())] for model, each in rates.items()]
        prices.write_text("".join(",".join(line) + "\n" for line in lines))
        return table, prices

    def serve(
        self, policy: lrp.Policy, calls: Sequence[GradedCall], ledger: Path, *, shadow: bool
    ) -> Served:
        """Run the calls in order. In shadow the anchor serves, so its bill is the yardstick."""
        billing, writer, models = Billing(self.prices), Ledger(ledger), []
        for session, body, answers in calls:

            def ask(target: lrp.Target, body: Body, answers: Any = answers) -> Body:
                sent = body | {"model": target.model}
                reply, entries = self._counted(billing, sent, answers[target.model][1])
                billing.keep(entries)
                write = replies.messages_body if self.marked else replies.chat_body
                return write(billing.charge(sent, reply)[0], target.model, 0)

            trace = policy.run(body, ask, lrp.Call(conversation_key=session, shadow=shadow))
            writer.write(trace)
            models.append(str(trace.recommended and trace.recommended.model))
        writer.close()
        return Served(billing.total_usd, summarise_ledger(ledger), models)

    def _counted(self, billing: Billing, body: Body, length: int) -> tuple[replies.Reply, Any]:
        dialect = "anthropic" if self.marked else "openai-chat"
        return billing.count(dialect, body, replies.Reply("Done.", output_tokens=length))
