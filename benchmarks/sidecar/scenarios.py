"""Each scenario starts its own `lrp serve`, loads it, and prints what it saw."""

import statistics
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.sidecar.load import send, with_new_words, wrk
from lrp.bundle.signing import make_key
from lrp.policy.config import load_config
from lrp.policy.source import locate, sign_policy
from tests.support.sidecar import Sidecar, copy_policy, offer, route_body

Bodies = list[dict[str, Any]]


def learned(sidecar: Sidecar) -> tuple[float, float]:
    """Return how many decisions rested on a prediction, and how many were made."""
    time.sleep(2)  # let the requests that wrk abandoned end
    total = sidecar.metric("lrp_route_total")
    reasons = "latency", "embedding", "no_request"
    return total - sum(sidecar.metric("lrp_route_degraded_total", reason=r) for r in reasons), total


def learned_afterwards(sidecar: Sidecar, bodies: Bodies) -> str:
    labels = [sidecar.route(body)["classLabel"] for body in bodies]
    return f"afterwards {sum('fallback' not in label for label in labels)} of {len(labels)} learned"


def megabytes(sidecar: Sidecar) -> float:
    return max(worker.memory_info().rss for worker in sidecar.workers()) / 1e6


def throughput(policy: Path, bodies: Bodies, scratch: Path, scale: float) -> None:
    """One worker and 8 connections: `/route` beside `/healthz`, in alternating rounds."""
    seconds, novel = max(1, round(3 * scale)), [with_new_words(body) for body in bodies]
    with Sidecar(policy) as sidecar:
        send(sidecar, bodies, seconds=seconds)
        rounds = [
            (
                wrk(sidecar, [f"{sidecar.admin_url}/healthz"], seconds),
                send(sidecar, bodies, seconds=seconds),
                # The tokenizer remembers words, which flatters prompts that come round again.
                send(sidecar, novel, seconds=seconds, mode="vary", first_number=number * 10**5),
            )
            for number in range(5)
        ]
        good, total = learned(sidecar)
    for place, name in enumerate(("/healthz", "/route", "/route, 5% new words")):
        loads = [each[place] for each in rounds]
        _, rate, p99, _, cpu = map(statistics.median, zip(*loads, strict=True))
        shares = sorted(each[place].per_second / each[0].per_second for each in rounds)
        print(
            f"  {name:21}{rate:6.0f}/s, {shares[2]:.1%} of the empty endpoint ({shares[0]:.1%} to "
            f"{shares[-1]:.1%}), p99 {p99:.1f} ms, {cpu:.0f} us of CPU, "
            f"{sum(load.failed for load in loads)} failed"
        )
    print(f"  {good:.0f} of {total:.0f} answers learned")


def crowd(policy: Path, bodies: Bodies, scratch: Path, scale: float) -> None:
    """256 connections, with every answer checked."""
    for workers in (1, 2):
        with Sidecar(policy, "--workers", workers) as sidecar:
            seconds = max(1, round(30 * scale))
            load = send(sidecar, bodies, seconds=seconds, connections=256, mode="check")
            good, total = learned(sidecar)
            print(
                f"  --workers {workers}: {load.requests} requests, {load.failed} failed, dropped "
                f"or invalid; {load.per_second:.0f}/s, p99 {load.p99_ms:.0f} ms, "
                f"{good / total:.1%} learned; {learned_afterwards(sidecar, bodies[:100])}; "
                f"{sidecar.metric('lrp_state_errors_total'):.0f} missed the shared state"
            )


