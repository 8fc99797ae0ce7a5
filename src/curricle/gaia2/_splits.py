"""Seeded splits that share no universe, each balanced over the capabilities."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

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
    quotas = _quotas(sizes, sorted(supply, key=lambda capability: (-supply[capability], capability)))
    if sum(quotas, Counter()) <= supply:
        for deal in range(_DEALS):
            order = sorted(universes, key=lambda universe: digest([seed, deal, universe]))
            if splits := _deal([universes[universe] for universe in order], quotas):
                return splits
    held = ", ".join(f"{count} {capability or 'untagged'}" for capability, count in sorted(supply.items()))
    raise InputError(
        f"Found no balanced splits of {'/'.join(map(str, sizes))} that share no universe among {len(universes)} "
        f"universes ({held}). Lower split_sizes, or give train, validation and test yourself."
    )


def _quotas(sizes: Sequence[int], capabilities: Sequence[str]) -> list[Counter[str]]:
    """Each split carries on where the last stopped, so that the remainders fall on different capabilities."""
    rounds = [divmod(size, len(capabilities)) for size in sizes]
    quotas, start = [], 0
    for each, rest in rounds:
        extra = Counter(capabilities[(start + place) % len(capabilities)] for place in range(rest))
        quotas.append(Counter(dict.fromkeys(capabilities, each)) + extra)
        start += rest
    return quotas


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
