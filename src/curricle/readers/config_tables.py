"""Checks a config's tables, and words what is wrong with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from curricle.core.errors import InputError, suggest
from curricle.readers.values import fold, quote

_TYPES = {
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text in quotes",
    "list_type": "a list in square brackets",
    "bool_type": "true or false",
    "dict_type": "a table",
    "model_type": "a table",
    "finite_number": "a finite number",
    "string_too_short": "some text",
    "too_short": "at least one",
}


class Table(BaseModel):
    """Keys are matched whatever their letter case. An unknown one is refused with the nearest known one."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, str_min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, value: Any) -> Any:
        return known_keys(value, cls.model_fields) if isinstance(value, dict) else value

    @classmethod
    def parse(cls, value: Any, where: str) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as errors:
            raise InputError(f"{where}: {_explain(errors.errors()[0])}") from None

    def exactly_one(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            found = f"it has both {given[0]} and {given[1]}" if given else "nothing is set"
            raise ValueError(f"{found}. Set one of: {', '.join(keys)}.")


def known_keys(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    spellings = {fold(name): name for name in known}
    spelt: dict[str, Any] = {}
    for key, value in table.items():
        name = spellings.get(fold(key)) or spellings.get(fold(key).removeprefix("max"))
        if name is None:
            raise InputError(f"unknown key {key!r}. {suggest(key, known)}")
        if name in spelt:
            raise InputError(f"{name} is set twice. Remove one.")
        spelt[name] = value
    return spelt


def _explain(error: Any) -> str:
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "missing":
        return f"{key} is missing. Add it."
    if error["type"] == "value_error":
        return f"{f'in [{key}], ' if key else ''}{error['ctx']['error']}"
    wanted = _TYPES.get(error["type"])
    advice = f"Give {wanted}" if wanted else error["msg"].replace("Input", "It", 1)
    return f"{key} is {quote(error['input'])}. {advice}."
