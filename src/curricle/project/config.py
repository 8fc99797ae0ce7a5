"""The keys of curricle.toml."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from curricle.core.errors import InputError
from curricle.core.records import Model
from curricle.core.secrets import declare_secret
from curricle.curriculum.settings import Settings
from curricle.execution.loading import load_callable
from curricle.llm.connection import check_model
from curricle.readers.config import read_toml
from curricle.readers.config_tables import Table, known_keys

MAX_CONCURRENCY = 1024
SEARCH_KEYS = [field.name for field in fields(Settings) if field.name != "is_outage"]
_SHELL_WORDS = re.compile(r"\|\|?|&&?|;|\d?>>?|<|2>&1")
_NAMED_CHOICES = ("method", "arms", "priority", "explorer", "order", "validation")


def _words(command: Any) -> Any:
    if not isinstance(command, str):
        return command
    words = shlex.split(command)
    if any(_SHELL_WORDS.fullmatch(word) for word in shlex.split(re.sub(r"'[^']*'|\"[^\"]*\"", "quoted", command))):
        raise ValueError('the command is run without a shell. For a pipe or the like, write ["sh", "-c", "..."].')
    return words


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None
    return text


def _model(value: Any) -> Model:
    table = {"name": value} if isinstance(value, str) else value
    if not isinstance(table, dict):
        raise InputError('a model is a name, or a table such as { name = "...", base_url = "..." }.')
    model = Model(**{"name": "", **known_keys(table, [field.name for field in fields(Model)])})
    declare_secret(str(model.api_key_env))  # Already now, since rollouts are recorded before any model is called.
    return model


Words = Annotated[list[Annotated[str, Field(min_length=0)]], BeforeValidator(_words), Field(min_length=1)]
Globs = Annotated[list[str], BeforeValidator(_listed)]
Expressions = Annotated[list[Annotated[str, AfterValidator(_expression)]], BeforeValidator(_listed)]
Seconds = Annotated[float, Field(gt=0, le=1e6)]
Price = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]


class TasksTable(Table):
    file: str | None = None
    train: str | None = None
    validation: str | None = None
    test: str | None = None
    id_column: str | None = None
    input_column: str | None = None
    category_column: str | None = None
    split_column: str | None = None
    shares: list[Price] = Field(default=[0.5, 0.25, 0.25])
    seed: int = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and (self.train or self.validation or self.test):
            raise ValueError("give either file, or train, validation and test.")
        if not self.file and not (self.train and self.validation):
            raise ValueError("name the train, validation and test files, or one file to split.")
        if not self.file and (extra := {"shares", "split_column", "seed"} & self.model_fields_set):
            raise ValueError(f"{min(extra)} splits one file. Remove it, or set file.")
        if self.split_column and (extra := {"shares", "seed"} & self.model_fields_set):
            raise ValueError(f"split_column and {min(extra)} both decide the split. Keep one.")
        if len(self.shares) != 3 or not all(self.shares[:2]):
            raise ValueError("shares holds three numbers, for train, validation and test. Only the last may be 0.")
        return self


class RolloutTable(Table):
    function: str | None = None
    command: Words | None = None
    gaia2: dict[str, Any] | None = None
    terminal_bench: dict[str, Any] | None = None
    timeout: Seconds = 600
    concurrency: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] | None = None
    usd: Price | None = None
    outages: Expressions = Field(default=[])
    failures: Expressions = Field(default=[])
    stop_if_broken: bool = True
    executor: str | None = None
    dask: str | None = None
    ship: Globs = Field(default=["*.py"])

    @property
    def benchmark(self) -> str | None:
        return next((name for name in ("gaia2", "terminal_bench") if getattr(self, name) is not None), None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one("function", "command", "gaia2", "terminal_bench")
        if self.executor and self.dask:
            raise ValueError("it has both executor and dask. Keep one.")
        if self.benchmark and (unused := {"timeout", "outages", "failures", "ship"} & self.model_fields_set):
            raise ValueError(f"{min(unused)} is for a function or a command. {self.benchmark} has its own options.")
        return self


class PatchTable(Table):
    model: Annotated[Model, BeforeValidator(_model)] | None = None
    function: str | None = None
    command: Words | None = None
    files: Globs = Field(default=["*"])
    rules: str | None = None
    timeout: Seconds = 1800
    usd: Price | None = None

    @property
    def has_writer(self) -> bool:
        """Without one, patches come through `curricle tell`."""
        return bool(self.model or self.function or self.command)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.has_writer:
            self.exactly_one("model", "function", "command")
        return self


class BudgetTable(Table):
    rollouts: Count | None = None
    usd: Annotated[float, Field(gt=0)] | None = None


class TestTable(Table):
    repeats: Annotated[int, Field(ge=1, le=100)] = 1


class RunTables(Table):
    """All that an experiment's config may hold if its harness and tasks are described elsewhere."""

    run_dir: str | None = None
    budget: BudgetTable = BudgetTable()
    search: Annotated[dict[str, Any], AfterValidator(lambda table: known_keys(table, SEARCH_KEYS))] = Field(default={})
    test: TestTable = TestTable()
    experiment: dict[str, Any] | None = None


