"""A benchmark's table in a config file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from curricle.core.errors import InputError
from curricle.core.records import Model
from curricle.core.secrets import declare_secret
from curricle.llm.connection import check_model
from curricle.readers.config_tables import Table

Selection = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""Paths of split manifests, names, or both."""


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
