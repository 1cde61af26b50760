"""What it costs to grade a sample of cached agent traffic, over what that sample cost live.

    uv run python -m benchmarks.grading_cost [--dialect chat] [--steps 5 15] [--policies]

The anchor serves generated sessions of three tasks each. Then three candidates, the anchor among
them, are asked and a judge compares their answers. All costs are from the mock provider's bill.
The baseline replays every step, reuses nothing and shows the judge the whole transcript; with
`--before`, it is the code in that checkout. `--policies` also fits a policy from each set of
grades, and scores both on new sessions by the true chance that each model solves each task.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import lrp
from benchmarks.traffic import conversations
from benchmarks.traffic.sessions import AgentCall, agent_session
from benchmarks.traffic.writer import Writer
from lrp.core.price_formats import to_fields
from lrp.core.prices import Price, Usage
from lrp.demo.upstream import Billing, MockUpstream, ReceivedCall, Reply
from lrp.outcomes.rows import RequestRow, ResponseRow, TargetRef, write_rows

ANCHOR, JUDGE, ANSWER_CHARS = "large", "judge", 800
INPUT_USD = {"small": 1, "medium": 3, "large": 5, JUDGE: 3}  # output costs five times as much
SOLVES = {
    "Rename a variable in": {"small": 0.97, "medium": 0.97, "large": 0.97},
    "Write a migration for": {"small": 0.45, "medium": 0.95, "large": 0.96},
    "Find the deadlock between threads of": {"small": 0.1, "medium": 0.45, "large": 0.93},
}
TASK = re.compile(rf"({'|'.join(SOLVES)}) \S+, ticket \d+")
SPELLINGS = {
    "messages": ("anthropic", partial(conversations.messages, cache=True)),
    "chat": ("openai-chat", conversations.chat),
}


def prices(dialect: str) -> dict[str, Price]:
    def price(usd: float) -> Price:
        writes = (1.25 * usd, 2 * usd) if dialect == "messages" else ()
        return Price(usd, 5 * usd, usd / 10, *writes)

    return {model: price(usd) for model, usd in INPUT_USD.items()}


def sessions(count: int, steps: tuple[int, int], seed: str) -> Iterator[tuple[str, AgentCall]]:
    write = Writer(seed)
    for number in range(count):
        kinds = write.dice.choices(list(SOLVES), k=3)
        tasks = [f"{kind} {write.path()}, ticket {write.dice.randrange(10**6)}" for kind in kinds]
        yield from ((f"s{number}", call) for call in agent_session(tasks, write, loop_steps=steps))


def answer(model: str, body: dict, draw: str = "") -> str:
    """Solve the latest task or not, by the model's chance. A second sample has its own luck."""
    found = list(TASK.finditer(text := json.dumps(body)))
    if not found:
        return "OK"
    solved = random.Random(found[-1][0] + model + draw).random() < SOLVES[found[-1][1]][model]
    prose = Writer(f"{model} {draw} {len(text)} {found[-1][0]}").prose(ANSWER_CHARS)
    return f"{'SOLVED' if solved else 'FAILED'}. {prose[:ANSWER_CHARS]}"


def reply(call: ReceivedCall, draw: str) -> str:
    if call.model != JUDGE:
        return answer(call.model, call.body, draw)
    first, second = (["", "", *re.findall("SOLVED|FAILED", json.dumps(call.body))])[-2:]
    winner = "TIE" if first == second else "A" if first == "SOLVED" else "B"
    reason = "One answer does what the task asks, and the other is no better at it."
    return json.dumps({"reason": reason, "winner": winner})


