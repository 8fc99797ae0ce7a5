"""Loads a scenario as ARE's benchmark command does, but notices what it would pass over."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from are.simulation.benchmark.scenario_loader import APPS_TO_SKIP
from are.simulation.data_handler.importer import JsonScenarioImporter
from are.simulation.scenarios.config import MAX_SCENARIO_DURATION, MAX_TIME_SCENARIO_DURATION
from are.simulation.scenarios.scenario_imported_from_json.utils import get_scenario_duration, preprocess_scenario
from are.simulation.validation.configs import GraphPerEventJudgeConfig
from are.simulation.validation.utils import llm_utils

_render = llm_utils.jinja_format
_rendered: dict[str, str] = {}


def _render_once(**arguments: Any) -> str:
    key = repr(arguments)
    if key not in _rendered:
        _rendered[key] = _render(**arguments)
    return _rendered[key]


# To build a judge, ARE compiles the same few templates thousands of times, which takes seconds.
llm_utils.jinja_format = _render_once


def load(path: str, judge: Callable[..., Any] | None) -> Any:
    """Plays the scenario's oracle, which calls no model, and readies the judge."""
    text = Path(path).read_text(encoding="utf-8-sig")
    scenario, _, _ = JsonScenarioImporter().import_from_json_to_benchmark(
        text, apps_to_skip=APPS_TO_SKIP, load_completed_events=False
    )
    crashes: list[Any] = []
    threading.excepthook = crashes.append  # The oracle is played on a thread whose death ARE overlooks.
    preprocess_scenario(
        scenario,
        judge_config=GraphPerEventJudgeConfig(engine=judge),
        max_scenario_duration=get_scenario_duration(scenario, MAX_TIME_SCENARIO_DURATION, MAX_SCENARIO_DURATION),
    )
    if crashes:
        raise ValueError(f"its oracle failed with {crashes[0].exc_value!r}")
    if getattr(scenario, "judge", None) is None:
        raise ValueError("it has no oracle events to judge against")
    return scenario


def lost_apps(scenario: Any) -> set[str]:
    """ARE carries on without an app that it cannot load."""
    return {app.name for app in scenario.serialized_apps} - {app.name for app in scenario.apps} - set(APPS_TO_SKIP)
