"""Keeps keys out of the store, logs and reports.

A known key is a value from the environment or an argument. It is replaced by `[secret:NAME]`, and nothing turns
that back. Other text that is shaped like a key is replaced by `[secret]`.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from curricle.core.key_shapes import Span, is_word, shaped_like_keys

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)|_(PASS|PWD)$", re.IGNORECASE)
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|NAME|TYPE|HEADER|LIMIT)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:]*:([^\s/]+)@")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_SHORTEST = 8  # Shorter values, such as "1234" or "test-1", would mangle ordinary text.
# Control codes but tab and newline, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_declared: set[str] = set()
_given: dict[str, str] = {}
_in_ids: set[bytes] = set()
_cached: tuple[object, dict[str, str]] = (None, {})


def declare_secret(variable: str) -> None:
    """Treat this environment variable as a key, whatever it is called."""
    _declared.add(variable)


def declare_key(name: str, value: object) -> None:
    """Treat a value that was passed as an argument like the environment's keys, if its name says that it is one."""
    if isinstance(value, str) and _SECRET_NAME.search(name):
        remember_key(f"{name}-{len(_given) + 1}", value)


def remember_key(name: str, value: str) -> None:
    _given.setdefault(value, name)


def declare_ids(ids: Iterable[str]) -> None:
    """Ids are never keys by their shape. The record refers to items by id, so it must keep them whole."""
    data = _byte_each("\n".join(ids))
    _in_ids.update(data[start:end] for start, end in shaped_like_keys(data))


def keys_in(text: str) -> dict[str, str]:
    """The known keys that the text holds, each with its name, longest first."""
    return {key: name for key, name in _known_keys().items() if key in text}


def conceal(text: str) -> str:
    """Replace known keys by their names. Unlike `redact`, it leaves alone the examples in a harness."""
    for key, name in _known_keys().items():
        text = text.replace(key, f"[secret:{name}]")
    return text


def redact(text: str) -> str:
    """Remove known keys, and anything else shaped like one."""
    return _without_shapes(conceal(text))


def secret_spans(text: str) -> list[tuple[int, int, str | None]]:
    """What `redact` would remove, in order: the start, the end, and the name if it is a known key."""
    spans: list[tuple[int, int, str | None]] = []
    for key, name in keys_in(text).items():
        spans += [(*found.span(), name) for found in re.finditer(re.escape(key), text)]
        text = text.replace(key, "\0" * len(key))
    return sorted([*spans, *((start, end, None) for start, end in _shapes(_byte_each(text)))])


def concealed_json(value: Any) -> str:
    """JSON with `conceal` applied inside each string, so that no escape hides a key and no number is taken for one."""
    text = json.dumps(value, default=str)
    marks = [mark for key in _known_keys() if (mark := json.dumps(key)[1:-1]) in text]

    def inside(string: re.Match[str]) -> str:
        return json.dumps(conceal(json.loads(string[0]))) if any(mark in string[0] for mark in marks) else string[0]

    return _JSON_STRING.sub(inside, text) if marks else text


def guarded_json(value: Any) -> str:
    """Redacted JSON. Shapes are looked for in the whole, since a header's name and its value are two strings."""
    return _without_shapes(concealed_json(value))


def plain(text: str) -> str:
    """The text without keys, and with escape codes spelt out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], redact(text))


def redact_bytes(data: bytes) -> bytes:
    """Blank keys without moving a byte, which keeps a pickle readable."""
    for key in _known_keys():
        for secret in (key.encode("utf-8", "surrogatepass"), json.dumps(key)[1:-1].encode()):
            data = data.replace(secret, b"*" * len(secret))
    blanked = bytearray(data)
    for start, end in _shapes(data):
        blanked[start:end] = b"*" * (end - start)
    return bytes(blanked)


def _shapes(data: bytes) -> list[Span]:
    return [(start, end) for start, end in shaped_like_keys(data) if data[start:end] not in _in_ids]


def _without_shapes(text: str) -> str:
    kept, position = [], 0
    for start, end in _shapes(_byte_each(text)):
        kept.append(text[position:start])
        position = end
    return "[secret]".join([*kept, text[position:]])


def _byte_each(text: str) -> bytes:
    return text.encode("latin-1", "replace")


def _known_keys() -> dict[str, str]:
    """Each key with its name, longest first, since one may hold another."""
    global _cached
    # The undecoded variables tell as surely whether the environment has changed, and far sooner.
    environment = getattr(os.environ, "_data", os.environ)
    sources, keys = _cached
    if sources != (environment, _declared, _given):
        sources = dict(environment), set(_declared), dict(_given)
        named = {key: name for key, name in [*dict(_given).items(), *_from_environment()] if _could_be_key(key)}
        # A key in a URL has its punctuation escaped.
        named = {quote(key, safe="", errors="replace"): name for key, name in named.items()} | named
        keys = {key: named[key] for key in sorted(named, key=len, reverse=True)}
        _cached = sources, keys
    return keys


def _from_environment() -> Iterator[tuple[str, str]]:
    for name, value in sorted(os.environ.items(), reverse=True):
        if name in _declared or (_SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name)):
            yield value.strip(), name
        if in_url := _URL_PASSWORD.search(value):
            yield in_url[1], name
            yield unquote(in_url[1]), name


def _could_be_key(value: str) -> bool:
    return len(value) >= _SHORTEST and not is_word(value)
