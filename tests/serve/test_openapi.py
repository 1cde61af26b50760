"""Schemathesis holds the running service to deploy/openapi.yaml."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sidecar import Sidecar, copy_policy

DESCRIPTION = Path(__file__).parents[2] / "deploy" / "openapi.yaml"


@pytest.fixture(scope="module")
def any_group(policy_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi") / "policy"
    with Sidecar(
        copy_policy(policy_dir, folder, {"groups": {"*": {}}}), "--enable-admin"
    ) as running:
        yield running


@pytest.mark.parametrize("tag", ["routing", "admin"])
def test_the_service_does_what_its_description_says(any_group, tag, tmp_path):
    options = {
        "--url": any_group.url if tag == "routing" else any_group.admin_url,
        "--include-tag": tag,
        "--header": f"X-LRP-Auth: {any_group.token}",
        "--checks": "all",
        # A schema cannot say that a target has one dialect, or that a request must fit a window.
        "--exclude-checks": "positive_data_acceptance",
        "--phases": "examples,coverage,fuzzing",
        "--max-examples": "25",
        "--suppress-health-check": "all",
        "--seed": "1",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(DESCRIPTION)]
    command += [word for option in options.items() for word in option]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {3 if tag == 'routing' else 4}" in result.stdout
