"""Start a sandbox, watch its limits from outside, and read its report."""

import json
import os
import secrets
import selectors
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lrp.grading.verifiers.sandbox.mounts import PACKAGES, mounts_of
from lrp.grading.verifiers.sandbox.syscalls import seccomp_filter
from lrp.grading.verifiers.types import NO_ISOLATION, OUT_OF_MEMORY, TIMED_OUT, Verdict

MAX_PROCESSES = 64
MAX_OPEN_FILES = 256
MAX_DISK_BYTES = 64 * 2**20
MAX_OUTPUT_BYTES = 8 * 2**20
START_SECONDS = 120
_WATCH_SECONDS = 0.1


class SandboxLimits(NamedTuple):
    """The limits that a spec may set. The clock starts when the answer's code does."""

    seconds: float
    memory_mb: int = 1024


class _SandboxResult(NamedTuple):
    reports: dict[str, Any]
    broke: Verdict | None
    output: bytes


def run_isolated(
    task: Mapping[str, Any], limits: SandboxLimits, rootfs: Path | None
) -> dict[str, Any] | Verdict:
    """Run a task of `inside`. Return its result, or the verdict if it ended without one."""
    if _missing():
        return NO_ISOLATION
    reports, broke, _ = _run(task, limits, rootfs)
    if "started" not in reports:
        cause = reports.get("unusable")
        return Verdict(None, unsupported=True, error_class=cause) if cause else NO_ISOLATION
    result = reports.get("result")
    return broke or (result if isinstance(result, dict) else Verdict(False, error_class="exited"))


def isolation_problem(sandbox_rootfs: Path | None = None) -> str | None:
    """Start an empty sandbox. Return why that fails on this machine, or None if it works."""
    if missing := _missing():
        return missing
    run = _run({"run": "probe"}, SandboxLimits(START_SECONDS), sandbox_rootfs)
    if "result" in run.reports:
        return None
    said = run.output.decode(errors="replace").strip().rpartition("\n")[2][:200]
    return (
        f"The sandbox did not start ({said}). It needs bubblewrap 0.8 or newer, and the right to "
        "create namespaces, which containers and AppArmor often withhold."
    )


def _missing() -> str | None:
    if sys.platform != "linux" or seccomp_filter() is None:
        return "The sandbox needs Linux on x86-64 or ARM64."
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed. Install it, as with `apt-get install bubblewrap`."
    return None


def _run(task: Mapping[str, Any], limits: SandboxLimits, rootfs: Path | None) -> _SandboxResult:
    token = secrets.token_hex(16)
    kernel_limits = {
        "RLIMIT_AS": limits.memory_mb * 2**20,
        "RLIMIT_NPROC": MAX_PROCESSES,
        "RLIMIT_NOFILE": MAX_OPEN_FILES,
        "RLIMIT_FSIZE": MAX_DISK_BYTES,
        "RLIMIT_CORE": 0,
    }
    message = {**task, "token": token, "limits": kernel_limits, "packages": PACKAGES}
    with ExitStack() as stack:
        rules = stack.enter_context(_descriptor(seccomp_filter() or b""))
        process = subprocess.Popen(
            _command(rootfs, rules),
            stdin=stack.enter_context(_descriptor(json.dumps(message).encode())),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[rules],
            env={},
        )
        stack.enter_context(process)
        stack.callback(process.kill)  # every process in the sandbox dies with it
        broke, output = _watch(process, token.encode(), limits)
    reports: dict[str, Any] = {}
    for piece in output.split(token.encode())[1:]:
        with suppress(ValueError, TypeError, RecursionError):
            reports = {**json.loads(piece.partition(b"\n")[0]), **reports}
    return _SandboxResult(reports, broke, output)


def _command(rootfs: Path | None, rules: int) -> list[str]:
    mounts = mounts_of(rootfs)
    if os.getuid() == 0:
        # A user namespace would only rename root. `inside` changes user, and loses these rights.
        user = "--cap-drop ALL --cap-add CAP_SETUID --cap-add CAP_SETGID"
    else:
        user = "--unshare-user --disable-userns --uid 65534 --gid 65534"
    apart = (
        "--unshare-net --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try "
        f"--hostname sandbox --die-with-parent --new-session --seccomp {rules} {user}"
    )
    writable = (
        f"--proc /proc --dev /dev --perms 1777 --size {MAX_DISK_BYTES} --tmpfs /tmp "
        f"--perms 1777 --size {MAX_DISK_BYTES // 16} --tmpfs /dev/shm"
    )
    program = Path(__file__).with_name("inside.py").read_text(encoding="utf-8")
    return [
        shutil.which("bwrap") or "bwrap",
        *f"{apart} {writable}".split(),
        *mounts.arguments,
        *["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"],
        *[mounts.python, "-I", "-B", "-X", "utf8", "-c", program],
    ]


@contextmanager
def _descriptor(data: bytes) -> Iterator[int]:
    """Yield a read-only descriptor of `data`, which never touches a disk."""
    with os.fdopen(os.memfd_create("sandbox"), "wb") as file:
        file.write(data)
        file.flush()
        descriptor = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _watch(
    process: subprocess.Popen[bytes], token: bytes, limits: SandboxLimits
) -> tuple[Verdict | None, bytes]:
    """Read until the sandbox ends or breaks a limit. Return that limit's verdict and the output."""
    assert process.stdout
    output, started = bytearray(), False
    deadline, next_look = time.monotonic() + START_SECONDS, 0.0
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            if selector.select(_WATCH_SECONDS):
                if not (chunk := os.read(process.stdout.fileno(), 2**16)):
                    return None, bytes(output)
                output += chunk
            now = time.monotonic()
            if not started and token in output:
                started, deadline = True, now + limits.seconds
            if len(output) > MAX_OUTPUT_BYTES:
                return Verdict(False, error_class="output_limit"), bytes(output)
            if now > deadline:
                return TIMED_OUT, bytes(output)
            if started and now > next_look:
                next_look = now + _WATCH_SECONDS
                if _memory_of(process.pid) > limits.memory_mb * 2**20:
                    return OUT_OF_MEMORY, bytes(output)


def _memory_of(pid: int) -> int:
    """Return the memory of a whole process tree; the kernel limits each process alone."""
    import psutil

    total = 0
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                try:  # pages that forked processes share count once
                    total += child.memory_full_info().pss
                except psutil.AccessDenied:
                    total += child.memory_info().rss
    return total