def serve(folder: Path, options: argparse.Namespace) -> float:
    """Write the requests and the answers as a gateway captures them, and return their cost."""
    (dialect, spell), billing = SPELLINGS[options.dialect], Billing(prices(options.dialect))
    requests, answers = [], []
    for session, call in sessions(options.sessions, options.steps, options.seed):
        body = {"model": ANCHOR, **spell(call.conversation)}
        said = Reply(text := answer(ANCHOR, body), output_tokens=len(text) // 4 + 1)
        said, entries = billing.count(dialect, body, said)
        billing.keep(entries)
        billing.charge(body, said)
        row = {"request_id": f"r{len(requests)}", "source": "content_capture"}
        usage = Usage(
            said.input_tokens, said.output_tokens, said.cached_tokens, said.cache_write_tokens
        )
        requests.append(RequestRow(**row, dialect=dialect, session_key=session, raw=body))
        target = TargetRef("", ANCHOR)
        answers.append(ResponseRow(**row, target=target, status="ok", content=text, usage=usage))
    write_rows(folder / "capture.jsonl", requests)
    write_rows(folder / "served.jsonl", answers)
    print(f"{len(requests):,} calls cost ${billing.total_usd:.2f} live.")
    return billing.total_usd


def grade(work: Path, options: argparse.Namespace, *, baseline: bool) -> tuple[float, float]:
    """Run both commands against a new mock, and return the bill of each."""
    work.mkdir()
    (work / "requests.jsonl").write_bytes((work.parent / "capture.jsonl").read_bytes())
    billing, environment = Billing(prices(options.dialect)), dict(os.environ)
    flags = {"fanout": ["--served", work.parent / "served.jsonl"], "judge": []}
    if baseline and options.before:
        environment["PYTHONPATH"], flags["fanout"] = str(options.before / "src"), []
    elif baseline:
        flags = {"fanout": ["--every-step"], "judge": ["--context-chars", 200_000]}

    def run(command: str, *words: object) -> float:
        before = billing.total_usd
        upstream.answer = partial(reply, draw="" if command == "fanout" else "again")
        words += ("--requests", work / "requests.jsonl", "--targets", targets, *flags[command])
        line = [sys.executable, "-m", "lrp", command, *map(str, words), "--approved-content"]
        subprocess.run(line, env=environment, check=True, stdout=subprocess.DEVNULL)
        return billing.total_usd - before

    with MockUpstream(billing=billing, record=False) as upstream:
        at = {"base_url": upstream.url, "dialect": SPELLINGS[options.dialect][0]}
        known = prices("chat") if baseline and options.before else billing.prices  # no write rates
        listed = [{"model": name, **at, **to_fields(price)} for name, price in known.items()]
        targets = work.with_suffix(".yaml")
        targets.write_text(json.dumps({"targets": listed[:-1], "judge": listed[-1]}))
        responses, judgments = work / "responses.jsonl", work / "judgments.jsonl"
        bought = run("fanout", "--out", responses)
        return bought, run(
            "judge", "--responses", responses, "--out", judgments, "--anchor", ANCHOR
        )


def score(work: Path, options: argparse.Namespace) -> str:
    """Fit a policy, and return its true quality and its list cost, each over the anchor's."""
    lrp.fit(work, out := work.with_suffix(".policy"), anchor=ANCHOR, synthetic=True)
    policy, spell = lrp.Policy.load(out), SPELLINGS[options.dialect][1]
    chosen = [
        (SOLVES[TASK.match(call.task)[1]], policy.route(spell(call.conversation)).model)
        for _, call in sessions(200, options.steps, "new")
        if call.step == 0
    ]
    kept = fmean(odds[model] for odds, model in chosen) / fmean(odds[ANCHOR] for odds, _ in chosen)
    cost = fmean(INPUT_USD[model] for _, model in chosen) / INPUT_USD[ANCHOR]
    return f"; its policy keeps {kept:.3f} of the quality at {cost:.3f} of the price"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dialect", choices=SPELLINGS, default="messages")
    parser.add_argument("--sessions", type=int, default=10)
    parser.add_argument("--steps", type=int, nargs=2, default=(1, 4), help="tool calls for a task")
    parser.add_argument("--seed", default="sample", help="any text; it draws the graded sessions")
    parser.add_argument("--before", type=Path, help="a checkout to use as the baseline")
    parser.add_argument("--policies", action="store_true", help="needs about 120 sessions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        live = serve(Path(name), options)
        for arm in ("now", "baseline"):
            bought, judged = grade(Path(name) / arm, options, baseline=arm == "baseline")
            parts = f"fanout {bought / live:.2f}, judge {judged / live:.2f}"
            policy = score(Path(name) / arm, options) if options.policies else ""
            print(f"{arm}: {(bought + judged) / live:.2f} times that ({parts}){policy}", flush=True)


if __name__ == "__main__":
    main()
