"""Cost the conversations among some requests as providers with prompt caches would bill them.

A table has every model's answer to every turn, with no cache or with each model's own. In
service one model answers a turn, and the next reads from its cache only if it goes there too.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lrp.core.arrays import Codes, Floats
from lrp.core.prices import known_price
from lrp.evaluate.evidence import Evidence, Shapes, stored_requests
from lrp.evaluate.intervals import codes_of
from lrp.outcomes.grades import TOKEN_COUNTS, Grades
from lrp.policy.caches import MIN_CACHED_TOKENS, CachedPrompt, PromptCaches, WarmCaches


def cached_conversations(shapes: Shapes, grades: Grades) -> Codes:
    """Number the conversations that a cache would serve; any other request gets -1.

    Those have a call that goes on from one long enough to cache, and a price for cached input.
    """
    if all(known_price(price.cached_input) is None for price in grades.prices):
        return np.full(len(shapes), -1)
    marks = codes_of(grades.session_id), shapes["opening"], shapes["tool_count"] > 0
    thread = np.unique(np.column_stack(marks), axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((shapes["input_tokens"], thread))
    earlier, later = shapes[order[:-1]], shapes[order[1:]]
    goes_on = (later["user_turns"] > earlier["user_turns"]) | (later["in_tool_loop"] > 0)
    goes_on &= (np.diff(thread[order]) == 0) & (earlier["input_tokens"] >= MIN_CACHED_TOKENS)
    return np.where(np.isin(thread, thread[order[1:]][goes_on]), thread, -1)


class CachedCosts:
    """The costs of some evidence, with each conversation's turns in order and no pause.

    Attributes:
        cost: What each target bills for a request if it serves all of them; NaN is unknown.
    """

    def __init__(self, evidence: Evidence) -> None:
        grades, sizes = evidence.grades, evidence.shapes["input_tokens"]
        thread = cached_conversations(evidence.shapes, grades)
        order = np.lexsort((sizes, thread))
        self._rows = rows = order[thread[order] >= 0]
        self._calls = list(
            zip(map(str, thread[rows]), stored_requests(evidence.shapes[rows]), strict=True)
        )
        self._targets, self._lost = grades.targets, dict[bytes, Floats]()
        self.cost = grades.cost_usd.copy() if len(rows) else grades.cost_usd
        self._rewriting = np.zeros((len(rows), len(grades.targets)))
        staying = self._warm([[0]] * len(rows))
        read = np.array([warm.tokens_on(grades.targets[0]) for warm in staying]) / sizes[rows]
        written = (1 - read) * (sizes[rows] >= MIN_CACHED_TOKENS)
        for column, price in enumerate(grades.prices if len(rows) else ()):
            inputs, outputs, *cache = (getattr(grades, name)[rows, column] for name in TOKEN_COUNTS)
            # A billed cost is scaled, since it may hold more than the price explains.
            listed = price.costs(inputs, outputs, *cache)
            cached = price.costs(inputs, outputs, inputs * read, inputs * written)
            self.cost[rows, column] *= np.divide(
                cached, listed, out=np.ones(len(rows)), where=listed > 0
            )
            inputs = np.where(np.isnan(inputs), sizes[rows], inputs)
            extra = price.costs(inputs, 0, 0, inputs) - price.costs(inputs, 0, inputs)
            self._rewriting[:, column] = np.nan_to_num(extra)

    def __len__(self) -> int:
        return len(self._rows)

    def switching(self, calls: Floats) -> Floats:
        """Return what a policy pays beyond `cost`, for the caches that its changes of target lose.

        Args:
            calls: The chance that each target is called. A request with chances under 1 is in a
                mix, which never moves a conversation.
        """
        usd, own = np.zeros(len(calls)), calls[self._rows]
        called = own == 1
        called[np.arange(len(own)), own.argmax(axis=1)] = True
        if (key := called.tobytes()) not in self._lost:
            self._lost[key] = lost = np.zeros(called.shape)
            choices = [np.flatnonzero(row).tolist() for row in called]
            for row, warm in enumerate(self._warm(choices)):
                for column in choices[row]:
                    lost[row, column] = warm.lost_share(self._calls[row][1], self._targets[column])
        usd[self._rows] = (self._lost[key] * self._rewriting * (own == 1)).sum(axis=1)
        return usd

    def _warm(self, choices: list[list[int]]) -> Iterator[WarmCaches]:
        caches = PromptCaches()
        own: dict[str, list[CachedPrompt]] = defaultdict(list)
        for (thread, request), columns in zip(self._calls, choices, strict=True):
            yield caches.before(own[thread], thread, request, now=0)
            for column in columns:
                sent = CachedPrompt(self._targets[column], request.input_tokens, at=0)
                own[thread] = caches.after(own[thread], thread, request, sent)
