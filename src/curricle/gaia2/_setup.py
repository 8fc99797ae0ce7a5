"""From a config's `[rollout.gaia2]` table to a problem that can be optimized."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from curricle.agent_benchmarks.options import (
    count_splits,
    existing_folder,
    read_splits,
    refuse_overlap,
    selections_in,
)
from curricle.core.errors import InputError
from curricle.core.records import Item, Setup
from curricle.execution.pool import PoolRunner
from curricle.gaia2._are import ARE, ask_are, download_files, download_scenarios
from curricle.gaia2._harness import build_harness, check_harness
from curricle.gaia2._rollout import Gaia2Options, RunScenario
from curricle.gaia2._scenarios import Scenario, find_scenarios, remembered, split_by_universe
from curricle.store.splits import SPLITS

DATASET = "meta-agents-research-environments/gaia2"
logger = logging.getLogger(__name__)


def setup(options: Mapping[str, Any], base: Path) -> Setup:
    """ARE's own harness, the splits and a runner. Paths in `options` are relative to `base`. No model is called."""
    settings = _read(options)
    if settings.judge is None:
        logger.warning(
            "rollout.gaia2 names no judge, so %s judges its own work. ARE's default judge is Llama-3.3-70B-Instruct: "
            "set `judge` to compare with its scores.",
            settings.model.name,
        )
    ARE.python()
    for model in filter(None, (settings.model, settings.judge)):
        model.check()
    scenarios = find_scenarios(_scenario_folder(settings, Path(base)))
    if settings.train is None:
        splits = split_by_universe(scenarios.values(), settings.split_sizes, settings.split_seed)
    else:
        splits = read_splits(selections_in(settings), scenarios, Path(base))
        refuse_overlap(splits)
    chosen = [scenarios[name] for names in splits.values() for name in names]
    if settings.files is not None:
        files: Path | None = existing_folder(Path(base), settings.files, "rollout.gaia2.files")
    else:
        files = download_files() if any(scenario.has_files for scenario in chosen) else None
    stock = remembered([ARE.version, [scenario.checksum for scenario in chosen]], lambda: _describe(chosen, files))
    if lost := ", ".join(stock["lost_apps"]):
        logger.warning("ARE cannot load these apps of some scenarios, which will run without them: %s.", lost)
    train, validation, test = ([_item(scenarios[name]) for name in splits[split]] for split in SPLITS)
    return Setup(
        seed=build_harness(stock["system_prompt"], stock["tools"]),
        train=train,
        validation=validation,
        test=test,
        runner=PoolRunner(RunScenario(settings, {scenario.id: scenario.path for scenario in chosen}, files)),
        check=partial(check_harness, tuple(stock["tools"])),
    )


def split_sizes(options: Mapping[str, Any], base: Path) -> list[int]:
    """For a dry run, which has no ARE, data or key."""
    settings = _read(options)
    if settings.train is None:
        return settings.split_sizes
    return count_splits(selections_in(settings), lambda: find_scenarios(_scenario_folder(settings, base)), base)


def _read(table: Mapping[str, Any]) -> Gaia2Options:
    options = Gaia2Options.parse(dict(table), "rollout.gaia2")
    given = options.model_fields_set
    for first, second in (({"scenarios"}, {"dataset", "revision"}), (set(SPLITS), {"split_sizes", "split_seed"})):
        if given & first and given & second:
            raise InputError(f"rollout.gaia2 has both {min(given & first)} and {min(given & second)}. Remove one.")
    if given & set(SPLITS) and (options.train is None or options.validation is None):
        raise InputError("rollout.gaia2 names some splits only. Give both train and validation, or neither.")
    if 0 in options.split_sizes[:2]:
        raise InputError("rollout.gaia2.split_sizes leaves training or validation empty. Give each at least 1.")
    return options


def _scenario_folder(options: Gaia2Options, base: Path) -> Path:
    if options.scenarios is not None:
        return existing_folder(base, options.scenarios, "rollout.gaia2.scenarios")
    dataset = options.dataset or DATASET
    local = base / Path(dataset).expanduser()
    return download_scenarios(str(local.resolve()) if local.is_dir() else dataset, options.revision)


def _describe(scenarios: Sequence[Scenario], files: Path | None) -> dict[str, Any]:
    """ARE leaves a scenario that it cannot load out of its results, so each is tried before anything is paid for."""
    logger.warning("Checking that ARE can load all %d scenarios. This is done once.", len(scenarios))
    stock = ask_are("describe", {"paths": [str(scenario.path) for scenario in scenarios]}, files=files)
    if problems := stock.pop("problems"):
        listed = "".join(f"\n  {path}: {problem}" for path, problem in list(problems.items())[:5])
        raise InputError(f"ARE cannot load {len(problems)} of the scenarios. Repair or remove them:{listed}")
    return stock


def _item(scenario: Scenario) -> Item:
    # The checksum and not the path, so that a run notices a changed scenario and survives a moved folder.
    return Item(scenario.id, {"checksum": scenario.checksum}, scenario.task, scenario.capability)
