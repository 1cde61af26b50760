import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.traffic.conversations import DIALECTS, Assistant, Conversation, ToolUse, chat, user
from benchmarks.traffic.wrappers import TUNED, WRAPPERS
from benchmarks.traffic.writer import Writer
from lrp.dialects.request import read_request
from lrp.features.builder import Featurizer
from lrp.features.finder import TaskFinder
from lrp.features.scalars import SCALAR_NAMES
from lrp.features.spec import EmbeddingSpec
from lrp.features.wording import learn_finder
from tests.support.workloads import long_prompt, topical_prompt

TASKS = [topical_prompt(number % 2, random.Random(number)) for number in range(240)]
SEEN, NEW = TASKS[:220], TASKS[220:]
BLANK = Featurizer.open(EmbeddingSpec("synthetic"))


def wrapped(tasks, *names):
    made = (WRAPPERS[names[n % len(names)]](task, Writer(task)) for n, task in enumerate(tasks))
    return [read_request(chat(conversation)) for conversation in made]


def learned(requests):
    return learn_finder(requests, map(str, range(len(requests))))


@pytest.fixture(scope="module")
def mixed():
    return learned(wrapped(SEEN, *TUNED))


@pytest.fixture(scope="module")
def bare():
    return learned(wrapped(SEEN, "bare"))


def assert_finds_the_tasks(finder, wrapper):
    for task, request in zip(NEW, wrapped(NEW, wrapper), strict=True):
        found = finder.read(request).task
        assert task in found
        assert len(found) < len(task) + 20


@pytest.mark.parametrize("wrapper", TUNED)
def test_the_task_is_found_in_mixed_traffic(mixed, wrapper):
    assert_finds_the_tasks(mixed, wrapper)


@pytest.mark.parametrize("wrapper", TUNED)
def test_the_task_is_found_where_training_never_saw_one_bare(wrapper):
    assert_finds_the_tasks(learned(wrapped(SEEN[:80], wrapper)), wrapper)


@pytest.mark.parametrize("wrapper", [name for name in TUNED if name != "retrieval"])
def test_the_task_is_found_in_a_wrapper_that_came_after_training(bare, wrapper):
    assert_finds_the_tasks(bare, wrapper)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_question_is_found_in_a_megabyte(bare, share):
    paragraphs = Writer(0).document(20_000) * 50
    paragraphs.insert(int(share * len(paragraphs)), NEW[0])
    assert bare.read(read_request("\n\n".join(paragraphs))).task == NEW[0]


