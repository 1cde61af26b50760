import json

import pytest


def row(name, text="Hi", **fields):
    head = {"schema_version": "lrp.request.v1", "request_id": name, "source": "synthetic"}
    return head | {"messages": [{"role": "user", "content": text}], **fields}


def prompts(*texts):
    return [{"prompt": text} for text in texts]


def test_only_synthetic_rows_need_no_approval(collect, out):
    refused = collect([row("a"), row("b", source="content_capture")], approved=False)
    assert refused.exit_code == 1 and "--approved-content" in refused.stderr
    assert not out.exists()
    assert len(collect([row("a")], approved=False).rows) == 1
    assert out.stat().st_mode & 0o777 == 0o600


def test_rows_saved_as_one_list_are_still_rows(collect):
    (read,) = collect(json.dumps([row("a", session_key="mine")], indent=2), approved=False).rows
    assert read.session_key == "mine"


def test_a_missing_session_comes_from_the_opening_and_the_caller(collect):
    later = [{"role": "user", "content": text} for text in ("Hi", "Go on")]
    others = [row("c", caller={"project": "p"}), row("d", "Bye"), row("e", session_key="mine")]
    a, b, c, d, e = (
        r.session_key for r in collect([row("a"), row("b", messages=later), *others]).rows
    )
    assert a == b and len({a, c, d}) == 3 and e == "mine"


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (row("b", colour="red"), "line 2: Unknown field `colour`"),
        (row("b", ""), "line 2, field messages"),
        (
            row("b", verifier={"kind": "exact", "version": "exact.v2", "spec": {"expected": "a"}}),
            "line 2, field verifier.version",
        ),
        (row("b", verifier={"kind": "regex", "spec": {}}), "line 2, field verifier.spec.pattern"),
        (row("a", "Another"), "line 2, field request_id"),
    ],
)
def test_a_bad_row_is_named_before_anything_is_written(collect, out, bad, says):
    done = collect([row("a"), bad])
    assert done.exit_code == 1 and says in done.stderr and not out.exists()


def test_a_second_run_adds_only_what_is_new_even_after_a_torn_line(collect, out):
    collect(prompts("a", "b"))
    whole = out.read_bytes()
    out.write_bytes(whole[:-20])
    assert collect(prompts("c", "b", "a")).summary["added"] == 2
    assert out.read_bytes().startswith(whole.partition(b"\n")[0])
    assert collect(prompts("a", "b", "c")).summary["added"] == 0
    assert collect(prompts("d"), name="more.jsonl").summary["requests"] == 4


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([row("a")], [row("new"), row("a", "Changed")]),
        (prompts("a", "b"), prompts("a", "b, edited")),
        ([{"prompt": "a", "expected": 1}], [{"prompt": "a", "expected": 2}]),
    ],
)
def test_a_changed_input_is_refused(collect, out, before, after):
    collect(before)
    stored = out.read_bytes()
    done = collect(after)
    assert done.exit_code == 1 and "has changed" in done.stderr
    assert out.read_bytes() == stored


def test_repeats_are_counted_and_can_be_dropped(collect, out):
    same = [row("a"), row("b"), row("c", "Bye")]
    assert "1 requests repeat" in collect(same).stderr
    out.unlink()
    assert len(collect(same, "--distinct").rows) == 2


def test_a_sample_keeps_sessions_whole_and_can_grow(collect):
    table = [{"prompt": f"{n} {turn}", "session_id": n} for n in range(20) for turn in "ab"]
    assert collect(table, "--sample", 10).summary["sessions"] == 5
    grown = collect(table, "--sample", 16).summary
    assert (grown["requests"], grown["added"], grown["sessions"]) == (16, 6, 8)


def test_a_folder_gives_its_requests_and_not_its_responses(run, tmp_path):
    (tmp_path / "day1").mkdir()
    (tmp_path / "day1" / "requests.ndjson").write_text(json.dumps(row("a")))
    (tmp_path / "responses.ndjson").write_text('{"schema_version":"lrp.response.v1"}\n')
    (tmp_path / "notes.txt").write_text("Not data.")
    for added in (1, 0):
        out = tmp_path / "all.ndjson"
        done = run("collect", "--content-capture", tmp_path, "--out", out, "--json")
        assert (done.lines[-1]["requests"], done.lines[-1]["added"]) == (1, added)


def test_metadata_sources_say_that_they_give_no_prompts(run, tmp_path, out):
    (log := tmp_path / "router.log").write_text('{"request_id": "a", "model": "m"}\n')
    done = run("collect", "--router-log", log, "--usage-db", "db://me:secret@db", "--out", out)
    assert done.stderr.count("gives no prompts") == 2 and "secret" not in done.stderr
    assert (done.stdout, out.read_text()) == ('{"command":"collect","status":"ok"}\n', "")


def test_an_input_is_never_the_output(run, tmp_path):
    (path := tmp_path / "rows.ndjson").write_text(json.dumps(row("a")))
    assert "both an input and the output" in run("collect", path, "--out", path).stderr
    assert run("collect", "--out", path).exit_code == 2
