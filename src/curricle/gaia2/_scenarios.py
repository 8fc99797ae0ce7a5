"""Finds scenario files, and deals them into seeded splits that share no universe and balance the capabilities."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from curricle.agent_benchmarks.options import Splits
from curricle.agent_benchmarks.tools import cache_folder
from curricle.core.errors import InputError
from curricle.core.records import digest
from curricle.readers.records import read_json
from curricle.store.splits import SPLITS

CAPABILITIES = ("adaptability", "ambiguity", "execution", "search", "time")
_UNIVERSE = re.compile(r"universe_(\d+)")
_FILE_APPS = ("Files", "SandboxLocalFileSystem", "VirtualFileSystem")
_DEALS = 2000


@dataclass(frozen=True)
class Scenario:
    id: str
    path: Path
    capability: str
    task: str
    checksum: str
    has_files: bool

    @property
    def universe(self) -> str:
        """Scenarios of one universe share their contacts, mail and files. One without a universe shares nothing."""
        found = _UNIVERSE.search(self.id)
        return found[0] if found else self.id


def find_scenarios(folder: Path) -> dict[str, Scenario]:
    """Every scenario under `folder`, by id. Other JSON files, such as manifests, are passed over."""
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json" and path.is_file() and not _is_hidden(path.relative_to(folder))
    )
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    summaries = remembered([str(folder), stamps], lambda: [_summarize(path, folder) for path in paths])
    scenarios: dict[str, Scenario] = {}
    for path, summary in zip(paths, summaries, strict=True):
        if summary is None:
            continue
        scenario = Scenario(path=path, **summary)
        earlier = scenarios.setdefault(scenario.id, scenario)
        if earlier.checksum != scenario.checksum:
            raise InputError(f"{earlier.path} and {path} are different scenarios called {scenario.id!r}. Remove one.")
        if not earlier.capability:  # The copy in GAIA2's "mini" folder does not show its capability.
            scenarios[scenario.id] = scenario
    if not scenarios:
        raise InputError(f"{folder} holds no scenario. It should hold JSON files in ARE's format, at any depth.")
    return scenarios


def remembered(key: Any, compute: Callable[[], Any]) -> Any:
    """GAIA2 is gigabytes of JSON, too slow to go through at every start."""
    path = cache_folder() / "gaia2" / "index" / f"{digest(key, 32)}.json"
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        value = compute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return value


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _summarize(path: Path, folder: Path) -> dict[str, Any] | None:
    data = read_json(path)
    if not (isinstance(data, dict) and data.keys() & {"apps", "events"}):
        return None
    try:
        definition = data["metadata"]["definition"]
        places = [*reversed(path.relative_to(folder).parts[:-1]), *(definition.get("tags") or [])]
        return {
            "id": str(definition["scenario_id"]),
            "capability": next((place.lower() for place in places if place.lower() in CAPABILITIES), ""),
            "task": _first_request(data["events"]),
            "checksum": digest(data),
            "has_files": any(map(_holds_files, data["apps"])),
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a whole scenario ({type(error).__name__}: {error}). Repair or remove it."
        ) from None


def _first_request(events: list[dict[str, Any]]) -> str:
    for event in events:
        action = event.get("action") or {}
        if action.get("function") == "send_message_to_agent":
            return next((str(part["value"]) for part in action["args"] or [] if part["name"] == "content"), "")
    return ""


def _holds_files(app: dict[str, Any]) -> bool:
    kept = app["name"] != "SandboxLocalFileSystem"  # ARE drops an app of this name.
    files = (app.get("app_state") or {}).get("files") if (app.get("class_name") or app["name"]) in _FILE_APPS else None
    return kept and bool(files and files.get("children"))


def split_by_universe(scenarios: Iterable[Scenario], sizes: Sequence[int], seed: int) -> Splits:
    """Hashes stand in for a random generator, so that a seed gives one split on every version of Python."""
    universes: dict[str, list[Scenario]] = defaultdict(list)
    for scenario in sorted(scenarios, key=lambda scenario: digest([seed, scenario.id])):
        universes[scenario.universe].append(scenario)
    supply = Counter(scenario.capability for members in universes.values() for scenario in members)
    if sum(sizes) <= supply.total():
        # Each split carries on where the last stopped, so that the remainders fall on different capabilities.
        capabilities = cycle(sorted(supply, key=lambda capability: (-supply[capability], capability)))
        quotas = [Counter(islice(capabilities, size)) for size in sizes]
        for deal in range(_DEALS):
            order = sorted(universes, key=lambda universe: digest([seed, deal, universe]))
            if splits := _deal([universes[universe] for universe in order], quotas):
                return splits
    held = ", ".join(f"{count} {capability or 'untagged'}" for capability, count in sorted(supply.items()))
    raise InputError(
        f"Found no balanced splits of {'/'.join(map(str, sizes))} that share no universe among {len(universes)} "
        f"universes ({held}). Lower split_sizes, or give train, validation and test yourself."
    )


def _deal(universes: Sequence[Sequence[Scenario]], quotas: Sequence[Counter[str]]) -> Splits | None:
    """Give each universe to the first split that wants some of it."""
    wanted = [quota.copy() for quota in quotas]
    splits: Splits = {split: [] for split in SPLITS}
    for members in universes:
        for split, open_places in zip(SPLITS, wanted, strict=True):
            if any(open_places[scenario.capability] for scenario in members):
                for scenario in members:
                    if open_places[scenario.capability]:
                        open_places[scenario.capability] -= 1
                        splits[split].append(scenario.id)
                break
    if any(open_places.total() for open_places in wanted):
        return None
    return {split: sorted(ids) for split, ids in splits.items()}
