"""Build lrp-slim from the full distribution's own source, which lies outside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    """Takes the package and the licence from the checkout, or from the copies in an sdist."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        home = here if (here / "PKG-INFO").exists() else here.parent
        package, licence = str(home / "src" / "lrp"), str(home / "LICENSE")
        if self.target_name == "sdist":
            build_data["force_include"] |= {package: "src/lrp", licence: "LICENSE"}
        else:
            build_data["force_include"][package] = "lrp"
            build_data["extra_metadata"][licence] = "LICENSE"
