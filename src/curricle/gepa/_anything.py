"""`optimize_anything`'s arguments, translated into those of `optimize`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from gepa.core.result import GEPAResult
from gepa.lm import LM
from gepa.utils import MaxCandidateProposalsStopper

from curricle.core.errors import InputError
from curricle.core.secrets import redact
from curricle.curriculum.settings import Settings
from curricle.gepa import _arguments
from curricle.gepa._iterations import flatten
from curricle.gepa._optimize import optimize
from curricle.gepa._reflection import ReflectionModel, UnusableReply

_PARAMETERS = ("seed_candidate", "evaluator", "batch_evaluator", "dataset", "valset", "objective", "background")
_PARTS = (
    "GEPAConfig EvaluatorWrapper OptimizeAnythingAdapter BatchEvaluatorWrapper _STR_CANDIDATE_KEY "
    "_build_reflection_prompt_template _generate_seed_candidate optimize_anything_reflection_prompt_template"
)
_FOR_THE_ADAPTER = ("parallel", "max_workers", "capture_stdio", "best_example_evals_k", "use_cloudpickle")
_WITHOUT_EFFECT = ("frontier_type", "skip_perfect_score", "cache_evaluation_storage")
_DRAFT = "seed_candidate.json"


def optimize_anything(
    seed_candidate: str | dict[str, str] | None = None,
    *,
    evaluator: Callable[..., Any] | None = None,
    batch_evaluator: Callable[..., Any] | None = None,
    dataset: Sequence[Any] | None = None,
    valset: Sequence[Any] | None = None,
    objective: str | None = None,
    background: str | None = None,
    config: Any = None,
    max_usd: float | None = None,
    settings: Settings | None = None,
    chunk_size: int = 16,
    **unknown: Any,
) -> GEPAResult[Any, Any]:
    """gepa's `optimize_anything` under curricle's curricula. The last three arguments are those of `optimize`.

    Returns:
        GEPA's result. `best_candidate` is curricle's winner, and a string if the seed was one.
    """
    theirs = _supported_module()
    from gepa.utils.code_execution import set_use_cloudpickle

    from curricle.gepa._anything_adapter import EvaluatorAdapter

    config = theirs.GEPAConfig() if config is None else config
    _check(theirs, config, evaluator or batch_evaluator, dataset, unknown)
    text_key = theirs._STR_CANDIDATE_KEY if seed_candidate is None or isinstance(seed_candidate, str) else None
    seed = seed_candidate if text_key is None else {text_key: seed_candidate or ""}
    arguments = _arguments.bind((seed, dataset), _flat(theirs, config))
    if objective or background:
        usual_templates = None, theirs.optimize_anything_reflection_prompt_template
        if config.reflection.reflection_prompt_template not in usual_templates:
            raise InputError(
                "objective and background would replace your reflection_prompt_template. Give one or the other."
            )
        arguments["reflection_prompt_template"] = theirs._build_reflection_prompt_template(objective, background)
    adapter = EvaluatorAdapter(
        evaluator, batch_evaluator, config.engine, text_key, _arguments.settings_from(arguments, settings)
    )
    if seed_candidate is None:
        arguments["seed_candidate"] = {text_key: _first_draft(theirs, config, objective, background, dataset)}
    set_use_cloudpickle(config.engine.use_cloudpickle)
    chunks = None if batch_evaluator is None else chunk_size
    result = optimize(
        **arguments, valset=valset, adapter=adapter, max_usd=max_usd, settings=settings, chunk_size=chunks
    )
    return replace(result, _str_candidate_key=text_key)


def _supported_module() -> Any:
    """By its features, since gepa's development branch carries the version number of the last release."""
    module = import_module("gepa.optimize_anything")
    found = inspect.signature(module.optimize_anything).parameters
    differences = [f"it takes {name}" for name in found if name not in (*_PARAMETERS, "config")]
    differences += [f"it lacks {name}" for name in _PARTS.split() if not hasattr(module, name)]
    if differences:
        raise InputError(
            f"The installed gepa has an optimize_anything that curricle cannot drive: {differences[0]}. "
            "Install the release with `pip install --force-reinstall gepa==0.1.4`, "
            "or write an adapter for curricle.gepa.optimize."
        )
    return module


