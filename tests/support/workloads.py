"""Generated outcome tables, as lists of rows."""

import csv
import random

PRICES = [
    {"model": model, "input_usd_per_million": price, "output_usd_per_million": price}
    for model, price in (("cheap", 0.1), ("middle", 0.4), ("strong", 1.0))
]
_WORDS = "queue lock buffer thread index cache socket retry parser token worker batch".split()  # noqa: SIM905
_EASY = "greeting thanks weather recipe holiday birthday garden picnic coffee music".split()  # noqa: SIM905
_HARD = "theorem integral manifold lemma eigenvalue topology tensor proof group ring".split()  # noqa: SIM905


def short_prompt(dice=None):
    dice = dice or random.Random(0)
    operation = dice.choice(["plus", "minus", "times"])
    return f"What is {dice.randint(2, 99)} {operation} {dice.randint(2, 99)}? Give only the number."


def long_prompt(dice=None):
    dice = dice or random.Random(0)
    functions = (
        f"def {dice.choice(_WORDS)}_{n}({dice.choice(_WORDS)}):\n"
        f"    return {dice.choice(_WORDS)}.get({dice.randint(0, 999)})\n"
        for n in range(dice.randint(185, 240))
    )
    return "Review this code for bugs.\n```python\n" + "\n".join(functions) + "```"


def topical_prompt(hard, dice):
    return " ".join(dice.choices(_HARD if hard else _EASY, k=12)) + f" {dice.randint(0, 10**6)}?"


def row(number, prompt, model, quality, output_tokens=40, **more):
    return {
        "request_id": f"r{number}",
        "session_id": f"s{number}",
        "prompt": prompt,
        "provider": "synthetic",
        "model": model,
        "quality": quality,
        "input_tokens": len(prompt) // 4 + 1,
        "output_tokens": output_tokens,
        **more,
    }


def short_and_long(count=800, seed=0):
    """Both models answer short sums; only `strong` can review long code."""
    dice, rows = random.Random(seed), []
    for number in range(count):
        long = number % 2 == 1
        prompt = long_prompt(dice) if long else short_prompt(dice)
        tokens = 100 if long else 10
        rows.append(row(number, prompt, "cheap", int(not long), tokens))
        rows.append(row(number, prompt, "strong", 1, tokens))
    return rows


def easy_and_hard(count=900, seed=0, chances=None):
    """Three models with noisy grades; `chances` gives each one's on easy and on hard requests."""
    chances = chances or {"cheap": (0.95, 0.1), "middle": (0.95, 0.45), "strong": (0.96, 0.8)}
    dice, rows = random.Random(seed), []
    for number in range(count):
        hard, luck = dice.random() < 0.35, dice.random()
        prompt = topical_prompt(hard, dice)
        more = {"workload": "hard" if hard else "easy", "project": dice.choice(["web", "batch"])}
        for model, chance in chances.items():
            rows.append(row(number, prompt, model, int(luck < chance[hard]), **more))
    return rows


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for r in rows for name in r)))
        writer.writeheader()
        writer.writerows(rows)
    return path
