import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp import Label, Offer, Price
from tests.support.deciding import LARGE, MEDIUM, NEW, SMALL, STRANGER, decider, predicted, route
from tests.support.transcripts import LOOP, OPENING, chat

SHARE = st.floats(0, 1)
RATE = st.floats(0, 50)
PREDICTIONS = st.builds(
    predicted,
    SHARE,
    SHARE,
    SHARE,
    st.none() | st.lists(SHARE, min_size=3, max_size=3),
    st.floats(0, 2),
)
SELECTION = {"quality_floor": SHARE, "quality_value_usd": st.floats(0, 0.1)}
RULES = st.fixed_dictionaries(
    SELECTION,
    optional={
        "always_anchor": st.booleans(),
        "mode": st.just("shadow"),
        "pin_ttl_s": st.just(60),
        "explore_rate": SHARE,
        "exploration_projects": st.just(["lab"]),
        "exploration_strategy": st.just("thompson"),
        "cold_start_exploration": st.booleans(),
        "latency_p95_ms_max": st.just(500),
        "latency_evidence": st.just({"p/small": 900, "p/large": 100}),
        "unknown_latency": st.just("exclude"),
        "uncertainty_abstention": st.booleans(),
        "abstention_anchor": st.sampled_from([["p", "small"], ["p", "stranger"]]),
    },
)
OFFERS = st.lists(
    st.builds(
        Offer,
        st.sampled_from([SMALL, MEDIUM, LARGE, NEW, STRANGER]),
        st.none() | st.builds(Price, st.none() | st.floats(), st.floats()),
        context_window=st.sampled_from([None, 10]),
    ),
    max_size=5,
).flatmap(lambda offers: st.permutations([*offers, Offer(MEDIUM)]))
BODIES = st.sampled_from(["word " * 50, chat(OPENING), chat(LOOP)])


@settings(max_examples=300)
@given(RULES, st.lists(st.tuples(st.none() | PREDICTIONS, OFFERS, BODIES), min_size=1, max_size=3))
def test_the_answer_lists_every_eligible_offer_exactly_once(rules, calls):
    deciding = decider(**rules)
    for prediction, offers, body in calls:
        decision = route(
            deciding, prediction, body, offers=offers, project="lab", conversation_key="k"
        )
        eligible = [index for index, offer in enumerate(offers) if offer.context_window is None]
        assert sorted([decision.index, *decision.fallback_indexes]) == eligible
        assert 0 < decision.probability <= 1 + 1e-12
        assert isinstance(decision.label, Label)


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(SELECTION),
    PREDICTIONS,
    st.lists(st.builds(Price, RATE, RATE), min_size=3, max_size=3),
    SHARE,
    st.sampled_from([1, 100_000]),
)
def test_a_lower_price_never_loses_a_target_the_request(rules, prediction, prices, cut, words):
    offers = list(map(Offer, (SMALL, MEDIUM, LARGE), prices))
    index = route(decider(**rules), prediction, "w " * words, offers=offers).index
    lower = Price(prices[index].input * cut, prices[index].output * cut)
    offers[index] = msgspec.structs.replace(offers[index], price=lower)
    assert route(decider(**rules), prediction, "w " * words, offers=offers).index == index


@given(st.fixed_dictionaries(SELECTION), PREDICTIONS, st.permutations([SMALL, MEDIUM, LARGE]))
def test_the_order_of_the_offers_changes_no_learned_choice(rules, prediction, targets):
    shuffled = route(decider(**rules), prediction, offers=[Offer(target) for target in targets])
    assert shuffled.target == route(decider(**rules), prediction).target
