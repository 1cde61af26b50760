"""Choose the device on which an encoder runs."""

import logging
import re
from collections.abc import Collection

from lrp.errors import ConfigError

_log = logging.getLogger(__name__)
_DEVICE = re.compile(r"(cpu|auto|cuda|rocm)(?::(\d{1,3}))?")


def choose_device(
    device: str, offered: Collection[str], *, strict: bool, cure: str
) -> tuple[str, int]:
    """Return the class (``cpu``, ``cuda`` or ``rocm``) and the number of the device to use.

    Args:
        device: What the operator asked for.
        offered: The classes of accelerator that the runtime can use.
        strict: Refuse, rather than warn, when the work would land on the CPU unasked.
        cure: What to tell the operator then.
    """
    match = _DEVICE.fullmatch(device)
    if match is None:
        raise ConfigError(f"There is no device {device!r}. Use cpu, auto, cuda:N or rocm.")
    wanted = ("cuda", "rocm") if match[1] == "auto" else (match[1],)
    found = next((name for name in wanted if name in offered), "cpu")
    if found == "cpu" and match[1] != "cpu" and (strict or match[1] != "auto"):
        _refuse_or_warn(
            f"The device is {device}, but embedding would run on the CPU. {cure}", strict
        )
    return found, int(match[2] or 0)


def check_same_device(trained: str, serving: str, *, strict: bool) -> None:
    """Refuse or warn if the classes differ: each rounds an embedding in its own way."""
    if trained != serving:
        _refuse_or_warn(
            f"The bundle was trained on {trained} and would embed on {serving}, so predictions "
            "may differ slightly. Set compute.device, or fit again on this device.",
            strict,
        )


def _refuse_or_warn(message: str, strict: bool) -> None:
    if strict:
        raise ConfigError(message)
    _log.warning(message)
