"""Write the resolved versions into pyproject.toml as constraints.

Unlike `uv.lock`, they hold no download addresses, so they work with any package index. Existing
pins stay, and new dependencies get one. To upgrade a package, delete its line and `uv.lock` first.
"""

import subprocess
from collections import Counter
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
START = "constraint-dependencies = ["


def main() -> None:
    flags = ["--all-extras", "--all-groups", "--no-hashes", "--no-annotate", "--no-header"]
    command = ["uv", "export", "--no-emit-project", *flags]
    lines = subprocess.check_output(command, cwd=PYPROJECT.parent, text=True).splitlines()
    versions = Counter(line.partition("==")[0] for line in lines)
    # A marker matters only for a package whose version depends on the Python version.
    pins = [
        line if versions[line.partition("==")[0]] > 1 else line.partition(" ; ")[0]
        for line in lines
    ]
    listed = "".join(f'    "{pin}",\n' for pin in pins)
    PYPROJECT.write_text(f"{PYPROJECT.read_text().partition(START)[0]}{START}\n{listed}]\n")


if __name__ == "__main__":
    main()
