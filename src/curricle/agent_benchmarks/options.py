"""A benchmark's table in a config file: its models, folders and splits.

A split is given by names, or by AutoSaddler's manifests: JSON objects of category to list of ids.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from curricle.core.errors import InputError
from curricle.core.records import Model, Split
from curricle.core.secrets import declare_secret
from curricle.llm.connection import check_model
from curricle.readers.config_tables import Table
from curricle.readers.records import read_json
from curricle.store.splits import SPLITS

Selection = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""Paths of split manifests, names, or both."""
Splits = dict[Split, list[str]]


class Endpoint(Table):
    """A model that the tool calls. Unlike our own calls, its requests carry no limit but those in `parameters`."""

    name: str
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    usd_per_million_input: float = Field(0.0, ge=0)
    usd_per_million_output: float = Field(0.0, ge=0)
    timeout: float = Field(600.0, gt=0)
    parameters: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    def address(self) -> str | None:
        return self.base_url or os.environ.get("OPENAI_BASE_URL") or None

    def check(self) -> None:
        check_model(Model(self.name, self.base_url, self.api_key_env))

    def key(self) -> str:
        declare_secret(self.api_key_env)
        # A local server needs no key, but its clients insist on one.
        return os.environ.get(self.api_key_env, "").strip() or "none"

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """None if no price was given."""
        if not (self.usd_per_million_input or self.usd_per_million_output):
            return None
        return (input_tokens * self.usd_per_million_input + output_tokens * self.usd_per_million_output) / 1e6


def existing_folder(base: Path, path: str, key: str) -> Path:
    folder = (base / Path(path).expanduser()).resolve()
    if not folder.is_dir():
        raise InputError(f"{key} names {folder}, which is not a folder. Paths are relative to the config file.")
    return folder


def selections_in(options: object) -> dict[Split, Selection]:
    """The `train`, `validation` and `test` keys of a benchmark's table."""
    return {split: getattr(options, split) or [] for split in SPLITS}


def read_splits(selections: Mapping[Split, Selection], known: Collection[str], base: Path) -> Splits:
    """The tools skip a name that they do not know, so every name is looked up here."""
    splits: Splits = {}
    for split, selection in selections.items():
        wanted = _named(selection, base)
        matches = {
            name: [name] if name in known else sorted(one for one in known if fnmatchcase(one, name)) for name in wanted
        }
        if missing := [name for name, found in matches.items() if not found]:
            close = get_close_matches(missing[0], known, n=1, cutoff=0.85)
            fix = f"Did you mean {close[0]!r}?" if close else "Fetch what is missing, or take it out of the split."
            listed = ", ".join(missing[:5]) + (", ..." if len(missing) > 5 else "")
            raise InputError(f"The {split} split names {len(missing)} that the data does not hold: {listed}. {fix}")
        splits[split] = list(dict.fromkeys(name for found in matches.values() for name in found))
        if not splits[split] and split != "test":
            raise InputError(f"The {split} split is empty. Give it a manifest or a list of names.")
    return splits


def _named(selection: Selection, base: Path) -> list[str]:
    """Names and patterns, with each manifest replaced by its contents."""
    return list(dict.fromkeys(name for entry in selection for name in _names(entry, base)))


def count_splits(selections: Mapping[Split, Selection], known: Callable[[], Collection[str]], base: Path) -> list[int]:
    """The data is looked at only if a pattern has to be matched against it."""
    splits = {split: _named(selection, base) for split, selection in selections.items()}
    if any(mark in name for names in splits.values() for name in names for mark in "*?["):
        splits = read_splits(selections, known(), base)
    return [len(names) for names in splits.values()]


def refuse_overlap(splits: Splits) -> None:
    home: dict[str, Split] = {}
    for split, names in splits.items():
        for name in names:
            if home.setdefault(name, split) != split:
                raise InputError(f"{name!r} is in both {home[name]} and {split}. Remove it from one.")


def _names(entry: str, base: Path) -> list[str]:
    if not entry.lower().endswith(".json"):
        return [entry]
    path = base / Path(entry).expanduser()
    manifest = read_json(path)
    groups = list(manifest.values()) if isinstance(manifest, dict) else [manifest]
    if not all(isinstance(group, list) and all(isinstance(name, str) for name in group) for group in groups):
        raise InputError(f'{path} is not a split manifest. It should read {{"category": ["id", ...], ...}}.')
    return [name.strip() for group in groups for name in group]
