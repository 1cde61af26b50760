"""Run a function over chunks of work on a Ray cluster."""

import logging
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from typing import Any, TypeVar

from lrp.errors import ConfigError, LrpError
from lrp.install import explain_missing

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_RETRIES = 5


def map_chunks(
    function: Callable[[Chunk], Result], chunks: Sequence[Chunk], *, address: str
) -> list[Result]:
    """Return ``[function(chunk) for chunk in chunks]``, computed on the cluster.

    A chunk whose worker or node dies is run again elsewhere, so `function` must be safe to
    repeat. It is pickled once, and every node needs the same version of lrp.
    """
    with explain_missing():
        import ray
    # Ray reports a dead worker on standard output, which is for the command's result.
    with redirect_stdout(sys.stderr), _connected(ray, address):
        task = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_call)
        shared = ray.put(ray.cloudpickle.dumps(function))  # type: ignore[no-untyped-call]
        try:
            return list(ray.get([task.remote(shared, chunk) for chunk in chunks]))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, LrpError):
                raise cause from None
            # Its text may quote the data.
            raise LrpError(
                f"Work on the Ray cluster failed with {type(cause).__name__}. Check that every "
                "node has this version of lrp and enough memory, or run without --ray."
            ) from None


def _call(pickled: bytes, chunk: Any) -> Any:
    return _function(pickled)(chunk)


@lru_cache(maxsize=1)
def _function(pickled: bytes) -> Any:
    """Unpickle once per worker: the function may carry a whole embedding model."""
    return pickle.loads(pickled)


@contextmanager
def _connected(ray: Any, address: str) -> Iterator[None]:
    if ray.is_initialized():  # the caller's own connection stays theirs
        yield
        return
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError):
        raise ConfigError(
            f"No Ray cluster answers at {address}. Start one with `ray start --head`, and give "
            "the address that it prints."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()
