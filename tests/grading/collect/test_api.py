import asyncio
import json

import pytest

import lrp
from lrp.grading.collect.routable import load_requests
from lrp.outcomes.rows import RequestRow, read_rows


def captured(name, group, **body):
    raw = {"model": group, "input": f"Question {name}", **body}
    fields = {"request_id": name, "source": "content_capture", "group": group, "raw": raw}
    return {"schema_version": "lrp.request.v1", "dialect": "openai-responses", **fields}


CAPTURE = [
    captured("a", "support"),
    captured("b", "search"),
    captured("c", "support", conversation="conv_1"),
]


@pytest.fixture
def capture(tmp_path):
    (path := tmp_path / "capture.jsonl").write_text("\n".join(map(json.dumps, CAPTURE)))
    return path


def test_one_groups_traffic_is_collected_from_a_running_loop(capture, out):
    done = asyncio.run(lrp.acollect(str(capture), str(out), approved_content=True, group="support"))
    assert [row.request_id for row in read_rows(out, RequestRow)] == ["a"]
    assert (done.requests, done.skipped) == (1, 1)


def test_a_group_with_no_traffic_is_told_which_groups_have_some(capture, out):
    with pytest.raises(lrp.LrpError, match=r"other than 'sales': support \(2\), search \(1\)"):
        lrp.collect([capture], out, approved_content=True, group="sales")
    assert not out.exists()


def test_a_capture_of_several_groups_says_so(collect):
    assert "--group picks one" in collect(CAPTURE).stderr


def test_what_cannot_be_replayed_can_still_be_routed(capture, tmp_path):
    assert [record.request_id for record in load_requests(capture)] == ["a", "b", "c"]
    lines = [{"custom_id": row["request_id"], "body": row["raw"]} for row in CAPTURE]
    (batch := tmp_path / "batch.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert [r.request for r in load_requests(batch)] == [r.request for r in load_requests(capture)]
