"""The user's AutoSaddler config, with curricle's policies named in it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.readers import limits
from curricle.readers.fields import dig
from curricle.readers.text import read_text

NAME = "curricle"
POLICIES = ("task_selection", "development", "ranking")


def read_config(path: Path) -> dict[str, Any]:
    """A config that names none of our policies gets all three. One that names some is taken at its word."""
    import yaml  # AutoSaddler brings it.

    text = read_text(path, limits.CONFIG_SIZE)
    try:
        config: dict[str, Any] = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    for policy in POLICIES:
        if not isinstance(dig(config, "optimization", policy), dict):
            raise InputError(f"{path} has no optimization.{policy}. Give an AutoSaddler V2 config.")
    if not any(uses(config, policy) for policy in POLICIES):
        for policy in POLICIES:
            config["optimization"][policy] = {**config["optimization"][policy], "type": NAME}
    if uses(config, "development") != uses(config, "ranking"):
        raise InputError(f"{path}: development and ranking work as a pair. Set the type of both to {NAME}, or neither.")
    return config


def uses(config: dict[str, Any], policy: str) -> bool:
    return bool(config["optimization"][policy].get("type") == NAME)


@contextmanager
def written_beside(original: Path, config: dict[str, Any]) -> Iterator[Path]:
    """AutoSaddler reads only files, and resolves a config's paths from its folder."""
    import yaml

    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=original.parent, prefix=".curricle-", suffix=".yaml", delete=False
    ) as file:
        yaml.safe_dump(config, file, sort_keys=False)
    try:
        yield Path(file.name)
    finally:
        Path(file.name).unlink()
