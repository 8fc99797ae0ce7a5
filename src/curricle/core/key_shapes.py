"""Finds credentials by their look alone: a provider's prefix, or a place in a URL or a header.

Every rollout passes through here, so each pattern is tried only where a plain search has found its mark.
"""

import re
import string
from collections.abc import Iterator

Span = tuple[int, int]

_PREFIXES = (
    r"sk-|[sr]k_(?:live|test)_|hf_|gsk_|csk-|xai-|pplx-|r8_|nvapi-|fw_|tgp_v1_|tvly-|pcsk_|lsv2_|wandb_v1_"
    r"|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|GOCSPX-"
)
# Short words and numbers between separators, as in hf_gsm8k_train_0001. The body of a key is random.
_PART = r"(?:(?:[A-Z]?[a-z]{1,15}+(?:[A-Z][a-z]{2,15}+){0,2}+|[A-Z]{1,8}+)?+(?:\d{1,8}+[a-z]?+)?+)"
_NAME = rf"{_PART}(?:[_-]{_PART}){{1,20}}+(?![\w-])"
_PREFIXED = re.compile(
    # A pickled string follows its length, and text in JSON or a URL may follow an escape. Each can look like a letter.
    r"(?:(?<![A-Za-z0-9_])|(?<=\x8c.)|(?<=\\[nrt])|(?<=%[23][0-9A-F]))"
    rf"(?:(?:{_PREFIXES})(?!{_NAME})(?=[\w-]{{20}})(?=[\w-]{{0,200}}?(?:\d|[A-Za-z]{{30}}))[\w-]+"
    r"|AIza[\w-]{35,}|(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])|(?:npm_|dapi|pypi-|ABSK)[A-Za-z0-9]{32}[\w-]*"
    r"|(?:ya29|SG|AQ)\.[\w-]{20}[\w.-]*|eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*)".encode(),
    re.DOTALL,
)
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-.").encode()
_RUNS = bytes(ord("k") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_SHORTEST_RUN = b"k" * 20

# These read lower-case text. No value takes in a double quote or a backslash, so JSON stays JSON.
_VALUE = r"(?P<value>[\w.~+/%$@!*^#-][\w.~+/%$@!*^#:=-]{7,}+)(?![(\[{])"
_IS = r"""(?:\\*+"[ ]?:[ ]?\\*+"|'?[ ]?[:=][ ]{0,2}(?:\\*+"|b?')?|\x94\x8c.)"""
_SETTING = re.compile(rf"=(?![:=])(?P<bare>[\w.~+/%$@!*^:=-]++)|{_IS}{_VALUE}".encode(), re.DOTALL)
_NAME_ENDS = (b"key", b"token", b"secret", b"passw", b"sig")
_NAME_END = re.compile(rb"key|token|secret|passw(?:or)?d|sig(?:nature)?")
_NAME_START = re.compile(rb"(?P<before>[?&\[]|&amp;)?(?P<name>[\w-]*)\Z")
_SURE_NAME = re.compile(
    rb"(?:(?:api|access|secret|private|subscription|account|auth|app)[_-]?key|secret|passw(?:or)?d"
    rb"|(?:api|access|auth|refresh|session|security|private|bearer|bot|hf|github)[_-]?token"
    rb"|^x-(?!idempotency)[\w-]*(?:key|token))$"
)
_CURSOR = re.compile(rb"page|next|cursor|continuation|sort|order")
_PLACES = {
    b"://": rb"://[\w.%+~@-]{0,99}:(?!\d+[?#,]|\$[{a-z_]+\}?@|\*+@)(?P<value>[!#-.0-;=?-Z^-z|~\xa1-\xff]{1,200})@",
    b"bearer ": rf"bearer +{_VALUE}".encode(),
    b"authorization": rf"authorization{_IS}(?:(?:basic|token|key|api-?key) )?{_VALUE}".encode(),
    b"cookie": rf"cookie{_IS}(?P<value>[\w.-]+=[!#-&(-+\--:<-\[^-z|~]+(?:; [!#-&(-+\--:<-\[^-z|~]+)*)".encode(),
    b"private key-----": rb"private key-----(?:\s|\\+[nr])*+(?P<value>[a-z0-9+/]{20}(?:[a-z0-9+/=\s]|\\+[nr])*)",
}
_PLACED = {mark: re.compile(pattern, re.DOTALL) for mark, pattern in _PLACES.items()}
_LONGEST_NAME = 60
_LONGEST_WORD = 15
_UNPRONOUNCEABLE = re.compile("[b-df-hj-np-tv-xz]{5}")


def is_word(text: str) -> bool:
    """Whether it could be an ordinary word, such as `password` or `postgres`."""
    spelt_as_one = text.isalpha() and (text.isupper() or text[1:] == text[1:].lower())
    return spelt_as_one and len(text) <= _LONGEST_WORD and not _UNPRONOUNCEABLE.search(text.lower())


def shaped_like_keys(data: bytes) -> list[Span]:
    """The places, in order and apart."""
    lower = data.lower()
    spans: list[Span] = []
    for start, end in sorted([*_prefixed(data), *_placed(data, lower), *_named(data, lower)]):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return spans


def _prefixed(data: bytes) -> Iterator[Span]:
    runs, end = data.translate(_RUNS) + b" ", 0
    while (start := runs.find(_SHORTEST_RUN, end)) >= 0:
        end = runs.find(b" ", start)
        for found in _PREFIXED.finditer(data, start, end):
            yield found.span()


def _placed(data: bytes, lower: bytes) -> Iterator[Span]:
    for mark, pattern in _PLACED.items():
        for found in pattern.finditer(lower) if mark in lower else ():
            start, end = found.span("value")
            if mark == b"://" or not _is_wording(data[start:end]):
                yield start, end


def _named(data: bytes, lower: bytes) -> Iterator[Span]:
    """Values given to a name such as `api_key`. A bare `key` or `token` counts only in a query string."""
    for mark in _NAME_ENDS:
        at = 0
        while (at := lower.find(mark, at)) >= 0:
            ending, at = _NAME_END.match(lower, at), at + 1
            if ending and (setting := _SETTING.match(lower, ending.end())):
                name = _NAME_START.search(lower, max(at - _LONGEST_NAME, 0), ending.end())
                start, end = setting.span("bare" if setting["bare"] else "value")
                if name and _is_credential(name["name"], name["before"], data[start:end], lower[end : end + 1]):
                    yield start, end
                    at = end


def _is_credential(name: bytes, before: bytes | None, value: bytes, after: bytes) -> bool:
    if before == b"[" or after in (b"(", b"[", b"{"):  # Our own placeholder, or code.
        return False
    if before and _SURE_NAME.search(name):
        return len(value) >= 4 and not value.startswith((b"$", b"*"))
    is_named = _SURE_NAME.search(name) or (before and not _CURSOR.search(name))
    return bool(is_named) and len(value) >= 8 and not _is_wording(value)


def _is_wording(value: bytes) -> bool:
    """Such as `required`, `YOUR_API_KEY`, `$TOKEN` or `settings.api_key`."""
    return all(map(is_word, re.findall(r"[^-_.$*/:!]+", value.decode("latin-1"))))