def reloads(policy: Path, bodies: Bodies, scratch: Path, scale: float) -> None:
    """Reloads under load: in turn two good bundles, a corrupt one and an unsigned one."""
    key, trust, folders = scratch / "key", scratch / "trust.json", []
    make_key(key, "bench", trust)
    for number in range(4):
        folders.append(folder := copy_policy(policy, scratch / str(number), seed=number))
        sign_policy(locate(folder), key=key, key_id="bench")
    next((folders[2] / "bundle" / "model").glob("*.*")).write_bytes(b"corrupt")
    (folders[3] / "bundle" / "manifest.sig").unlink()
    live = scratch / "live"
    live.symlink_to(folders[0])
    statuses, sizes = Counter[int](), []

    def reload_in_turn() -> None:
        for number in range(1, max(4, round(100 * scale)) + 1):
            (scratch / "next").symlink_to(folders[number % 4])
            (scratch / "next").replace(live)
            statuses[sidecar.post("/admin/reload").status_code] += 1
            sizes.append(megabytes(sidecar))

    with Sidecar(live, "--enable-admin", "--trust", trust, "--require-signed") as sidecar:
        load = send(sidecar, bodies, seconds=3600, mode="check", meanwhile=reload_in_turn)
        good, total = learned(sidecar)
    print(
        f"  {statuses[200]} reloads done and {statuses[400]} refused; {load.requests} requests, "
        f"{load.failed} failed, {good / total:.2%} learned, p99 {load.p99_ms:.0f} ms; "
        f"memory {sizes[0]:.0f} MB after the first, at most {max(sizes):.0f} MB"
    )


def memory(policy: Path, bodies: Bodies, scratch: Path, scale: float) -> None:
    """Requests and feedbacks in which words, conversations, groups and targets keep changing."""
    config = load_config(policy / "lrp.yaml")
    config = config.with_rules("*", pin_ttl_s=3600, latency_p95_ms_max=5000)
    folder = copy_policy(policy, scratch / "policy", config.model_dump(mode="json"))
    varied = []
    for number, body in enumerate(bodies):
        prompt = f"w@N@ {body['text'][6 : 100 + number * 37 % 2400]}"
        named = {"group": "g@N@" if number % 2 else "chat"}
        targets = [*body["targets"], offer("m@N@", None)]
        context, caller = {"conversationKey": "ck_@N@"}, {"project": "p@N@"}
        varied.append(route_body(prompt, context=context, targets=targets, caller=caller, **named))
        served = {"selectedTarget": targets[number % len(targets)], "latencyMs": number}
        varied.append({"requestId": "r@N@", "status": 200, **served, **named, **context})
    done = failed = 0
    with Sidecar(folder) as sidecar:
        sizes = {0: megabytes(sidecar)}
        while done < 500_000 * scale:
            load = send(sidecar, varied, seconds=10, mode="vary", first_number=2 * done)
            done, failed = done + load.requests, failed + load.failed
            sizes[done] = megabytes(sidecar)
    shown = sorted({0, *(min(n for n in sizes if n >= done * f) for f in (0.2, 0.4, 0.6, 0.8, 1))})
    print(" ", ", ".join(f"{sizes[n]:.0f} MB after {n}" for n in shown), f"calls; {failed} failed")


def slow(policy: Path, bodies: Bodies, scratch: Path, scale: float) -> None:
    """The transformer on 512 tokens, with more callers than it can serve."""
    waits: list[float] = []

    def probe_health() -> None:
        end = time.monotonic() + max(2, 15 * scale)
        while time.monotonic() < end:
            waits.append(sidecar.get("/healthz").raise_for_status().elapsed.total_seconds() * 1e3)
            time.sleep(0.02)

    for deadline in (200, 1000):
        with Sidecar(policy, "--deadline-ms", deadline) as sidecar:
            alone = statistics.median(
                sidecar.post("/route", body).elapsed.total_seconds() * 1e3 for body in bodies[:5]
            )
            waits.clear()
            options = {"connections": 32, "mode": "check", "meanwhile": probe_health}
            load = send(sidecar, bodies, seconds=3600, **options)
            good, total = learned(sidecar)
            print(
                f"  deadline {deadline} ms: alone {alone:.0f} ms; 32 connections: p99 "
                f"{load.p99_ms:.0f} ms, {good:.0f} of {total:.0f} learned, {load.failed} failed; "
                f"/healthz median {statistics.median(waits):.1f} ms, worst {max(waits):.0f} ms; "
                f"{learned_afterwards(sidecar, bodies[:10])}; {megabytes(sidecar):.0f} MB"
            )


SCENARIOS = {run.__name__: run for run in (throughput, crowd, reloads, memory, slow)}
