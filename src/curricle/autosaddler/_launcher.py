"""Registers curricle's policies with AutoSaddler, which has no entry point for them, and runs a config."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from curricle.autosaddler._config import NAME, read_config, uses, written_beside
from curricle.autosaddler._development import Development
from curricle.autosaddler._interface import checked_registry
from curricle.autosaddler._selection import PatternSelection, Training
from curricle.core.arguments import check_number
from curricle.core.errors import CurricleError, InputError
from curricle.readers.fields import dig
from curricle.store.database import Database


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
        policies = _Policies(settings, database, fraction, embedder)
        policies.register(registry)
        runtime = _build(registry, path, settings, run_id)
        development = policies.development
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


@dataclass
class _Policies:
    """AutoSaddler builds the scenario first, and only that factory is given the store which the policies need."""

    config: dict[str, Any]
    database: Database
    fraction: float
    embedder: str
    store: Any = None
    development: Development | None = None

    def register(self, registry: Any) -> None:
        registry.scenarios.update({name: self._wrapped(factory) for name, factory in registry.scenarios.items()})
        registry.task_selection[NAME] = self._selection
        registry.development[NAME] = registry.development["full_on_accept"]  # It only says when; the evaluator samples.
        registry.ranking[NAME] = lambda: self.development

    def _selection(self, *, batch_size: int, seed: int) -> PatternSelection:
        return PatternSelection(Training(self.store, self.database, self.embedder), batch_size, seed)

    def _wrapped(self, factory: Callable[..., Any]) -> Callable[..., Any]:
        def build(*, store: Any, **arguments: Any) -> Any:
            scenario = factory(store=store, **arguments)
            self.store = store
            if not uses(self.config, "development"):
                return scenario
            seed = dig(self.config, "optimization", "task_selection", "seed") or 0
            self.development = Development(store, scenario, self.fraction, seed)
            # AutoSaddler refuses to resume if a resolved entity has changed, and a replay needs the same fraction.
            entities = {**scenario.resolved_entities, "resolved/curricle.json": {"fraction": float(self.fraction)}}
            return replace(scenario, evaluator=self.development, resolved_entities=entities)

        return build


def _build(registry: Any, path: Path, config: dict[str, Any], run_id: str) -> Any:
    from autosaddler.v2.config.registry import build_runtime

    with written_beside(path, config) as copy:
        try:
            return build_runtime(copy, run_id=run_id, registry=registry)
        except (ValueError, TypeError, RuntimeError) as error:
            if isinstance(error, CurricleError):
                raise
            changed = "changed on resume" in str(error)
            fix = "Use the config and fraction that the run began with, or another run id" if changed else "Correct it"
            raise InputError(f"AutoSaddler refused {path}: {error}. {fix}.") from None
