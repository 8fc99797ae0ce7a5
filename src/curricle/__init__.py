"""A better harness from the same rollouts. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from curricle.core.errors import CurricleError, Outage, Paused
from curricle.core.records import Model, Rollout

if TYPE_CHECKING:
    from curricle.curriculum.ask_tell import Curriculum
    from curricle.curriculum.settings import Settings
    from curricle.evaluation.gate.comparison import compare
    from curricle.evaluation.gate.vace import alternate
    from curricle.evaluation.validation.validator import Validator

__all__ = [
    "CurricleError",
    "Curriculum",
    "Model",
    "Outage",
    "Paused",
    "Rollout",
    "Settings",
    "Validator",
    "alternate",
    "compare",
]

# Loaded on first use, so that the command line starts without numpy.
_HOMES = {
    "Curriculum": "curriculum.ask_tell",
    "Settings": "curriculum.settings",
    "Validator": "evaluation.validation.validator",
    "alternate": "evaluation.gate.vace",
    "compare": "evaluation.gate.comparison",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"curricle.{_HOMES[name]}"), name)
    if name in ("gepa", "dspy", "autosaddler", "gaia2", "terminal_bench"):
        return import_module(f"curricle.{name}")
    raise AttributeError(f"module 'curricle' has no attribute {name!r}")
