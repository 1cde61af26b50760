"""The one exception family. A message says what is wrong, where, and what to do.

No message quotes a prompt, an answer or a secret.
"""

from typing import Any


class LrpError(Exception):
    """A failure that the user can cure; the command line prints it without a traceback."""


class InputError(LrpError):
    """A data file, a request or an argument cannot be used."""


class ConfigError(LrpError):
    """A configuration file or a setting is wrong."""


class MissingPackage(ConfigError, ImportError):
    """The work needs an extra, or more than `lrp-slim` has."""


class BundleError(LrpError):
    """A bundle is missing, damaged, untrusted or made for other features."""


class RoutingError(LrpError):
    """No decision can be made for this request."""


class UnknownGroup(RoutingError):
    """The configuration has neither this group nor ``"*"``."""


class NoTrainedTarget(RoutingError):
    """The bundle knows some of the offered targets, but none has enough training rows."""


class NoEligibleTarget(RoutingError):
    """No offered target can take the request."""


class NoAnswer(RoutingError):
    """Every target was asked, and each call failed. The last failure is the `__cause__`.

    Attributes:
        trace: The `lrp.Trace` of the request, with an attempt for each call.
    """

    trace: Any