def _check(theirs: Any, config: Any, evaluator: Any, dataset: Any, unknown: dict[str, Any]) -> None:
    for name in unknown:
        place = "Settings" if name in Settings.__dataclass_fields__ else "GEPAConfig"
        raise InputError(f"Unknown argument {name!r}. Check its spelling, or whether it belongs in {place}.")
    if not isinstance(config, theirs.GEPAConfig):
        raise InputError(f"config is a {type(config).__name__}. Give a gepa.optimize_anything.GEPAConfig.")
    if not callable(evaluator):
        raise InputError("Nothing would score the candidates. Give a function as evaluator or batch_evaluator.")
    if dataset is None:
        raise InputError(
            "There is no dataset, and curricle works by choosing among examples. "
            "Give one, or use gepa's own optimize_anything for a single task."
        )
    if config.merge is not None:
        raise InputError("config.merge cannot be used: a merged candidate would skip curricle's checks. Remove it.")
    if config.refiner is not None:
        raise InputError(
            "config.refiner cannot be used: it scores other candidates than the one asked for, "
            "with calls that the budget cannot foresee. Remove it."
        )


def _flat(theirs: Any, config: Any) -> dict[str, Any]:
    """What differs from the defaults, under `optimize`'s names. So `Settings` decides what the config leaves alone."""
    usual = theirs.GEPAConfig()
    flat = {
        field.name: getattr(given, field.name)
        for given, default in [(getattr(config, n), getattr(usual, n)) for n in ("engine", "reflection", "tracking")]
        for field in fields(given)
        if getattr(given, field.name) != getattr(default, field.name) and field.name not in _FOR_THE_ADAPTER
    }
    for name in sorted(flat.keys() & _WITHOUT_EFFECT):
        _arguments.say_ignored(config.tracking.logger, name)
        del flat[name]
    if "key_prefix" in flat:
        flat["tracking_key_prefix"] = flat.pop("key_prefix")
    if flat.pop("wandb_step_metric", None):
        raise InputError("wandb_step_metric cannot be used: gepa.optimize does not take it. Remove it.")
    stoppers = flatten(config.stop_callbacks)
    if (proposals := flat.pop("max_candidate_proposals", None)) is not None:
        stoppers.append(MaxCandidateProposalsStopper(proposals))
    reflection = config.reflection
    if reflection.custom_candidate_proposer or reflection.reflection_strategy:
        flat["reflection_lm"] = None
    else:
        flat["reflection_lm"] = reflection.reflection_lm
        flat["reflection_prompt_template"] = reflection.reflection_prompt_template
    return flat | {"stop_callbacks": stoppers, "callbacks": config.callbacks}


def _first_draft(theirs: Any, config: Any, objective: str | None, background: str | None, dataset: Any) -> str:
    """Kept with the run, since a resumed run must start from the same seed."""
    model = config.reflection.reflection_lm
    if not (objective or "").strip() or model is None:
        raise InputError("With no seed_candidate, the reflection_lm writes one from the objective. Give both.")
    kept = None if config.engine.run_dir is None else Path(config.engine.run_dir, _DRAFT)
    try:
        if kept is not None and kept.exists():
            return str(json.loads(kept.read_text(encoding="utf-8")))
        if kept is not None:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.with_suffix(".part").touch()
    except (OSError, ValueError) as error:
        raise InputError(f"{kept} cannot be used ({error}). Choose another run_dir.") from None
    if isinstance(model, str):
        model = LM(model, **(config.reflection.reflection_lm_kwargs or {}))
    try:
        seed = theirs._generate_seed_candidate(ReflectionModel(model), objective, background, dataset)
    except UnusableReply as reason:
        raise InputError(f"No seed could be drafted: {reason}. Or give a seed_candidate.") from None
    draft = redact(seed[theirs._STR_CANDIDATE_KEY])
    if kept is not None:
        kept.with_suffix(".part").write_text(json.dumps(draft), encoding="utf-8")
        kept.with_suffix(".part").replace(kept)
    return draft
