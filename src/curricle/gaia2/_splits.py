"""Seeded splits that share no universe, each balanced over the capabilities."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle, islice

from curricle.agent_benchmarks.splits import Splits
from curricle.core.errors import InputError
from curricle.core.records import digest
from curricle.gaia2._scenarios import Scenario
from curricle.store.splits import SPLITS

_DEALS = 2000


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
