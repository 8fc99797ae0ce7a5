"""A config file's TOML."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.readers import limits
from curricle.readers.text import read_text


def read_toml(path: str | Path) -> dict[str, Any]:
    text = read_text(path, limits.CONFIG_SIZE)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
