"""One table of cases through the library, the sidecar and the gateway, which must agree."""

import asyncio
import os
import random
import shutil
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

import lrp
from lrp.core.files import read_yaml, write_atomic
from lrp.demo.upstream import MockUpstream, Reply
from tests.gateway.samples import IMAGE, PDF, TOOLS, tool_step, turns, user
from tests.runtime.site import sitecustomize as cues
from tests.support.gateway import Gateway, deployment, write_config
from tests.support.sidecar import Sidecar, offer, route_body, wait_for
from tests.support.workloads import easy_and_hard, topical_prompt, write_table

pytestmark = pytest.mark.slow

EASY, HARD = (topical_prompt(hard, random.Random(1)) for hard in (False, True))
PRICES = {"strong": 1.0, "middle": 0.4, "cheap": 0.1}
# Each group's prices, and what its cheap model cannot do.
GROUPS = {
    "plain": (PRICES, {}),
    "no-tools": (PRICES, {"tools": False}),
    "no-images": (dict(reversed(PRICES.items())), {"images": False}),
    "small-window": (PRICES, {"window": 500}),
    "short-answers": (PRICES, {"cap": 100}),
    "roomy": (PRICES, {"cap": 4096}),
    "medium-window": (PRICES, {"window": 16_000}),
    "dearer": ({model: 20 * price for model, price in PRICES.items()}, {}),
    "cheaper": ({model: price / 20 for model, price in PRICES.items()}, {}),
    "swapped": (PRICES | {"cheap": 0.4, "middle": 0.01}, {}),
    "own-policy": (PRICES, {}),
}


def targets_of(group):
    """Yield each model with its price, and its images, window, cap and tools."""
    prices, limits = GROUPS[group]
    for model, price in prices.items():
        own = limits if model == "cheap" else {}
        yield (
            model,
            price,
            own.get("images", True),
            own.get("window"),
            own.get("cap"),
            own.get("tools", True),
        )


def named(model, cap, body):
    """Name a model that was asked, with its output cap if that is not the caller's."""
    return model if cap in (None, body.get("max_tokens")) else f"{model}:{cap // 1000}k"


def library(policies, run):
    def serve(group, body, failing, key):
        asked = []

        def ask(target, sent):
            asked.append(named(target.model, sent.get("max_tokens"), body))
            if target.model in failing:
                raise ConnectionError
            return "Done."

        offers = [lrp.Offer(m, lrp.Price(p, p), *limits) for m, p, *limits in targets_of(group)]
        call = lrp.Call(group=group, offers=offers, conversation_key=key)
        return run(policies.get(group, policies["*"]), body, ask, call).decision.label, asked

    return serve


def behind_a_router(sidecar):
    def serve(group, body, failing, key):
        targets = [
            offer(
                model,
                price,
                inputModalities=["text", "image"][: 1 + images],
                contextWindow=window,
                maxOutputTokens=cap,
                toolSupport={"openaiChat": ["tools"] * tools},
            )
            for model, price, images, window, cap, tools in targets_of(group)
        ]
        fields = {"group": group, "targets": targets, "request": {"raw": body}}
        context = {"conversationKey": key, "lowersMaxTokens": True}
        reply, asked = sidecar.route(route_body(context=context, **fields)), []
        caps = reply.get("maxTokens") or [None] * len(targets)
        for index in (reply["targetIndex"], *reply["fallbackIndexes"]):
            asked.append(named(targets[index]["model"], caps[index], body))
            if targets[index]["model"] not in failing:
                break
        served = {"selectedTarget": targets[index], "conversationKey": key, "group": group}
        sidecar.post("/feedback", {"requestId": uuid.uuid4().hex, "status": 200, **served})
        return reply["classLabel"], asked

    return serve


def through(gateway, upstream):
    def serve(group, body, failing, key):
        upstream.reset()
        for model in failing:
            upstream.script(Reply(status=500), model=model)
        answer = gateway.post({"model": group, **body}, headers={"x-litellm-session-id": key})
        asked = [named(c.model, c.request.max_tokens or None, body) for c in upstream.calls]
        return answer.lrp("label"), asked

    return serve


def litellm_config(url):
    return {
        "model_list": [
            deployment(
                group,
                model,
                url,
                params=dict.fromkeys(
                    ("input_cost_per_token", "output_cost_per_token"), price / 1e6
                ),
                supports_vision=images,
                max_input_tokens=window,
                max_output_tokens=cap,
                supports_function_calling=tools,
            )
            for group in GROUPS
            for model, price, images, window, cap, tools in targets_of(group)
        ]
    }


def release(source, folder, **rules):
    shutil.copytree(source, folder)
    config = read_yaml(folder / "lrp.yaml") | {"deadline_ms": 3000, "inference_workers": 4}
    config["groups"]["*"] |= {"unfamiliar": "route", **rules}
    write_config(folder / "lrp.yaml", config)


@pytest.fixture(scope="module")
def store(tmp_path_factory, prices_file):
    folder = tmp_path_factory.mktemp("agreement")
    table = write_table(folder / "outcomes.csv", easy_and_hard(2000))
    lrp.fit(table, folder / "fitted", prices=prices_file, anchor="strong", synthetic=True)
    # The value of quality at which easy requests go to `cheap` and hard ones to `strong`.
    release(folder / "fitted", folder / "store" / "first", quality_value_usd=0.0003)
    release(folder / "fitted", folder / "anchored", always_anchor=True)
    (folder / "store" / "current").write_text("first\n")
    return folder / "store"


