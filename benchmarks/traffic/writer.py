"""Text that is not the task: rules, documents, file listings and tool output."""

import random
from collections.abc import Sequence


def _choices(text: str) -> list[str]:
    return text.split("|")


_RULES = (
    _choices("Always|Never|Where you can,|Before you reply,|If in doubt,|As a rule,|For new users"),
    _choices("cite|check|summarise|respect|mention|record|explain|confirm|shorten|review|avoid"),
    _choices(
        "the house style|each source|the customer's plan|open tickets|the refund policy|"
        "earlier decisions|the units used|any private data|the release notes|your assumptions"
    ),
    _choices(
        "in plain words|without naming colleagues|so that an auditor can follow|at the end|"
        "unless told otherwise|as the handbook requires|in the reader's language|only once"
    ),
)
_FACTS = (
    _choices(
        "The harbour board|A regional supplier|The night shift|Our northern depot|The committee|"
        "An outside surveyor|The previous tenant|The museum|A local cooperative|The ferry company"
    ),
    _choices("reported|postponed|approved|repaired|leased|inspected|sold|catalogued|insured|moved"),
    _choices(
        "the eastern warehouse|two cold stores|its delivery fleet|the old signal box|a timber yard|"
        "several archives|the visitor centre|a stretch of canal|the staff canteen|its spare cranes"
    ),
    _choices(
        "after the spring floods|despite rising costs|with help from the county|ahead of schedule|"
        "during a long strike|once the audit had closed|for the third year running|at short notice"
    ),
)
_NAMES = _choices(
    "api|auth|billing|cart|client|config|events|export|jobs|mail|models|orders|search|session|"
    "storage|sync|theme|upload|users|views"
)


class Writer:
    """Writes from a seed. What an application fixes comes from `rules`; all else varies.

    Args:
        paragraphs: Real prose for documents, in place of generated sentences.
    """

    def __init__(self, seed: int | str, paragraphs: Sequence[str] = ()) -> None:
        self.dice, self._paragraphs = random.Random(seed), paragraphs

    @staticmethod
    def rules(name: str, chars: int, *, between: str = "\n") -> str:
        """Return instructions of about this size, always the same for one name."""
        dice, lines = random.Random(name), []
        while sum(map(len, lines)) + len(lines) < chars:
            lines.append(" ".join(map(dice.choice, _RULES)) + ".")
        return between.join(lines)

    def document(self, chars: int) -> list[str]:
        """Return paragraphs of about this size in all."""
        found: list[str] = []
        at, size = self.dice.randrange(len(self._paragraphs) or 1), 0
        while size < chars:
            if self._paragraphs:
                found.append(self._paragraphs[(at + len(found)) % len(self._paragraphs)])
            else:
                facts = (" ".join(map(self.dice.choice, _FACTS)) for _ in range(5))
                found.append(". ".join(facts) + ".")
            size += len(found[-1])
        return found

    def prose(self, chars: int) -> str:
        return "\n\n".join(self.document(chars))

    def name(self) -> str:
        return self.dice.choice(_NAMES)

    def path(self) -> str:
        ending = self.dice.choice(["py", "ts", "go", "md"])
        return f"src/{self.name()}/{self.name()}_{self.name()}.{ending}"

    def listing(self, files: int) -> str:
        return "\n".join(sorted(self.path() for _ in range(files)))

    def date(self) -> str:
        return f"2026-{self.dice.randint(1, 12):02d}-{self.dice.randint(1, 28):02d}"

    def code(self, chars: int) -> str:
        return "\n\n".join(
            f"def load_{self.name()}({self.name()}):\n"
            f"    return {self.name()}.get({self.dice.randrange(999)})"
            for _ in range(chars // 50 + 1)
        )
