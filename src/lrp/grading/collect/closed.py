"""Tell an answer that a rule can check from a reference that is one good answer among many.

A doubtful one counts as open. That costs a judge's call, where the other mistake fails right
answers.
"""

import math
import re

from lrp.grading.verifiers.values import UNREADABLE, read_literal

MAX_WORDS = 4
_LETTERS_PER_WORD = 2.5  # in the scripts that put no space between words
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"[^\W\d_]{2,}(?:['\u2019-][^\W\d_]+)*")
_LATEX = re.compile(r"\\[a-zA-Z]+|\b(?:sin|cos|tan|log|ln|exp|sqrt|pi)\b")
_CHOICE = re.compile(r"(?i)\(?[a-z]\)?\.?|yes|no|true|false")
_SENTENCE = re.compile(r"[?!\u3002\uff01\uff1f\u061f]$|\w [a-z]+\.$")
_ASKS_FOR_A_NAME = re.compile(r"(?im)(^|[.:!?] )(who|which|where|when)\b[^.?\n]*\?")
_CODE = re.compile(
    r"(?is)^(select\b.+\bfrom|insert\s+into|update\b.+\bset|delete\s+from|create\s+table"
    r"|(def|function|lambda|import|return|const|git|sudo)\s)|^[a-z]+ --?[a-z]|\w\.\w+\(|=>|;$"
    r"|^=[a-z]+\(|^\^.*\$$"
)
_LANGUAGES = (
    "english|french|german|spanish|italian|portuguese|dutch|polish|russian|turkish|arabic|hindi"
    "|chinese|japanese|korean"
)
# What asks for a text of the model's own: a verb that opens a sentence, or a noun anywhere.
_OPEN_TASK = re.compile(
    r"(?im)\b(translate|summari[sz]e|paraphrase|rewrite|rephrase|reword|proofread|brainstorm"
    r"|how (do|would) (you|i) say|tradui[st]|traduire|traduce|traduz|traduci|übersetze|vertaal"
    r"|переведи|synonym|slogan|tagline)|翻译|翻譯|翻訳|訳して|번역|总结|改写|要約"
    r"|(^|[.:!?] |\b(please|can you|could you) )\s*(write|draft|compose|suggest|generate|create"
    r"|invent|propose|come up with|describe|(give|name)( me)? an?|schreibe?|écri[sv]\w*|escrib[ae]"
    r"|напиши\w*)\b(?! (down|out|only|just|your|the (final )?answer|an? (single|one)))"
    r"|^\s*(sql|regex|headline|title|caption|summary|subject line)( query)? (for|to|that|of)\b"
    r"|^\s*((reply|respond) to (the|this)|(fix|correct) the (grammar|spelling))\b|^请?写"
    rf"|\b(in|into|to) ({_LANGUAGES})\s*[:?]|\b({_LANGUAGES}) for\b|\btranslation (in)?to\b"
)
# What has many right answers: any one of a kind, a matter of taste, or something to say. It must
# open a line, since after "Ticket:" the same words are only what is to be labelled.
_ANY_ONE = re.compile(
    r"(?im)^\s*(please |can you |could you )?(recommend|greet|thank|apologi[sz]e|continue|shorten"
    r"|say \w+ (in|to)|make (this|it)|(tell|show) me an?|another (word|way)|what should (i|we)"
    r"|(pick|choose|list|provide|mention|think of|make up) (an?|any|some)(?! option| choice)"
    r"|what(.s| is| would be) (an? (good|nice|catchy|fun|better|example|word that)|your favou?rite)"
    r")\b"
)
_ASKS = re.compile(
    r"(?im)[?\uff1f\u061f]|\b(what|who|whom|which|where|when|name|state|identify|classify|label"
    r"|categori[sz]e|extract|find|answer|solve|calculate|compute|convert|simplify|output|return)\b"
)
_PROMPT_ENDS = 300  # an instruction stands at either end; the middle is what it is about


def is_closed(expected: str, prompt: str = "") -> bool:
    """Say whether every right answer to `prompt` must say what `expected` says."""
    literal = read_literal(expected)
    if _CHOICE.fullmatch(expected) or isinstance(literal, int | float):
        return True
    text = _LATEX.sub(" ", expected)
    unspaced = len(_UNSPACED.findall(text))
    words = len(_WORD.findall(_UNSPACED.sub(" ", text))) + math.ceil(unspaced / _LETTERS_PER_WORD)
    if not words and re.fullmatch(r"[^[(^]*\d.*", expected):  # an amount, a date or a formula
        return True
    if _OPEN_TASK.search(ends := f"{prompt[:_PROMPT_ENDS]}\n{prompt[-_PROMPT_ENDS:]}"):
        return False
    if literal is not UNREADABLE:
        return not (isinstance(literal, str) and _SENTENCE.search(literal) and words > MAX_WORDS)
    # The prompt that holds the answer offers it as a label, or has it to be found.
    offered = re.search(rf"(?i)(?<!\w){re.escape(expected)}(?!\w)", prompt)
    named = expected[:1].isupper() and expected.split()[-1][:1].isupper()
    phrase = words > (1 if expected[:1].isupper() else 2) and not (unspaced or named)
    if words and not offered and (_ANY_ONE.search(ends) or (phrase and not _ASKS.search(ends))):
        return False
    sentence = words > 1 and _SENTENCE.search(expected) and not _ASKS_FOR_A_NAME.search(ends)
    prose = words > MAX_WORDS or sentence
    return not (prose or "\n" in expected or _CODE.search(expected))
