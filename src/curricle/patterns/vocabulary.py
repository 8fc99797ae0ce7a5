"""The English that graders, checkers and logs have in common. No entry is one source's phrase."""

from __future__ import annotations

import re
from functools import lru_cache

NO_CAUSE = "No cause on record"
MIXED = "Mixed"
REWORDED = "Variously worded"
WORD = re.compile(r"\w+(?:'\w+)?")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = _words(
    "a about after all an and any are as at be been before but by can could did do does each for from had has have "
    "her his how i if in into is it its me more my no not of off on only or our out should so than that the their "
    "them then there these they this to too up was we were what when where which while who why will with without "
    "would you your"
)
EXPECTED = _words(
    "expected expecting expect correct gold golden reference target truth true oracle want wanted ideal desired "
    "possible acceptable accepted"
)
"""Names for what should have come out."""
ACTUAL = _words("actual got received predicted pred produced generated returned submitted answered said gave")
PRODUCED = ACTUAL | _words(
    "output outputs prediction response responded reply replied completion result results model agent assistant "
    "submission call calls thought action actions observation stdout stderr"
)
"""Names for what did come out."""
ANSWERS = _words("answer answers label labels class category intent solution value")
"""Names that may stand for either."""
TASK = _words(
    "question input inputs prompt task query instruction instructions request user context passage document article"
)
GRADING = _words(
    "verdict reason reasoning rationale grader judge checker scorer feedback note notes comment review reviewer "
    "explanation message"
)
_BARE_VERDICTS = _words(
    "wrong wrongly incorrect incorrectly fail fails failed failure pass passed error match matches mismatch differs "
    "different exact exactly instead however one right final score reward test tests check validation evaluation "
    "assert assertion assertions checks assertionerror equal false ground doesn't didn't isn't given classified "
    "observed"
)
_SAYS_SOMETHING = _words("no too only without more before after call calls reasoning context")
_EMPTY = (FUNCTION_WORDS | EXPECTED | PRODUCED | ANSWERS | GRADING | _BARE_VERDICTS | {"task"}) - _SAYS_SOMETHING
COMMON = (
    FUNCTION_WORDS
    | _EMPTY
    | _SAYS_SOMETHING
    | _words("make made give use used found find number type name format function parameter argument required need")
)
"""A message may share these with its task by chance."""

FAULT = re.compile(
    r"n't\b|(?:error|exception)s?\b|\b(?:no|not|never|cannot|unable|too|must|should|instead|without|only|wrong\w*"
    r"|in(?:correct|valid|complete)\w*|un(?:expected|known|supported)|fail\w*|mis(?:s|match)\w*|lack\w*|violat\w+"
    r"|exceed\w*|denied|refused|timed out|timeout|empty|extra|malformed|bad)\b",
    re.IGNORECASE,
)
"""Words of complaint."""
ERROR_LINE = re.compile(
    r"[a-z](?:Error|Exception)\b(?::|\s*$)|\b(?:ERR|ERROR|FATAL|FAIL|FAILED|Killed)\b|^E[: ] "
    r"|(?i:^\W{0,3}(?:error|fatal|failed|exception)\b|\b(?:error|fatal|panic)(?:\[\w+\]| \w{0,3}\d+)?:"
    r"|\b(?:not found|no such|no space|denied|refused|timed out|out of memory|segmentation fault|cannot|could not"
    r"|unable to|failed to)\b)"
)
"""A line in which a program reports an error."""


@lru_cache(maxsize=1024)
def says_why(statement: str) -> bool:
    """Whether it says more than that the answer was wrong."""
    return any(word not in _EMPTY for word in WORD.findall(statement.lower()))


def names_a_field(verdict: str) -> bool:
    """Where "wrong answer" tells no failure from another, "wrong intent" and "wrong value" do."""
    return any(word in ANSWERS and not word.startswith("answer") for word in WORD.findall(verdict.lower()))
