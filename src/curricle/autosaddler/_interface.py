"""Everything that curricle imports from AutoSaddler, checked before any rollout is paid for."""

from __future__ import annotations

import inspect
from dataclasses import fields, is_dataclass
from importlib import import_module, metadata
from typing import Any

from curricle.core.errors import InputError

VERSION = "0.2.0"
COMMIT = "30e20ce"

_INSTALL = f"Install AutoSaddler {VERSION} from commit {COMMIT} of microsoft/AutoSaddler, in curricle's environment"

# Module and name, to the fields, attributes or parameters that curricle relies on. Branches with other interfaces
# may carry the same version number.
_NEEDED = {
    "config.registry.default_registry": "",
    "config.registry.build_runtime": "config_path run_id registry",
    "config.registry.Runtime": "store engine",
    "core.domain.sha256_digest": "value",
    "core.domain.ArtifactRef": "uri kind",
    "core.domain.Candidate": "candidate_id parent_ids",
    "core.domain.Case": "case_id",
    "core.domain.Evaluation": (
        "evaluation_id candidate_id split purpose iteration requested_case_ids observations artifact_dir "
        "aggregate_score"
    ),
    "core.domain.Observation": "case_id repetition disposition score trace metadata",
    "core.engine.AutoSaddlerEngine": "run",
    "core.engine.OptimizationResult": "selected_candidate_id development_score iterations",
    "core.events.RunEvent": "event_type operation_id payload",
    "core.policies.TaskSelection": "case_ids provenance",
    "core.ports.EvaluationContext": "operation_id iteration purpose split artifact_dir",
    "core.ports.ScenarioComponents": "evaluator train_cases development_cases resolved_entities",
    "core.run_state.RunState": "replay candidates evaluations",
    "storage.local.LocalRunStore": "run_dir append events",
}
_FAMILIES = ("scenarios", "task_selection", "development", "ranking")


def checked_registry() -> Any:
    """A fresh default registry. Raises InputError if AutoSaddler is missing, or is not the one that curricle knows."""
    try:
        installed = metadata.version("autosaddler")
    except metadata.PackageNotFoundError:
        raise InputError(f"AutoSaddler is not installed. {_INSTALL}. It needs Python 3.12 or later.") from None
    if installed != VERSION:
        raise InputError(f"AutoSaddler {installed} is installed, and curricle works only with {VERSION}. {_INSTALL}.")
    for path, members in _NEEDED.items():
        _check_members(path, members.split())
    from autosaddler.v2.config.registry import default_registry

    try:
        registry = default_registry()
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(f"AutoSaddler could not load its plugins: {error}. Repair or remove that plugin.") from None
    _check_policies(registry)
    return registry


def _check_members(path: str, members: list[str]) -> None:
    module, _, name = f"autosaddler.v2.{path}".rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise _differs(f"{module}.{name} cannot be imported ({error})") from None
    present = {*dir(found), *inspect.signature(found).parameters}
    if is_dataclass(found):
        present |= {field.name for field in fields(found)}
    if missing := [member for member in members if member not in present]:
        raise _differs(f"{module}.{name} has no {', '.join(missing)}")


def _check_policies(registry: Any) -> None:
    for family in _FAMILIES:
        if not isinstance(getattr(registry, family, None), dict):
            raise _differs(f"its registry has no dictionary of {family}")
    if "full_on_accept" not in registry.development or "fixed" not in registry.task_selection:
        raise _differs("its registry lacks the policies full_on_accept and fixed")
    parameters = list(inspect.signature(registry.task_selection["fixed"]).parameters)
    if sorted(parameters) != ["batch_size", "seed"]:
        raise _differs(f"its task selections take {', '.join(parameters)}")


def _differs(how: str) -> InputError:
    return InputError(f"The installed AutoSaddler differs from the one that curricle knows: {how}. {_INSTALL}.")
