"""The two distributions, and what each says when a package is missing.

scripts/check_slim.sh installs lrp-slim for real; here its missing packages are hidden.
"""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import lrp
from lrp import install
from lrp.errors import LrpError, MissingPackage
from tests.support.encoders import write_tiny_encoder
from tests.support.workloads import short_and_long, write_table

ROOT = Path(__file__).resolve().parents[1]
FULL, SLIM = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "slim")
)
TO_FULL = "pip uninstall -y lrp-slim && pip install "
COMMAND = "from lrp.cli import main; main()"


def requirements(project):
    return set(project["dependencies"]).union(*project["optional-dependencies"].values())


def brought_by(lines):
    names = set()
    for wanted in map(Requirement, lines):
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            names |= {canonicalize_name(wanted.name), *brought_by(requires(wanted.name) or [])}
    return names


@pytest.fixture(scope="module")
def slim():
    """Run Python code in a process that can import only what lrp-slim brings."""
    brought = brought_by(SLIM["dependencies"]) | {"lrp"}
    owners = packages_distributions().items()
    hidden = [module for module, names in owners if not brought & {*map(canonicalize_name, names)}]
    setup = (
        f"import sys; sys.modules.update(dict.fromkeys(set({hidden}) - sys.stdlib_module_names))\n"
        "import lrp.install; lrp.install._is_slim = lambda: True\n"
    )

    def run(code, *arguments, cwd=None):
        command = [sys.executable, "-c", setup + code, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=cwd)

    return run


def test_the_two_distributions_agree():
    assert requirements(SLIM) < requirements(FULL)
    for key in ("version", "requires-python", "license", "scripts"):
        assert SLIM[key] == FULL[key], key


def test_neither_distribution_asks_an_index_for_the_other():
    names = {canonicalize_name(Requirement(line).name) for line in requirements(FULL)}
    assert not names & {"lrp", "lrp-slim"}


def test_each_extra_that_an_error_names_exists():
    assert install.EXTRAS.keys() == FULL["optional-dependencies"].keys()
    assert install.SLIM_EXTRAS.keys() == SLIM["optional-dependencies"].keys()


def test_slim_routes_as_the_full_distribution_does(slim, run, policy_dir):
    arguments = "route", policy_dir, "--prompt", "Hi", "--explain"
    done = slim(COMMAND, *arguments)
    assert (done.stdout, done.stderr) == (run(*arguments).stdout, "")


def test_slim_has_all_of_a_policy(slim, policy_dir):
    code = """
import asyncio
async def ask(target, body): return "43"
policy = lrp.Policy.load(sys.argv[1])
policy.explain("Hi"), policy.route_batch(["Hi"]), policy.reload(), policy.metrics()
print(policy.run("What is 17 plus 26?", lambda target, body: "43").model)
print(asyncio.run(policy.arun("What is 17 plus 26?", ask)).model)
"""
    done = slim(code, policy_dir)
    assert done.stdout.split() == ["cheap", "cheap"], done.stderr


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("demo", f"{TO_FULL}."),
        ("fit outcomes.csv --out new", f"{TO_FULL}."),
        ("route {policy} --requests outcomes.csv", f"{TO_FULL}."),
        ("serve {policy}", 'run: pip install "./slim[sidecar]"'),
        ("gateway init {policy}", f'{TO_FULL}".[gateway]"'),
    ],
)
def test_a_command_that_needs_more_says_what_to_install(
    slim, policy_dir, tmp_path, arguments, cure
):
    table = write_table(tmp_path / "outcomes.csv", short_and_long())
    done = slim(COMMAND, *(a.format(policy=policy_dir) for a in arguments.split()), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert done.stderr.endswith(f"{cure}\n")
    assert list(tmp_path.iterdir()) == [table]


def test_the_library_says_what_to_install(slim, tmp_path, prices_file):
    embedding = lrp.EmbeddingSpec("onnxruntime", write_tiny_encoder(tmp_path), max_seq_len=16)
    table = write_table(tmp_path / "outcomes.csv", short_and_long())
    lrp.fit(table, tmp_path / "onnx", prices=prices_file, embedding=embedding)
    code = "try: {}\nexcept lrp.LrpError as error: print(error)\n"
    done = slim(code.format("lrp.Policy.load('onnx')") + code.format("lrp.fit"), cwd=tmp_path)
    loading, fitting = done.stdout.splitlines()
    assert loading.endswith('run: pip install "./slim[onnxruntime]"')
    assert fitting.endswith(f"{TO_FULL}.")


def test_the_full_distribution_names_its_extra(run, monkeypatch, policy_dir, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "litellm", None)
    assert run("gateway", "init", policy_dir).stderr.endswith('run: pip install ".[gateway]"\n')


def test_a_missing_package_is_both_our_error_and_an_import_error():
    with pytest.raises(MissingPackage) as caught, install.explain_missing():
        __import__("no_such_package.part")
    assert isinstance(caught.value, LrpError) and isinstance(caught.value, ImportError)


@pytest.mark.parametrize("module", ["lrp.no_such_part", "numpy.no_such_part", "winreg"])
def test_a_failure_that_installing_would_not_cure_is_left_as_it_is(module):
    with pytest.raises(ModuleNotFoundError), install.explain_missing():
        __import__(module)


def test_the_test_group_spells_out_the_extras_that_it_needs():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras, group = config["project"]["optional-dependencies"], config["dependency-groups"]["test"]
    assert {*extras["gateway"], *extras["ray"], *extras["redis"]} <= set(group)
    assert not any(requirement.startswith("lrp") for requirement in group)
