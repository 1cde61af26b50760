"""A folder with requests and targets, and the two paid stages pointed at a mock."""

import json
from pathlib import Path

from lrp.core.targets import Target
from lrp.grading.fanout import Fanout
from lrp.grading.judge import Judging
from lrp.grading.targets_file import Access
from lrp.outcomes.rows import JudgmentRow, ResponseRow, read_rows
from lrp.providers.preflight import PREFLIGHT_PROMPT
from lrp.providers.run import Limits, Observer

PRICE = {"input_usd_per_million": 1, "output_usd_per_million": 2}


def request(name, prompt=None, **fields):
    row = {"schema_version": "lrp.request.v1", "request_id": name, "source": "synthetic"}
    if not {"raw", "input"} & fields.keys():
        row["messages"] = [{"role": "user", "content": prompt or f"Question {name}"}]
    return {**row, "max_tokens": 100, **fields}


def target(model, **fields):
    return {"provider": "mock", "model": model, **PRICE, **fields}


class Desk(Observer):
    def __init__(self, folder: Path, upstream):
        self.folder, self.upstream, self.notices = folder, upstream, []
        self.requests, self.targets = folder / "requests.jsonl", folder / "targets.yaml"
        self.responses, self.judgments = folder / "responses.jsonl", folder / "judgments.jsonl"
        self.ask(request("r1"))
        self.aim(target("cheap"))

    def notice(self, message):
        self.notices.append(message)

    @property
    def said(self):
        return "\n".join(self.notices)

    @property
    def calls(self):
        """The calls that carried a request, as opposed to the preflight."""
        return [call for call in self.upstream.calls if call.prompt != PREFLIGHT_PROMPT]

    def ask(self, *rows):
        self.requests.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def aim(self, *targets, **beside):
        self.targets.write_text(json.dumps({"targets": targets, **beside}))

    def stage(self, **options):
        return Fanout(
            requests=self.requests, targets=self.targets, out=self.responses, **self._with(options)
        )

    def fanout(self, **options):
        self.summary = self.stage(**options).run()
        return read_rows(self.responses, ResponseRow)

    def judge(self, **options):
        options = {
            "anchor": Target("", "strong"),
            "judge": "judge",
            "out": self.judgments,
        } | options
        stage = Judging(requests=self.requests, responses=self.responses, **self._with(options))
        self.summary = stage.run()
        return {row.target.model: row for row in read_rows(stage.out, JudgmentRow)}

    def _with(self, options):
        limits = {name: options.pop(name) for name in vars(Limits()) if name in options}
        access = Access(base_url=self.upstream.url)
        return {"access": access, "limits": Limits(**limits), "observer": self, **options}
