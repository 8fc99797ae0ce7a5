"""Runs a config with curricle's policies, which are registered here since AutoSaddler has no entry point for them."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from curricle.autosaddler._development import Development
from curricle.autosaddler._interface import checked_registry
from curricle.autosaddler._selection import NAME, PatternSelection
from curricle.core.arguments import check_number
from curricle.core.errors import CurricleError, InputError
from curricle.readers import limits
from curricle.readers.fields import dig
from curricle.readers.text import read_text
from curricle.store.database import Database

POLICIES = ("task_selection", "development", "ranking")


@dataclass(frozen=True)
class Result:
    """`development_score` chose the winner, so it is optimistic. `interval` is its 95% interval, if it is estimated."""

    run_dir: Path
    selected_candidate_id: str
    development_score: float
    interval: tuple[float, float] | None
    iterations: int


def run(config: str | Path, *, run_id: str, fraction: float = 0.2, embedder: str = "auto") -> Result:
    """Run or resume an AutoSaddler V2 config.

    Args:
        config: AutoSaddler's own YAML file, which is left as it is.
        run_id: The run's folder under the config's `storage.run_root`.
        fraction: Each accepted candidate adds this share of the development cases to the rollouts that validation gets.
        embedder: Groups the failures: "auto", "onnx", "text" or "sentence-transformers:MODEL".
    """
    check_number("fraction", fraction, 0, 1, above=True)
    registry, path = checked_registry(), Path(config).absolute()
    settings = read_config(path)
    with Database.write(None, "search") as database:
        built = _register(registry, settings, database, fraction, embedder)
        runtime = _build(registry, path, settings, run_id)
        development = built.development
        try:
            if development:
                development.resume()
            result = runtime.engine.run()
        except (RuntimeError, ValueError) as error:
            if isinstance(error, CurricleError):
                raise
            raise CurricleError(f"AutoSaddler stopped: {error}. The same command resumes the run.") from error
    estimate = development.validator.estimate(result.selected_candidate_id) if development else None
    interval = (estimate.low, estimate.high) if estimate else None
    return Result(
        runtime.store.run_dir, result.selected_candidate_id, result.development_score, interval, result.iterations
    )


def _register(registry: Any, config: dict[str, Any], database: Database, fraction: float, embedder: str) -> Any:
    """Returns what the policies share. Only a scenario's factory is given the store, and AutoSaddler calls it first."""
    built = SimpleNamespace(store=None, development=None)

    def build_scenario(factory: Callable[..., Any], *, store: Any, **arguments: Any) -> Any:
        scenario = factory(store=store, **arguments)
        built.store = store
        if not uses(config, "development"):
            return scenario
        seed = dig(config, "optimization", "task_selection", "seed") or 0
        built.development = Development(store, scenario, fraction, seed)
        # AutoSaddler refuses to resume if a resolved entity has changed, and a replay needs the same fraction.
        entities = {**scenario.resolved_entities, "resolved/curricle.json": {"fraction": float(fraction)}}
        return replace(scenario, evaluator=built.development, resolved_entities=entities)

    registry.scenarios.update({name: partial(build_scenario, factory) for name, factory in registry.scenarios.items()})
    registry.task_selection[NAME] = lambda batch_size, seed: PatternSelection(
        built.store, database, embedder, batch_size, seed
    )
    registry.development[NAME] = registry.development["full_on_accept"]  # It only says when; the evaluator samples.
    registry.ranking[NAME] = lambda: built.development
    return built


def _build(registry: Any, path: Path, config: dict[str, Any], run_id: str) -> Any:
    import yaml
    from autosaddler.v2.config.registry import build_runtime

    # AutoSaddler reads only files, and resolves a config's paths from its folder.
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=path.parent, prefix=".curricle-", suffix=".yaml", delete=False
    ) as copy:
        yaml.safe_dump(config, copy, sort_keys=False)
    try:
        return build_runtime(Path(copy.name), run_id=run_id, registry=registry)
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, CurricleError):
            raise
        changed = "changed on resume" in str(error)
        fix = "Use the config and fraction that the run began with, or another run id" if changed else "Correct it"
        raise InputError(f"AutoSaddler refused {path}: {error}. {fix}.") from None
    finally:
        Path(copy.name).unlink()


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
