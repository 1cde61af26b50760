"""The process in which a team's function runs. It speaks lines of JSON over a socket."""

import asyncio
import hashlib
import inspect
import json
import math
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from lrp.graders.protocol import grade_of, grade_of_error

_GRACE_SECONDS = 5


class _Unusable(Exception):
    """The file has no function that could grade. The argument says why."""


def serve(descriptor: int) -> None:
    """Load the function that the first line names, then grade until the socket closes."""
    link = socket.socket(fileno=descriptor)
    link.set_inheritable(False)
    function, file = None, ""
    with link.makefile("rb") as lines, asyncio.Runner() as runner:
        for line in lines:
            seconds, *arguments = json.loads(line)
            # The parent stops a function that hangs. This does so if the parent was killed.
            signal.alarm(math.ceil(seconds) + _GRACE_SECONDS)
            if function is None:
                file = arguments[0]
                function, reply = _load(*arguments)
            else:
                try:
                    result = function(*arguments)
                    if inspect.isawaitable(result):
                        result = runner.get_loop().run_until_complete(result)
                    reply = asdict(grade_of(result))
                except BaseException as error:  # sys.exit and pytest.fail are no Exception
                    reply = asdict(grade_of_error(error, file))
            signal.alarm(0)
            link.sendall(json.dumps(reply).encode() + b"\n")


def _load(file: str, name: str, source: str) -> tuple[Any, dict[str, Any]]:
    path, before = Path(file), set(sys.modules)
    module = ModuleType(f"_{path.stem}" if path.stem in before else path.stem)
    module.__file__ = file
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))  # as for a script, so that it can import its neighbours
    try:
        exec(compile(source.encode("latin-1"), file, "exec"), vars(module))
        function = _function_of(module, name)
    except _Unusable as error:
        return None, {"problem": str(error)}
    except SyntaxError as error:
        return None, {"problem": f"{error.filename}, line {error.lineno}, is not valid Python"}
    except ModuleNotFoundError as error:
        return None, {"problem": f"it imports {error.name}, which is not installed beside LRP"}
    except BaseException as error:
        return None, {"problem": f"loading it raised {grade_of_error(error, file).cause}"}
    return function, {"fingerprint": _fingerprint(path.parent, set(sys.modules) - before, name)}


def _function_of(module: ModuleType, name: str) -> Any:
    function = getattr(module, name, None)
    if not callable(function):
        own = [n for n, f in vars(module).items() if inspect.isfunction(f)]
        raise _Unusable(f"it has no function {name}; it has {', '.join(own) or 'none'}")
    try:
        with suppress(ValueError):  # a function written in C may have no signature
            inspect.signature(function).bind(None, None)
    except TypeError:
        raise _Unusable(f"{name} must take two arguments, (request, response)") from None
    return function


def _fingerprint(folder: Path, imported: set[str], name: str) -> str:
    """Hash the function's name, its file, and the modules that it imported from its folder."""
    modules = [m for one in imported if isinstance(m := sys.modules[one], ModuleType)]
    files = {Path(vars(module).get("__file__") or "/") for module in modules}
    own = [f for f in files if f.is_relative_to(folder) and "site-packages" not in f.parts]
    hashes = sorted(hashlib.sha256(f.read_bytes()).hexdigest() for f in own if f.is_file())
    return hashlib.sha256(" ".join([name, *hashes]).encode()).hexdigest()
