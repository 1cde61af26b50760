"""The bill of a judge, from the calls that it would make. Nothing is sent."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from lrp.core.prices import Price
from lrp.dialects.answers import Answer
from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Untranslatable
from lrp.grading.fanout_plan import CostEstimate
from lrp.grading.judging.cache import CachedCall, NoReply, call_key
from lrp.grading.judging.cases import Case
from lrp.grading.judging.judges import JudgeSetup, Keep, judge_for
from lrp.outcomes.rows import UNSUPPORTED
from lrp.providers.channel import most_cost
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, Wire

_VERDICT = '{"winner": "TIE", "score": 10}'
_VERDICT_TOKENS = 60


@dataclass
class _Tally:
    likely: list[float] = field(default_factory=list)
    most: float = 0.0
    unsent: Counter[str] = field(default_factory=Counter)


async def estimate(
    cases: list[Case], endpoints: list[Endpoint], paid: Mapping[Hashable, CachedCall], room: int
) -> list[CostEstimate]:
    """Grade the cases with made-up replies, and add up the calls that are not `paid` for yet.

    Args:
        endpoints: The judge, then the anchor if it gives second answers.
    """
    known, tallies = dict(paid), defaultdict[int, _Tally](_Tally)
    judge, anchor = endpoints[0], endpoints[1] if len(endpoints) > 1 else None

    async def ask(endpoint: Endpoint, prompt: Prompt, keep: Keep, salt: str) -> CachedCall:
        if (key := call_key(endpoint, prompt, salt)) not in known:
            # A second answer is taken to be as long as the first, and to differ from it.
            first = case.response
            said = _VERDICT if endpoint is judge else f"{first.content} {first.tool_calls or '.'}"
            written = first.usage.output_tokens if first.usage else len(said) // 4
            tokens = _VERDICT_TOKENS if endpoint is judge else written
            _count(tallies[id(endpoint)], endpoint, prompt, tokens)
            known[key] = CachedCall(key, keep(Answer(content=said)))
        return known[key]

    for case in cases:
        await judge_for(case, JudgeSetup(judge, anchor, ask, room))(*case.in_chat_form())
    return [_bill(endpoint, tallies[id(endpoint)]) for endpoint in endpoints]


def _count(tally: _Tally, endpoint: Endpoint, prompt: Prompt, written: int) -> None:
    try:
        body = prompt.for_endpoint(endpoint, Wire(endpoint.dialect_for(prompt.dialect), True))
    except Untranslatable:
        tally.unsent[UNSUPPORTED] += 1
        raise NoReply from None
    price = endpoint.pricing.price if endpoint.pricing else Price()
    tally.likely.append(price.cost(read_request(body).input_tokens, written) or 0)
    tally.most += most_cost(body, prompt.cap, endpoint.pricing)


def _bill(endpoint: Endpoint, tally: _Tally) -> CostEstimate:
    calls, unsent = len(tally.likely), dict(tally.unsent)
    if calls and endpoint.pricing is None:
        return CostEstimate(str(endpoint), endpoint.host, calls, unsent, None, None)
    most = tally.most if endpoint.honors_max_tokens else None
    return CostEstimate(str(endpoint), endpoint.host, calls, unsent, sum(tally.likely), most)
