import select
import socket

import pytest

from lrp.errors import InputError
from lrp.grading.verifiers import Job, check_spec

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("kind", "spec", "says"),
    [
        (SECRET, {}, "verifier.kind: must be one of"),
        ("exact", {}, "verifier.spec.expected: field required"),
        ("exact", {"expectd": SECRET}, "spec.expectd: unknown key; this verifier takes expected"),
        ("exact", {"expected": {"a": SECRET}}, "spec.expected: must be a text or a number"),
        ("exact", {"expected": "a", "extract": SECRET}, "spec.extract: input should be 'whole'"),
        ("answer", {"expected": " "}, "spec.expected: is empty"),
        ("regex", {"pattern": f"(?P<{SECRET}!>a)"}, "spec.pattern: not a regular expression"),
        ("regex", {"pattern": "(" * 5000}, "nested too deeply"),
        ("json_schema", {"schema": {"type": SECRET}}, "not a valid JSON Schema, at /type"),
        ("json_schema", {"schema": {"items": {"$ref": f"#/{SECRET}"}}}, "$ref points outside"),
        ("pytest", {"tests": f"def test({SECRET}"}, "spec.tests: line 1 is not valid Python"),
        ("pytest", {"tests": f"assert {SECRET}"}, "pytest would run nothing"),
        ("sql_result", {"expected_rows": [[SECRET]], "columns": ["a", "b"]}, "row 1 of expected"),
        ("tool_calls", {"expected": [{"arguments": SECRET}]}, "must be a list of calls"),
        ("plugin", {"plugin_id": f"os.{SECRET}"}, "plugin_id: must be one of contains_v1"),
        ("plugin", {"plugin_id": "contains_v1", "params": {"needle": ""}}, "spec.params.needle"),
    ],
)
def test_a_bad_spec_is_named_without_its_content(kind, spec, says):
    with pytest.raises(InputError) as refusal:
        check_spec(kind, spec)
    assert says in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_a_remote_reference_is_refused_and_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        with pytest.raises(InputError, match=r"\$ref points outside"):
            check_spec("json_schema", {"schema": {"properties": {"a": {"$ref": url}}}})
        assert not select.select([listener], [], [], 0)[0]


def test_a_job_shows_no_content():
    assert SECRET not in repr(Job("exact", {"expected": SECRET}, SECRET, [{"name": SECRET}]))
