"""Break a fanout in several ways, resume it, and count what was lost or paid for twice.

    uv run python -m benchmarks.resume

The full disk is a limit on file size. To fill a real one, give a small file system of its own:

    bwrap --dev-bind / / --size 8000000 --tmpfs /mnt uv run python -m benchmarks.resume --disk /mnt
"""

import argparse
import json
import random
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fanout import fanout_command
from lrp.demo.upstream import MockUpstream, ReceivedCall, Reply
from lrp.providers.preflight import PREFLIGHT_PROMPT

ANSWER = "A long enough answer. " * 40
FAULTS = {
    "429 storm": Reply(status=429, headers={"Retry-After": "0.05"}),
    "timeouts": Reply(delay=60),
    "empty replies": Reply(""),
    "no usage": Reply(ANSWER, usage=False),
}
MAX_DISK_BYTES = 2**26  # so that a mistyped --disk fills nothing that matters


@dataclass
class Tally:
    """Faults in the finished file, and the answers that the mock gave more than once.

    Attributes:
        paid_twice: Calls made again although their answer was stored, or came to a live run.
        cut_off: Calls made again because a kill or a timeout came before the answer was read.
    """

    lost: int
    duplicated: int
    torn: int
    paid_twice: int
    cut_off: int


class Trial:
    """One fanout to one file, run as often as it takes."""

    def __init__(self, folder: Path, upstream: MockUpstream, count: int, out: Path | None = None):
        self.upstream, self.count, self.out = upstream, count, out or folder / "responses.jsonl"
        self.command = [*fanout_command(folder, upstream.url, count, out), "--concurrency", "8"]
        self.random = random.Random(0)
        self.excused: set[int] = set()
        self.unread_ms: list[float] = []
        upstream.reset()
        upstream.answer = lambda call: Reply(ANSWER, delay=self.random.uniform(0.01, 0.08))

    def start(self, *flags: str) -> subprocess.Popen[str]:
        command = [*self.command, *flags]
        return subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def wait_for_calls(self, process: subprocess.Popen[str], count: int) -> None:
        wanted = self.upstream.count + count
        while self.upstream.count < wanted and process.poll() is None:
            time.sleep(0.002)

    def kill(self, times: int) -> None:
        """Kill runs at random moments; one in five while it starts up and mends its file."""
        for number in range(times):
            process, before = self.start(), len(self.upstream.calls)
            if number % 5 == 4:
                time.sleep(self.random.uniform(0.2, 0.8))
            else:
                self.wait_for_calls(process, self.random.randint(10, 25))
                time.sleep(self.random.uniform(0, 0.03))
            process.kill()
            killed_at = time.monotonic()
            process.communicate()
            assert process.returncode == -signal.SIGKILL, "it ended first: use more requests"
            time.sleep(0.1)
            stored = {row["request_id"] for row in self.rows() if row}
            unstored = [call for call in self.calls(before) if name_of(call) not in stored]
            assert len(unstored) <= 8, "more calls were lost than can be in flight"
            self.excused |= set(map(id, unstored))
            sent = [call.finished_at for call in unstored if call.finished_at]
            self.unread_ms += [(killed_at - at) * 1000 for at in sent if at < killed_at]

    def fill_disk(self, disk: Path | None) -> None:
        process = self.start()
        self.wait_for_calls(process, 30)
        if disk:
            with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass
        else:
            size = self.out.stat().st_size + 60_000
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))
        assert "no room left" in process.communicate()[1]
        assert None not in self.rows()
        if disk:
            (disk / "filler").unlink()

    def interrupt(self) -> None:
        process = self.start()
        self.wait_for_calls(process, 20)
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.communicate()[1]

    def suffer(self, fault: Reply) -> None:
        """Give this reply to half of all calls for one run."""
        healthy = self.upstream.answer
        self.upstream.answer = lambda call: fault if self.random.random() < 0.5 else healthy(call)
        process = self.start("--timeout", "1" if fault.delay else "60")
        process.communicate()
        assert process.returncode == 0
        self.excused |= {id(c) for c in self.calls() if c.reply and c.reply.delay > 1}
        self.upstream.answer = healthy

    def finish(self) -> Tally:
        process = self.start()
        said = process.communicate()[1]
        assert process.returncode == 0, said
        rows = self.rows()
        names = Counter(row["request_id"] for row in rows if row)
        answered = {row["request_id"] for row in rows if row and row["status"] == "ok"}
        billed = [c for c in self.calls() if c.reply and c.reply.status == 200]
        paid = Counter(name_of(call) for call in billed if id(call) not in self.excused)
        return Tally(
            lost=self.count - len(answered),
            duplicated=names.total() - len(names),
            torn=rows.count(None),
            paid_twice=paid.total() - len(paid),
            cut_off=len(self.excused),
        )

    def calls(self, start: int = 0) -> list[ReceivedCall]:
        return [call for call in self.upstream.calls[start:] if call.prompt != PREFLIGHT_PROMPT]

    def rows(self) -> list[dict[str, str] | None]:
        """Return each line of the output, or None for one that is not JSON."""
        rows: list[dict[str, str] | None] = []
        for line in self.out.read_bytes().splitlines() if self.out.exists() else ():
            rows.append(None)
            with suppress(ValueError):
                rows[-1] = json.loads(line)
        return rows


def name_of(call: ReceivedCall) -> str:
    return call.prompt.partition(" ")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--disk", type=Path, help="a small file system that may be filled")
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > MAX_DISK_BYTES:
        parser.error("--disk must be a file system of at most 64 MiB")
    trials: dict[str, tuple[int, Callable[[Trial], None]]] = {
        "kill -9": (40 * options.kills, lambda trial: trial.kill(options.kills)),
        "Ctrl-C": (200, Trial.interrupt),
        "full disk": (200, lambda trial: trial.fill_disk(options.disk)),
    }
    for name, fault in FAULTS.items():
        trials[name] = (100, lambda trial, fault=fault: trial.suffer(fault))
    with MockUpstream() as upstream:
        for name, (count, harm) in trials.items():
            with tempfile.TemporaryDirectory() as folder:
                small = options.disk and name == "full disk"
                out = options.disk / "responses.jsonl" if small else None
                trial = Trial(Path(folder), upstream, count, out)
                harm(trial)
                print(f"{name:14} {count:4} requests: {trial.finish()}")
            if trial.unread_ms:
                late = f"{len(trial.unread_ms)} of those cut off had left the mock"
                print(f"{'':14} {late}, at most {max(trial.unread_ms):.0f} ms before the kill")


if __name__ == "__main__":
    main()
