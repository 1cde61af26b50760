"""Choose the device on which an encoder runs."""

import logging
import re
from collections.abc import Collection

from lrp.errors import ConfigError

_log = logging.getLogger(__name__)
_DEVICE = re.compile(r"(cpu|auto|cuda|rocm)(?::(\d{1,3}))?")


def choose_device(device: str, available: Collection[str], *, strict: bool) -> tuple[str, int]:
    """Return the class (``cpu``, ``cuda`` or ``rocm``) and the number of the device to use.

    Args:
        device: What the operator asked for.
        available: The accelerator classes that the installed runtime offers.
        strict: Refuse to run on the CPU unless the CPU was asked for.
    """
    match = _DEVICE.fullmatch(device)
    if match is None:
        raise ConfigError(f"There is no device {device!r}. Use cpu, auto, cuda:N or rocm.")
    wanted = ("cuda", "rocm") if match[1] == "auto" else (match[1],)
    found = next((name for name in wanted if name in available), "cpu")
    if found == "cpu" and match[1] != "cpu":
        fall_back_to_cpu(device, strict=strict)
    return found, int(match[2] or 0)


def fall_back_to_cpu(device: str, *, strict: bool) -> None:
    """Refuse, or warn, because `device` cannot be used."""
    problem = f"Device {device} was asked for, but the installed runtime cannot use it"
    if strict:
        raise ConfigError(
            f"{problem}. Install the runtime's GPU build (such as onnxruntime-gpu), or use cpu."
        )
    if device != "auto":
        _log.warning("%s; embedding runs on the CPU.", problem)