def test_a_request_with_no_question_mark_is_found_among_many_that_have_one(bare):
    paragraphs = [f"{each} Is that so?" for each in Writer(0).document(200_000)]
    paragraphs.insert(len(paragraphs) // 2, asked := NEW[0].replace("?", "."))
    assert bare.read(read_request("\n\n".join(paragraphs))).task == asked


def chinese(dice, alphabet, sentences, end="\u3002"):
    first = 0x4E00 + 300 * alphabet
    words = (map(chr, dice.choices(range(first, first + 200), k=25)) for _ in range(sentences))
    return "\u3002".join(map("".join, words)) + end


@pytest.mark.parametrize(("paragraphs", "gap"), [(60, "\n\n"), (60, ""), (5000, "\n\n")])
def test_a_question_is_found_in_a_script_without_spaces(paragraphs, gap):
    dice = random.Random(0)
    finder = learned([read_request(chinese(dice, 0, 2, "\uff1f")) for _ in range(200)])
    text = [chinese(dice, 1, 4) for _ in range(paragraphs)]
    text.insert(paragraphs // 2, asked := chinese(dice, 0, 2, "\uff1f"))
    assert finder.read(read_request(gap.join(text))).task == asked


def test_a_listing_is_cut_though_some_tasks_are_as_long(mixed):
    assert_finds_the_tasks(replace(mixed, usual_chars=3000, plain_chars=3000), "untagged_notes")


def test_tagged_material_is_the_task_if_nothing_else_varies():
    text = "Say how urgent this is.\n<customer_email>{}</customer_email>"
    finder = learned([read_request(text.format(task)) for task in SEEN])
    assert NEW[0] in finder.read(read_request(text.format(NEW[0]))).task


@pytest.mark.parametrize("tag", ["issue_description", "problem_statement", "math_problem"])
def test_a_tag_that_names_the_task_is_kept_though_the_text_round_it_varies(tag):
    def request(number, task):
        return read_request(f"The code is in /srv/app{number}.\n<{tag}>{task}</{tag}>")

    finder = learned([request(number, task) for number, task in enumerate(SEEN)])
    assert NEW[0] in finder.read(request(9999, NEW[0])).task


@pytest.mark.parametrize(
    "form",
    [
        "Ticket 81. Reply to this.\n<customer_email>{}</customer_email>",
        "<instructions>{}</instructions>\nThank you, Ana",
        "<instructions>{}</instructions>\n<document>The depot moved in May.</document>",
    ],
)
def test_a_task_in_a_tag_that_training_never_saw_is_kept(bare, form):
    assert all(task in bare.read(read_request(form.format(task))).task for task in NEW)


def test_a_block_of_an_unknown_name_that_is_unlike_a_task_is_not(bare):
    text = f"<open_tabs>{Writer(0).listing(20)}</open_tabs>\n{(asked := NEW[0].replace('?', '.'))}"
    assert bare.read(read_request(text)).task == asked


@pytest.mark.parametrize("write", DIALECTS.values())
def test_a_remark_in_a_tool_loop_adds_to_its_task_and_a_new_task_replaces_it(bare, write):
    step, remarks = ToolUse("ls", {}, "a.py"), ["Keep your list current.", "Denk an die Tests."]
    loop = Conversation((user(NEW[0]), step, user(remarks[0]), step))
    assert bare.read(read_request(write(loop))).task == f"{NEW[0]}\n{remarks[0]}"
    view = bare.read(read_request(write(loop.then(user(remarks[1])))))
    assert view.task == "\n".join([NEW[0], *remarks])
    assert bare.read(read_request(write(loop.then(user(NEW[1]))))).task == NEW[1]


def test_a_fixed_instruction_is_not_taken_for_the_task_of_a_long_text():
    texts = [f"Review the report below for errors.\n\n{Writer(n).prose(5000)}" for n in range(60)]
    requests = list(map(read_request, [*texts, *SEEN]))
    assert len(learned(requests).read(requests[0]).task) > 3900


def test_the_task_may_stand_before_a_last_message_that_never_varies():
    def request(task):
        steps = user(task), Assistant("Understood."), user(Writer.rules("go", 400))
        return read_request(chat(Conversation(steps)))

    assert learned(list(map(request, SEEN))).read(request(NEW[0])).task == NEW[0]


def test_templates_are_still_told_apart():
    def request(number, task):
        return read_request(f"{Writer.rules(str(number % 2), 1500)}\n{task}")

    featurizer = BLANK.finding_by(learned([request(*pair) for pair in enumerate(SEEN)]))
    first, second = (featurizer.one(request(number, NEW[0])) for number in (0, 1))
    assert np.array_equal(first.grams, second.grams)
    assert not np.array_equal(first.embedding, second.embedding)


def test_bare_prompts_keep_the_features_of_version_one():
    dice = random.Random(0)
    texts = [f"{task}\n\nReason first, and end with the answer." for task in TASKS]
    texts += [long_prompt(dice) for _ in range(40)] + ["Why is <b>this</b> bold?"]
    requests = list(map(read_request, texts))
    new, old = (BLANK.finding_by(finder).batch(requests) for finder in (learned(requests), None))
    np.testing.assert_equal(vars(new), vars(old))


@pytest.mark.parametrize("write", DIALECTS.values())
def test_version_one_still_takes_each_message_at_its_word(write):
    block, first = "<environment_context>bash</environment_context>", BLANK.finding_by(None)
    asked = Conversation((user("Fix it."), Assistant("Which?"), user(block)))
    view = first.view(read_request(write(asked)))
    assert (view.task, view.context, view.user_turns) == (block, "\fFix it.\n\nWhich?", 2)
    looping = Conversation((user("Fix it."), user(block)))
    later = looping.then(ToolUse("ls", {}, "a.py"), user("<reminder>Hurry.</reminder>"))
    rows = (first.one(read_request(write(each))) for each in (looping, later))
    np.testing.assert_equal(*map(tuple, rows))


def test_what_was_cut_still_counts_as_size(mixed):
    row = BLANK.finding_by(mixed).one(wrapped(NEW, "after_document")[0])
    sizes = dict(zip(SCALAR_NAMES, row.scalars, strict=True))
    assert sizes["task_chars"] == len(NEW[0])
    assert sizes["history_chars"] > 12_000


def test_a_finder_is_stored_whole_and_without_text(mixed):
    data = mixed.to_bytes()
    assert TaskFinder.from_bytes(data).to_bytes() == data
    assert not any(word in data for word in (b"theorem", b"refund", b"harbour"))


def test_nothing_is_kept_of_what_few_sessions_share():
    finder = learn_finder(wrapped(SEEN, "fixed_template"), [str(n % 4) for n in range(len(SEEN))])
    assert not (finder.common or finder.task_words.any() or finder.other_words.any())


PIECES = [
    "<task>",
    "</task>",
    "<a_b>",
    "</a_b>",
    "<_>",
    "```",
    "\n\n",
    ". ",
    "?",
    "\ud800",
    "é" * 700,
]


@given(st.lists(st.sampled_from([*PIECES, NEW[0], "\0", " " * 1300]) | st.text(), max_size=12))
def test_any_text_gives_a_task_that_can_be_tokenised(mixed, pieces):
    request = read_request("".join(pieces))
    view = mixed.read(request)
    assert view.view.encode().decode() == view.view
    assert view.empty == request.empty


@pytest.mark.parametrize(
    "form",
    [
        "Ticket {number}. Reply to this.\n<customer_email>{task}</customer_email>",
        "<instructions>{task}</instructions>\nFrom: {name}, order A{number}x",
    ],
)
def test_training_shows_that_a_tag_of_any_name_holds_the_task(form):
    def filled(number, task):
        name = "".join(random.Random(number).choices("abcdefgh", k=9))
        return read_request(form.format(number=number, task=task, name=name))

    finder = learned([filled(*each) for each in enumerate(SEEN)])
    finder = TaskFinder.from_bytes(finder.to_bytes())
    assert all(task in finder.read(filled(900, task)).task for task in NEW)


def test_no_tag_round_a_real_task_is_taken_to_hold_it(mixed):
    assert not mixed.task_tags
