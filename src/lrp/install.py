"""Say what to install when a package is missing: an extra, or the full distribution.

Every way into code that needs more than `lrp-slim` passes through `explain_missing`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from lrp.errors import MissingPackage

# The extras of each distribution, with the modules that they bring.
EXTRAS = {
    "gateway": ("alembic", "litellm", "psycopg", "sqlalchemy"),
    "ray": ("ray",),
    "redis": ("redis",),
    "sentence-transformers": ("sentence_transformers", "torch", "transformers"),
}
SLIM_EXTRAS = {
    "onnxruntime": ("onnxruntime",),
    "redis": ("redis",),
    "sidecar": ("httptools", "uvloop"),  # the demo needs its others too
}


@contextmanager
def explain_missing() -> Iterator[None]:
    """Turn the failed import of a package that is not installed into `MissingPackage`."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if not module or module in sys.stdlib_module_names or find_spec(module):
            raise  # a broken installation or a bug, which installing would not cure
        raise _missing(module) from None


def require(module: str) -> None:
    """Raise `MissingPackage` unless a module is installed, without importing it."""
    if not find_spec(module):
        raise _missing(module)


def _missing(module: str) -> MissingPackage:
    # A cure names a folder: we are not published, so an index would give a stranger's package.
    if not _is_slim():
        cure = _pip(".", EXTRAS, module) or "pip install ."
    elif not (cure := _pip("./slim", SLIM_EXTRAS, module)):
        # Both own the same files, so removing lrp-slim later would break the full lrp.
        cure = f"pip uninstall -y lrp-slim && {_pip('.', EXTRAS, module) or 'pip install .'}"
    return MissingPackage(
        f"This needs {module}, which is not installed. In a clone of the project, run: {cure}"
    )


def _pip(folder: str, extras: dict[str, tuple[str, ...]], module: str) -> str:
    names = [name for name, modules in extras.items() if module in modules]
    return f'pip install "{folder}[{names[0]}]"' if names else ""


def _is_slim() -> bool:
    from importlib.metadata import distributions  # slow to import, and needed only on failure

    return any(distributions(name="lrp-slim")) and not any(distributions(name="lrp"))
