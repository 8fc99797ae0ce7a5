"""Token budgets, without the model's tokenizer."""

import re

_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|\S|\n")
_WORD = re.compile(r"[^\W_]+")
_GAP = " [...] "


def count_tokens(text: str) -> int:
    """An estimate that errs high. Prose is bounded by its length; digits and punctuation cost a token each."""
    return max(-(-len(text.encode("utf-8", "replace")) // 3), len(_PIECE.findall(text)))


def least_tokens(text: str) -> int:
    """An estimate that errs low: tokens seldom span two words."""
    return len(_WORD.findall(text)) * 9 // 10


def clip(text: str, tokens: int) -> str:
    """Cut out the middle: a text's start says what it is about, and its end how it came out."""
    keep = min(len(text), 3 * max(tokens, 0))
    while True:
        tail = keep // 3
        kept = text if keep == len(text) else text[: keep - tail] + _GAP + text[len(text) - tail :]
        if (size := count_tokens(kept)) <= tokens:
            return kept
        if keep == 0:
            return ""
        keep = min(keep - 1, keep * max(tokens, 0) // size)
