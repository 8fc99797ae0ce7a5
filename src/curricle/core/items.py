"""Users' own data as items, and the checks that splits must pass."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import combinations
from types import FunctionType, MethodType, ModuleType
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Item, Setup, Split, digest
from curricle.core.secrets import conceal, declare_ids, keys_in

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DEEPEST = 40
_MOST_OBJECTS = 2000  # A trajectory may hold a client or an agent, and through it half the process.
_INPUT_FIELDS = ("input", "question", "prompt", "problem", "text")


def plain_value(value: Any) -> Any:
    """Any object as JSON that is the same in every process."""
    objects = 0

    def convert(value: Any, within: tuple[int, ...]) -> Any:
        nonlocal objects
        if value is None or isinstance(value, str | bool | int | float):
            return value
        objects += not isinstance(value, list | tuple | dict) and hasattr(value, "__dict__")
        if id(value) in within or len(within) > _DEEPEST or (objects > _MOST_OBJECTS and hasattr(value, "__dict__")):
            return type(value).__name__
        within = (*within, id(value))
        if isinstance(value, list | tuple):
            return [convert(member, within) for member in value]
        if isinstance(value, set | frozenset):
            return sorted((convert(member, within) for member in value), key=str)
        if isinstance(value, Mapping) or isinstance(members := _members(value), Mapping):
            pairs = (value if isinstance(value, Mapping) else members).items()
            return {_ADDRESS.sub("", str(key)): convert(member, within) for key, member in pairs}
        return convert(members, within)

    return convert(value, ())


def _members(value: Any) -> Any:
    """What an object holds, or else its description."""
    described = any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1])
    with suppress(Exception):  # These are users' own methods, and may mean something else.
        if isinstance(value, type | FunctionType | MethodType | ModuleType):
            return getattr(value, "__name__", "")
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        if callable(getattr(value, "items", None)):
            return dict(value.items())
        if hasattr(value, "tolist"):
            return value.tolist()
        if hasattr(value, "tobytes"):
            return f"{type(value).__name__} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if not described)
    own = {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))
    public = {name: member for name, member in own.items() if not name.startswith("_")}
    # Without a description or public members, only the private ones tell two items apart.
    return public or (own if own and not described else _ADDRESS.sub("", repr(value)))


def as_text(value: Any) -> str:
    value = plain_value(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_tags(value: Any, subject: str) -> tuple[str, ...]:
    """The names, trimmed and each once. `subject` says whose they are, for the error."""
    names = [] if value is None else plain_value(value)
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f'{subject} has the tags {value!r:.80}. Give a list of names, such as ["time zone"].')
    return tuple(dict.fromkeys(" ".join(name.split()) for name in names))


def as_items(data: Iterable[Any], split: Split) -> list[Item]:
    """Items keep their own `id` field if all have one. Otherwise they are numbered."""
    # A data frame would be taken for the list of its column names.
    if isinstance(data, str | Mapping) or not isinstance(data, Iterable) or hasattr(data, "iterrows"):
        raise InputError(f"The {split} set is a {type(data).__name__}. Give a list with one entry for each item.")
    data = list(data)
    records = [record if isinstance(record := plain_value(datum), dict) else {"input": record} for datum in data]
    named = all(isinstance(record.get("id"), str | int) for record in records)
    return [
        Item(
            id=str(record["id"]) if named else f"{split}-{position}",
            data=datum,
            input=as_text(next((record[name] for name in _INPUT_FIELDS if name in record), record)),
            category=as_text(record.get("category")),
        )
        for position, (datum, record) in enumerate(zip(data, records, strict=True))
    ]


def fingerprint(item: Item) -> str:
    return digest(plain_value(item.data))


def splits(setup: Setup) -> dict[Split, Sequence[Item]]:
    return {"train": setup.train, "validation": setup.validation, "test": setup.test}


def some(names: Iterable[str]) -> str:
    """A few of the names, for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:3])) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


def admit_ids(items: Sequence[Item]) -> None:
    """Call before the items are stored, so that their ids are kept as they are written."""
    declare_ids(item.id for item in items)
    for key, variable in keys_in("\n".join(item.id for item in items)).items():
        holder = next((item.id for item in items if key in item.id), key)
        raise InputError(
            f"The id {conceal(holder)!r} holds the value of {variable}, which is treated as a key and never stored. "
            "Change the id, or rename the variable if it is no key."
        )


def check_setup(setup: Setup) -> None:
    check_harness(setup.seed, "The seed harness")
    for split, items in splits(setup).items():
        admit_ids(items)
        if not items and split != "test":
            raise InputError(f"The {split} set is empty. Give it at least one item.")
        if repeated := [name for name, count in Counter(item.id for item in items).items() if count > 1]:
            raise InputError(f"The {split} set has duplicate ids: {some(repeated)}. Give each item its own id.")
    if setup.overlapping:
        return
    contents = {split: {fingerprint(item): item.id for item in items} for split, items in splits(setup).items()}
    for (first, ours), (second, theirs) in combinations(contents.items(), 2):
        if shared := [name for content, name in ours.items() if content in theirs]:
            raise InputError(
                f"The {first} and {second} sets overlap in {some(shared)}, which would flatter the scores. "
                "Keep each item in one set."
            )


def check_harness(harness: Any, subject: str) -> None:
    if not isinstance(harness, Mapping) or not harness:
        raise InputError(f"{subject} is {harness!r:.60}. Give a dict from component name to text, with at least one.")
    if wrong := [str(name) for name, text in harness.items() if not (isinstance(name, str) and isinstance(text, str))]:
        raise InputError(f"{subject} has components that are not text: {some(wrong)}. Make each a string.")