class Config(RunTables):
    harness: str | None = None
    output: str | None = None
    tasks: TasksTable | None = None
    rollout: RolloutTable
    patch: PatchTable = PatchTable()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rollout.benchmark:
            if self.tasks:
                raise ValueError(f"{self.rollout.benchmark} brings its own tasks. Remove [tasks].")
        elif self.harness is None:
            raise ValueError('harness is missing. Name its folder above the first table: harness = "harness"')
        elif self.tasks is None:
            raise ValueError("[tasks] is missing. Name the train, validation and test files there, or one file.")
        return self

    @property
    def task_files(self) -> list[str]:
        return [name for key in ("file", "train", "validation", "test") if (name := getattr(self.tasks, key, None))]

    def prices(self) -> dict[str, float | None]:
        return {"usd_per_rollout": self.rollout.usd, "usd_per_patch": self.patch.usd}


def read_config(path: Path) -> Config:
    if not path.exists():
        raise InputError(f"There is no {path}. Check the path, or start a project with: curricle init DIR")
    return Config.parse(read_toml(path), str(path))


@contextmanager
def errors_begin(words: str) -> Iterator[None]:
    """Says where the block's mistakes were made."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{words} {error}") from None


def read_settings(table: Mapping[str, Any], folder: Path, where: str, **defaults: Any) -> Settings:
    """`table` holds the fields of Settings, with tables for models and `file.py:name` for policies."""
    values = dict(table)
    with errors_begin(f"{where}:"):
        if not isinstance(values.get("noisy", False), bool):
            raise InputError(f"noisy is {values['noisy']!r}. Give true or false.")
        for name in {*_NAMED_CHOICES} & values.keys():
            if not isinstance(choice := values[name], str):
                raise InputError(f"{name} is {choice!r}. Give a name in quotes.")
            values[name] = load_callable(choice, folder) if ":" in choice else choice.strip().lower()
        for name in {"without", "pinned_scenarios", "pinned_tasks"} & values.keys():
            if not isinstance(values[name], list):
                raise InputError(f"{name} is a list. Write [{values[name]!r}].")
        if "judge" in values:
            values["judge"] = _model(values["judge"])
        if not isinstance(values.get("embedder", ""), str):
            values["embedder"] = _model(values["embedder"])
        return Settings(**{**defaults, **values})


def check_models(config: Config | None, settings: Settings, max_usd: float | None = None) -> None:
    """Kept apart from reading, since a dry run needs no key. Without `config`, no model writes the patches."""
    writer = config.patch.model if config else None
    for model in (writer, settings.judge, settings.embedder):
        if isinstance(model, Model):
            check_model(model)
    needs_price = max_usd is not None and settings.usd_per_patch is None
    if writer and needs_price and not (writer.usd_per_million_input or writer.usd_per_million_output):
        raise InputError(
            f"A dollar ceiling needs the price of {writer.name!r}. Set usd_per_million_input and "
            "usd_per_million_output in patch.model, or usd = 0 under [patch] if it is free."
        )
