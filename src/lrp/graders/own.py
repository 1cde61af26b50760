"""Run a team's own function as a grader. Whatever it does, the caller gets a `Grade`."""

import asyncio
import inspect
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from copy import deepcopy
from pathlib import Path
from threading import Thread
from typing import Any, Self, TypeVar

from lrp.errors import InputError
from lrp.graders.protocol import EXITED, TIMED_OUT, Grade, Grader, grade_of, grade_of_error

T = TypeVar("T")
GRADER_SECONDS = 30.0
MAX_PROCESSES = 16
_LOAD_SECONDS = 60
_EXIT_SECONDS = 1
_PROGRAM = "import sys; from lrp.graders.process import serve; serve(int(sys.argv[1]))"


class FileGrader:
    """The function that `FILE.py:FUNCTION` names, for use in an `async with` block.

    It runs in processes of its own, since nothing else can stop a plain function that hangs. Each
    takes one answer at a time, and is replaced if it hangs or dies. What it prints is dropped.

    Attributes:
        fingerprint: Changes with the file, and with the modules that it imports from its folder.

    Raises:
        InputError: If the function cannot be loaded.
    """

    def __init__(self, named: str, *, timeout: float = GRADER_SECONDS, processes: int = 4) -> None:
        file, _, self.name = named.rpartition(":")
        if not (file and self.name.isidentifier()):
            raise InputError(f"Name a function as FILE.py:FUNCTION, not as {named!r}.")
        self.path, self.fingerprint = Path(file).expanduser(), ""
        if not self.path.is_file():
            raise InputError(f"There is no file {file}, so {self.name} cannot be loaded from it.")
        # Read once, so that an edit during a run does not reach the processes that start later.
        self._source = self.path.read_bytes().decode("latin-1")
        self._file, self._timeout = str(self.path.resolve()), timeout
        self._slots = asyncio.Semaphore(min(processes, MAX_PROCESSES))
        self._idle: list[_GraderProcess] = []

    async def __aenter__(self) -> Self:
        process, self.fingerprint = await self._start()
        self._idle.append(process)
        return self

    async def __aexit__(self, *_: object) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(asyncio.to_thread(one.close, _EXIT_SECONDS) for one in idle))

    async def __call__(self, request: dict[str, Any], response: dict[str, Any], /) -> Grade:
        async with self._slots:
            try:
                process = self._idle.pop() if self._idle else (await self._start())[0]
                reply = await process.ask(self._timeout, request, response)
            except TimeoutError:
                return Grade(None, TIMED_OUT, f"over {self._timeout:g} s")
            except (OSError, InputError):
                return Grade(None, EXITED)
            self._idle.append(process)
            return Grade(**reply)

    async def _start(self) -> tuple["_GraderProcess", str]:
        process, seconds = _GraderProcess(), max(self._timeout, _LOAD_SECONDS)
        try:
            reply = await process.ask(seconds, self._file, self.name, self._source)
        except TimeoutError:
            reply = {"problem": f"loading it took over {seconds:g} s"}
        except OSError:
            reply = {"problem": "loading it ended the process"}
        if problem := reply.get("problem"):
            process.close()
            raise InputError(f"{self.path}:{self.name} cannot be used: {problem}.")
        return process, reply["fingerprint"]


class _GraderProcess:
    def __init__(self) -> None:
        self._link, theirs = socket.socketpair()
        self._link.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # so that the programs that it starts end with it
            )

    async def ask(self, seconds: float, *arguments: Any) -> dict[str, Any]:
        """Return the reply to one message. If there is none, the process is ended."""
        loop, line = asyncio.get_running_loop(), b""
        try:
            message = json.dumps([seconds, *arguments]).encode() + b"\n"
            async with asyncio.timeout(seconds):
                await loop.sock_sendall(self._link, message)
                while not line.endswith(b"\n"):
                    if not (piece := await loop.sock_recv(self._link, 2**16)):
                        raise ConnectionResetError
                    line += piece
        except BaseException:
            self.close()
            raise
        reply: dict[str, Any] = json.loads(line)
        return reply

    def close(self, grace: float = 0) -> None:
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class FunctionGrader:
    """A function of the calling program, for use in an `async with` block.

    A plain one runs on a thread, which is abandoned if it hangs. An async one runs on the caller's
    event loop, and must not block it.

    Attributes:
        fingerprint: New each time, since what the function depends on cannot be seen.
    """

    def __init__(self, function: Grader, *, timeout: float = GRADER_SECONDS) -> None:
        self._function, self._timeout = function, timeout
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.fingerprint = secrets.token_hex(16)
        self._file = getattr(getattr(function, "__code__", None), "co_filename", None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def __call__(self, request: dict[str, Any], response: dict[str, Any], /) -> Grade:
        running = asyncio.ensure_future(self._grade(request, response))
        try:
            await asyncio.wait([running], timeout=self._timeout)
            late = Grade(None, TIMED_OUT, f"over {self._timeout:g} s")
            return running.result() if running.done() else late
        finally:
            running.cancel()

    def wait_for(self, request: dict[str, Any], response: dict[str, Any], seconds: float) -> Grade:
        """Grade with no event loop at hand. An async function gets one of its own."""

        def grade() -> Grade:
            result = self._call(request, response)
            return asyncio.run(self._finish(result))

        try:
            return _on_a_daemon_thread(grade).result(seconds)
        except TimeoutError:
            return Grade(None, TIMED_OUT, f"over {seconds:g} s")

    async def _grade(self, request: dict[str, Any], response: dict[str, Any]) -> Grade:
        called = _on_a_daemon_thread(lambda: self._call(request, response))
        return await self._finish(await asyncio.wrap_future(called))

    def _call(self, request: dict[str, Any], response: dict[str, Any]) -> object:
        try:
            return self._function(*deepcopy((request, response)))
        except BaseException as error:
            return grade_of_error(error, self._file)

    async def _finish(self, result: object) -> Grade:
        try:
            return grade_of(await result if inspect.isawaitable(result) else result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return grade_of_error(error, self._file)


def _on_a_daemon_thread(call: Callable[[], T]) -> Future[T]:
    """Python waits for the threads of an executor before it exits, even for one that hangs."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()
    Thread(target=copy_context().run, args=[lambda: result.set_result(call())], daemon=True).start()
    return result
