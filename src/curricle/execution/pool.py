"""Rollouts on any `concurrent.futures.Executor`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from itertools import islice

from curricle.core.errors import Paused
from curricle.core.records import Harness, Item, Rollout, Split
from curricle.execution.batches import while_allowed
from curricle.execution.process import interrupt_all

RunOne = Callable[[Harness, Item], Rollout]


class PoolRunner:
    """A Runner that keeps `slots` calls of `run_one` in flight, on `executor` or on threads of its own.

    A slot is refilled only after its last result was handed over, so a kill loses at most `slots` rollouts.
    `lost` names the exceptions by which the executor reports a dead worker; they are outages.
    """

    def __init__(
        self,
        run_one: RunOne,
        slots: int = 1,
        executor: Executor | None = None,
        lost: tuple[type[BaseException], ...] = (),
    ) -> None:
        self.run_one = run_one
        self.slots = slots
        self._executor = executor or ThreadPoolExecutor(slots, thread_name_prefix="curricle-rollout")
        self._lost: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError, *lost)

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        waiting = enumerate(while_allowed(items))
        running: dict[Future[Rollout], int] = {}
        error: Exception | None = None
        try:
            while True:
                try:
                    for position, item in islice(waiting, 0 if error else self.slots - len(running)):
                        running[self._executor.submit(self.run_one, harness, item)] = position
                except self._lost as broken:
                    error = Paused(f"The executor takes no more work ({broken}). Run the same command again.")
                if not running:
                    break
                finished = {}
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    position = running.pop(future)
                    try:
                        finished[position] = future.result()
                    except self._lost as lost:
                        finished[position] = Rollout(None, f"The worker was lost ({type(lost).__name__}: {lost}).")
                    except Exception as raised:  # Rollouts in flight are paid for: hand them over first.
                        error = error or raised
                if finished:
                    yield finished
        except KeyboardInterrupt:
            interrupt_all()
            raise
        finally:
            for future in running:
                future.cancel()
        if error:
            raise error
