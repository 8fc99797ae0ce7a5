"""What an experiment's config asks for: one run for each method, budget and seed."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from curricle.core.errors import InputError, suggest
from curricle.curriculum.settings import Settings
from curricle.project.config import SEARCH_KEYS, Config, Count, RunTables, errors_begin, read_config, read_settings
from curricle.project.run import run_folder
from curricle.readers.config import read_toml
from curricle.readers.config_tables import Table, known_keys

_OPTIMIZERS = ("curricle", "gepa")
_MOST_SEEDS = 10_000
# What plain GEPA has a use for. The rest describes our curricula.
_FOR_GEPA = (
    "batch_size",
    "pass_mark",
    "score_range",
    "usd_per_rollout",
    "usd_per_patch",
    "outage_retries",
    "outage_wait",
)


def _seeds(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= _MOST_SEEDS:
        raise ValueError(f"{value!r} is not a count from 1 to {_MOST_SEEDS:,}, or a list of seeds.")
    return list(range(value))


Seeds = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_seeds), Field(min_length=1)]


class ExperimentTable(Table):
    seeds: Seeds = Field(default=[0, 1, 2])
    budgets: Annotated[list[Count], Field(min_length=1)] | None = None
    project: str | None = None
    problem: str | None = None
    methods: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.project and self.problem:
            raise ValueError("it has both project and problem. Keep one.")
        for key, values in (("seeds", self.seeds), ("budgets", self.budgets or [])):
            if len(set(values)) < len(values):
                raise ValueError(f"{key} repeats a value. List each once.")
        for name in self.methods:
            if not re.fullmatch(r"\w[\w .%+=,()-]{0,59}", name):
                raise ValueError(f"{name!r} also names a folder. Use up to 60 letters, digits, spaces and - _ . % +")
        if len({name.casefold() for name in self.methods}) < len(self.methods):
            raise ValueError("two methods differ only in letter case. Rename one.")
        return self


@dataclass(frozen=True)
class Method:
    name: str
    plain_gepa: bool
    settings: Settings


@dataclass(frozen=True)
class Run:
    method: Method
    budget: int
    seed: int
    folder: Path

    @property
    def settings(self) -> Settings:
        return replace(self.method.settings, seed=self.seed)

    def __str__(self) -> str:
        return f"{self.method.name}, {self.budget:,} rollouts, seed {self.seed}"


@dataclass(frozen=True)
class Plan:
    """The problem is a project's `config` or a `factory`; the paths in either are relative to `home`."""

    config: Config | None
    factory: str | None
    home: Path
    folder: Path
    methods: list[Method]
    budgets: list[int]
    seeds: list[int]
    max_usd: float | None
    test_repeats: int

    @property
    def runs(self) -> list[Run]:
        """Seed by seed, so that an experiment that is cut short has compared every method."""
        return [
            Run(method, budget, seed, self.folder / method.name / f"{budget}-rollouts" / f"seed-{seed}")
            for seed in self.seeds
            for budget in self.budgets
            for method in self.methods
        ]


def read_plan(path: Path, project: Path | None = None, seeds: int | None = None) -> Plan:
    """`project` and `seeds` replace the config's own."""
    document = read_toml(path)
    with errors_begin(f"{path}:"):
        raw = known_keys(document, Config.model_fields).get("experiment")
    if not isinstance(raw, dict):
        raise InputError(
            f"{path} has no [experiment]. Add a table for each method, such as [experiment.methods.default]."
        )
    table = ExperimentTable.parse(raw, f"{path}: in [experiment]")
    if project and not table.project:
        raise InputError(f"--project replaces experiment.project, which {path} does not set.")
    source = project or (path.parent / table.project if table.project else path)
    if table.project or table.problem:
        own = RunTables.parse(document, f"{path}, which takes its harness and tasks from elsewhere")
        config = None if table.problem else read_config(source)
    else:
        own = config = Config.parse(document, str(path))
    base = config or own
    prices = config.prices() if config else {}
    methods = [_method(name, keys, base.search | own.search, prices, path) for name, keys in table.methods.items()]
    if len({method.settings.score_range for method in methods}) > 1:
        raise InputError(f"{path}: the methods differ in score_range. Set it once, under [search].")
    rollouts = own.budget.rollouts or base.budget.rollouts
    if not (budgets := table.budgets or ([rollouts] if rollouts else [])):
        raise InputError(f"{path} has no budget of rollouts. Set experiment.budgets, or rollouts under [budget].")
    # Apart from the folder of `curricle run` on the same file, and from this experiment's on another project.
    home = project.parent if project else path.parent
    folder = run_folder(home / (own.run_dir or f"runs/{path.stem}") / "experiment", config, source.parent)
    return Plan(
        config,
        table.problem,
        source.parent,
        folder,
        methods,
        budgets,
        table.seeds if seeds is None else list(range(seeds)),
        own.budget.usd or base.budget.usd,
        (own if "test" in own.model_fields_set else base).test.repeats,
    )


def _method(name: str, table: dict[str, Any], shared: dict[str, Any], prices: dict[str, Any], path: Path) -> Method:
    where = f"{path}: in [experiment.methods.{name}]"
    with errors_begin(f"{where},"):
        keys = known_keys(table, {*SEARCH_KEYS, "optimizer"} - {"seed"})
    if (optimizer := str(keys.pop("optimizer", "curricle")).lower()) not in _OPTIMIZERS:
        raise InputError(f"{where}, there is no optimizer {optimizer!r}. {suggest(optimizer, _OPTIMIZERS)}")
    if optimizer == "gepa":
        if unused := keys.keys() - _FOR_GEPA:
            raise InputError(f"{where}, plain GEPA has no use for {min(unused)}. Remove it.")
        shared = {key: value for key, value in shared.items() if key in _FOR_GEPA}
    return Method(name, optimizer == "gepa", read_settings(shared | keys, path.parent, where, **prices))
