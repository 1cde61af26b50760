"""Take a scenario through every stage, as a team would take its own prompts."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from lrp.bundle.store import read_manifest
from lrp.core.files import write_atomic, write_yaml
from lrp.core.price_formats import to_fields
from lrp.core.prices import Price
from lrp.demo.scenario import PROVIDER, Scenario
from lrp.demo.upstream import MockUpstream
from lrp.errors import InputError
from lrp.grading.collect import collect
from lrp.grading.fanout_api import fanout
from lrp.grading.judge_api import judge
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE
from lrp.training.fit import fit
from lrp.training.folder import REPORT_JSON, FitResult
from lrp.training.outputs import check_fit

WORK_FOLDER = "demo-files"
LEDGER_FILE = "ledger.db"
_README, _MARK = "README.txt", "`lrp demo` replaces this folder each time that it runs.\n"
_OUR_FILES = re.compile(
    r"README\.txt|prompts\.jsonl|targets\.yaml|litellm\.yaml|gateway\.log"
    r"|rows/((requests|responses|judgments)\.jsonl|\..*)"
)


def run_demo(scenario: Scenario, out: Path, say: Callable[[str], None]) -> FitResult:
    """Write a policy folder that also holds each stage's files, replacing an earlier demo."""
    work = _clear(out)
    prompts, targets = _write_inputs(scenario, work)
    requests, responses, judgments = (
        work / "rows" / f"{name}.jsonl" for name in ("requests", "responses", "judgments")
    )
    collected = collect([prompts], requests)
    say(f"collect  {collected.requests:,} requests")
    with MockUpstream(scenario.answer, record=False) as upstream:
        answered = fanout(
            requests, targets, responses, via="direct", base_url=upstream.url, concurrency=2
        )
    say(f"fanout   {answered.rows:,} answers from the mock models {', '.join(scenario.prices)}")
    graded = judge(requests, responses, judgments)
    say(f"judge    {graded.rows - graded.no_evidence:,} answers checked by verifiers")
    result = fit(
        requests.parent,
        out,
        anchor=scenario.anchor,
        floor=scenario.floor,
        test_split=scenario.test_split,
        seed=scenario.seed,
        synthetic=True,
    )
    say(f"fit      bundle {result.evaluation.bundle_version}, with the hashed embedding")
    return result


def _clear(out: Path) -> Path:
    """Return an empty folder for the stages' files, unless `out` holds work of the user's."""
    check_fit(out)
    work = out / WORK_FOLDER
    files = [path.relative_to(work).as_posix() for path in work.rglob("*") if not path.is_dir()]
    ours = _README in files and (work / _README).read_bytes() == _MARK.encode()
    ours = ours and all(map(_OUR_FILES.fullmatch, files))
    taken = any(
        (out / name).exists() for name in (BUNDLE_FOLDER, CONFIG_FILE, REPORT_JSON, LEDGER_FILE)
    )
    if (not ours and (taken or work.exists())) or _was_refitted(out):
        raise InputError(f"{out} holds files that the demo did not make. Choose another --out.")
    if ours:
        shutil.rmtree(work)
    write_atomic(work / _README, _MARK)
    return work


def _was_refitted(out: Path) -> bool:
    """Say whether a policy for other models has since been fitted into the demo's folder."""
    if not (out / BUNDLE_FOLDER).exists():
        return False
    targets = read_manifest(out / BUNDLE_FOLDER).targets
    return any(target.provider != PROVIDER for target in targets)


def _write_inputs(scenario: Scenario, work: Path) -> tuple[Path, Path]:
    rows = (
        {
            "request_id": f"request-{number}",
            "session_id": f"session-{number}",
            "source": "synthetic",
            "workload": task.workload,
            "prompt": task.prompt,
            "tools": task.tools,
            "max_tokens": scenario.max_tokens,
            "verifier": task.verifier,
        }
        for number, task in enumerate(scenario.tasks)
    )
    prompts, targets = work / "prompts.jsonl", work / "targets.yaml"
    write_atomic(prompts, "".join(f"{json.dumps(row)}\n" for row in rows))
    entries = [
        {"provider": PROVIDER, "model": model, **to_fields(Price(*rates))}
        for model, rates in scenario.prices.items()
    ]
    write_yaml(targets, entries)
    return prompts, targets
