import os
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from curricle import Paused, Rollout
from curricle.core.records import Item
from curricle.execution.pool import PoolRunner

ITEMS = [Item(str(number), number) for number in range(12)]


def collect(runner, items=ITEMS):
    return {position: one for finished in runner({}, items, "train") for position, one in finished.items()}


def test_fills_every_slot_and_keys_results_by_position():
    together = threading.Barrier(4, timeout=30)

    def run_one(harness, item):
        together.wait()
        return Rollout(item.data / 100)

    assert collect(PoolRunner(run_one, 4)) == {number: Rollout(number / 100) for number in range(12)}


def test_never_has_more_unrecorded_rollouts_than_slots():
    started, handed_over = [], 0
    for finished in PoolRunner(lambda harness, item: started.append(item) or Rollout(1), 3)({}, ITEMS, "train"):
        assert len(started) - handed_over <= 3
        handed_over += len(finished)
    assert handed_over == 12


def test_rollouts_in_flight_are_handed_over_before_an_error():
    failed = threading.Event()

    def run_one(harness, item):
        if item.data == 0:
            failed.set()
            raise ValueError("bad")
        failed.wait()
        threading.Event().wait(0.2)
        return Rollout(1)

    seen = {}
    with pytest.raises(ValueError, match="bad"):
        for finished in PoolRunner(run_one, 3)({}, ITEMS, "train"):
            seen |= finished
    assert set(seen) == {1, 2}


def die(harness, item):
    os._exit(1)


def test_a_dead_pool_is_an_outage_and_then_a_pause():
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        runner = PoolRunner(die, 1, executor)
        assert collect(runner, ITEMS[:1])[0].score is None
        with pytest.raises(Paused, match="takes no more work"):
            collect(runner)