@pytest.fixture(scope="module")
def ways(store, tmp_path_factory):
    """Each way of serving, as a function that gives the label and the models that were asked."""
    anchored = store.parent / "anchored"
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        cues.break_on_cue(patch.setattr)
        patch.setenv("PYTHONPATH", str(Path(cues.__file__).parent), prepend=os.pathsep)
        flags = "--policy", store, "--policy", f"own-policy={anchored}"
        upstream = stack.enter_context(MockUpstream())
        config, folder = litellm_config(upstream.url), tmp_path_factory.mktemp("gateway")
        policies = {"*": lrp.Policy.load(store), "own-policy": lrp.Policy.load(anchored)}
        yield {
            "run": library(policies, lrp.Policy.run),
            "arun": library(policies, lambda *given: asyncio.run(lrp.Policy.arun(*given))),
            "sidecar": behind_a_router(stack.enter_context(Sidecar(*flags))),
            "gateway": through(
                stack.enter_context(Gateway(folder, config, *flags, "--mode", "enforce")), upstream
            ),
        }


def step(messages, asked, label=None, failing=(), **fields):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return {"messages": messages, **fields}, failing, asked.split(), label


WITH_TOOLS = {"tools": TOOLS["chat"]}
RETURNED_PDF = [*tool_step(EASY)[:2], {"role": "tool", "tool_call_id": "c1", "content": [PDF]}]
CASES = {
    "easy": ("plain", step(EASY, "cheap")),
    "hard": ("plain", step(HARD, "strong")),
    "tools": ("no-tools", step(EASY, "cheap"), step(EASY, "middle", **WITH_TOOLS)),
    "image": ("no-images", step(turns([IMAGE], EASY), "middle", "image-passthrough")),
    "window": ("small-window", step(EASY, "cheap"), step(EASY, "middle", max_tokens=600)),
    "output-cap": ("short-answers", step(EASY, "middle", max_tokens=101)),
    "blanket-cap": (
        "roomy",
        step(EASY, "cheap:4k", max_tokens=32_000),
        step(HARD, "strong middle cheap:4k", failing=["strong", "middle"], max_tokens=32_000),
    ),
    "blanket-cap-and-window": ("medium-window", step(EASY, "cheap:15k", max_tokens=32_000)),
    "blanket-cap-with-no-room": ("short-answers", step(EASY, "middle", max_tokens=32_000)),
    "unknown-field": ("plain", step(EASY, "strong", house_style={"tone": "dry"})),
    "hosted-tool": ("plain", step(EASY, "strong", tools=[{"type": "web_search"}])),
    "file": ("plain", step(turns([PDF], EASY), "strong")),
    "file-in-a-tool-result": (
        "plain",
        step(EASY, "cheap", **WITH_TOOLS),
        step(RETURNED_PDF, "strong", **WITH_TOOLS),
    ),
    "failing-embedder": ("plain", step(f"{EASY} {cues.FAIL}", "strong", "embedding-fallback")),
    "deadline": ("plain", step(f"{EASY} {cues.HANG}", "strong", "latency-fallback")),
    "fallbacks": ("plain", step(HARD, "strong middle cheap", failing=["strong", "middle"])),
    "no-ineligible-fallback": (
        "no-tools",
        step(HARD, "strong middle", failing=["strong"], **WITH_TOOLS),
    ),
    "tool-loop": (
        "plain",
        step(HARD, "strong middle", failing=["strong"], **WITH_TOOLS),
        step(tool_step(HARD), "middle", "tool-loop", **WITH_TOOLS),
        step([*tool_step(HARD), *turns("Thanks.", HARD)[1:]], "strong", **WITH_TOOLS),
    ),
    "all-prices-up": ("dearer", step(EASY, "cheap"), step(HARD, "strong")),
    "all-prices-down": ("cheaper", step(EASY, "cheap"), step(HARD, "strong")),
    "one-price-down": ("swapped", step(EASY, "middle")),
    "a-policy-per-group": ("own-policy", step(EASY, "strong", "always-anchor")),
}


@pytest.mark.parametrize("case", CASES)
def test_every_way_of_serving_does_the_same(ways, case):
    group, *steps = CASES[case]
    keys = {name: uuid.uuid4().hex for name in ways}
    for body, failing, asked, label in steps:
        done = {name: serve(group, body, failing, keys[name]) for name, serve in ways.items()}
        expected = f"lrp:{label}" if label else done["run"][0]
        assert done == dict.fromkeys(ways, (expected, asked))


def test_every_way_switches_to_a_release_whose_files_come_late(ways, store):
    def labels():
        body = {"messages": [user(EASY)]}
        return {serve("plain", body, (), uuid.uuid4().hex)[0] for serve in ways.values()}

    before = labels()
    write_atomic(store / "current", "second\n")
    try:
        shutil.copytree(store / "first" / "bundle", store / "second" / "bundle")
        for _ in range(30):  # long enough for each to try it, and find no lrp.yaml
            assert labels() == before
        shutil.copy(store.parent / "anchored" / "lrp.yaml", store / "second")
        wait_for(lambda: labels() == {"lrp:always-anchor"})
    finally:
        write_atomic(store / "current", "first\n")
    wait_for(lambda: labels() == before)
