"""The case study: short sums that both models pass, and long reviews that only one does.

The long requests hold nearly all of the spend, so even a perfect policy saves about 1%. It
shows that the report says so, rather than taking good routing for a good saving.
"""

from random import Random

from lrp.demo.scenario import Scenario, Task
from lrp.demo.upstream import Reply

_FUNCTION = "def scale_{:03}(value):\n    return value / {}.0\n"
_FUNCTIONS = 219  # which makes a review about 2,535 tokens long


def scenario() -> Scenario:
    prices = {"cheap": (0.1, 0.1), "strong": (1.0, 1.0)}
    return Scenario(prices, (_sum, _review), size=800, max_tokens=128, floor=0.8, test_split=True)


def _exact(workload: str, prompt: str, answer: str, tokens: int, cheap: float) -> Task:
    right, wrong = Reply(answer, output_tokens=tokens), Reply("None.", output_tokens=tokens)
    verifier = {"kind": "exact", "spec": {"expected": answer}}
    return Task(workload, prompt, verifier, right, wrong, {"cheap": cheap, "strong": 1})


def _sum(rng: Random) -> Task:
    first, second = rng.randint(100, 999), rng.randint(100, 999)
    prompt = f"What is {first} plus {second}? Reply with a number."
    return _exact("arithmetic", prompt, str(first + second), tokens=10, cheap=1)


def _review(rng: Random) -> Task:
    faulty = rng.randrange(_FUNCTIONS)
    divisors = [0 if n == faulty else rng.randint(1, 9) for n in range(_FUNCTIONS)]
    code = "\n".join(_FUNCTION.format(n, divisor) for n, divisor in enumerate(divisors))
    prompt = f"Review this module. Name the function that always fails.\n```python\n{code}```"
    return _exact("code review", prompt, f"scale_{faulty:03}", tokens=100, cheap=0)
