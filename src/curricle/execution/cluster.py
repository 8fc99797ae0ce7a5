"""Rollouts on a Dask cluster whose workers need not share a disk with us."""

from __future__ import annotations

import asyncio
import atexit
import io
import logging
import os
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError, Paused
from curricle.core.records import Harness, Item, Rollout
from curricle.execution.pool import PoolRunner, RunOne
from curricle.execution.rollouts import UserRollout

MAX_SHIPPED_BYTES = 10 * 2**20
_WORKER_SECONDS = 120
_NO_SCHEDULER = "the connection to the Dask scheduler was lost"


@dataclass(frozen=True)
class Shipped:
    """A rollout with the project files it needs. Every task carries them, so a new worker needs no preparation."""

    rollout: UserRollout
    archive: bytes

    @classmethod
    def pack(cls, rollout: UserRollout, names: Iterable[str]) -> Shipped:
        buffer, size = io.BytesIO(), 0
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name in names:
                size += (rollout.call.folder / name).stat().st_size
                if size > MAX_SHIPPED_BYTES:
                    raise InputError(
                        f"The files to send to the cluster pass {MAX_SHIPPED_BYTES >> 20} MB at {name}. "
                        "List the ones that a rollout needs in rollout.ship, and put large data on the workers."
                    )
                archive.write(rollout.call.folder / name, name)
        return cls(rollout, buffer.getvalue())

    def __call__(self, harness: Harness, item: Item) -> Rollout:
        call = replace(self.rollout.call, folder=_project_folder(self.rollout.call.folder, self.archive))
        return replace(self.rollout, call=call)(harness, item)


@cache
def _project_folder(original: Path, archive: bytes) -> Path:
    """The project itself if this machine has the same files there, or else a copy of what was sent."""
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        same = (os.path.isfile(original / n) and (original / n).read_bytes() == files.read(n) for n in files.namelist())
        if os.path.isdir(original) and all(same):
            return original
        folder = Path(tempfile.mkdtemp(prefix="curricle-project-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for member in files.infolist():
            os.chmod(files.extract(member, folder), (member.external_attr >> 16) & 0o777)
        return folder


def _on_worker(run_one: RunOne, harness: Harness, item: Item) -> Rollout:
    try:
        return run_one(harness, item)
    except KeyboardInterrupt:
        return Rollout(None, "The worker was shut down during the rollout.")


class _Connected(Executor):
    """An executor whose futures fail if the scheduler or a result is lost. Those of Dask's own would stay pending."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._pending: set[Future[Any]] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._client.status != "running":
            raise BrokenExecutor(_NO_SCHEDULER)
        # Tasks are not pure: two rollouts of one candidate on one task are two samples.
        task = self._client.submit(function, *args, pure=False, **kwargs)
        future: Future[Any] = Future()
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        future.add_done_callback(lambda _: task.release())  # This also cancels a task that has not started.
        self._client.loop.add_callback(self._relay, task, future)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()

    async def _relay(self, task: Any, future: Future[Any]) -> None:
        with suppress(InvalidStateError):  # The future was cancelled, or `_watch` failed it first.
            try:
                result = await self._client.gather(task, asynchronous=True)
            except BaseException as error:
                raised_by_task = task.status == "error"
                future.set_exception(error if raised_by_task else BrokenExecutor(f"no result came back: {error}"))
            else:
                future.set_result(result)

    def _watch(self) -> None:
        while not self._closed.wait(0.5):
            for future in list(self._pending) if self._client.status != "running" else ():
                with suppress(InvalidStateError):
                    future.set_exception(BrokenExecutor(_NO_SCHEDULER))


@contextmanager
def dask_runner(run_one: RunOne, address: str, slots: int | None, folder: Path) -> Iterator[PoolRunner]:
    """`address` is a scheduler's address, a scheduler file, or "local". The slots default to the workers' threads."""
    if find_spec("distributed") is None:
        raise InputError('rollout.dask needs Dask. In curricle\'s checkout, run: pip install ".[dask]"')
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    with ExitStack() as stack:
        client = _connect(address, slots, folder, stack)
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise Paused(f"The cluster at {address} has no workers. Start some, then run again.") from None
        # A lambda travels by value, so it also runs where curricle is missing.
        present = client.run(lambda: __import__("importlib.util").util.find_spec("curricle") is not None)
        if missing := [worker for worker, found in present.items() if not found]:
            raise InputError(f"curricle is not installed on the worker {missing[0]}. Install it on every worker.")
        executor = stack.enter_context(_Connected(client))
        lost = (KilledWorker, ClosedClientError, CommClosedError)
        yield PoolRunner(partial(_on_worker, run_one), slots or sum(client.nthreads().values()), executor, lost)


def _connect(address: str, slots: int | None, folder: Path, stack: ExitStack) -> Any:
    from distributed import Client, LocalCluster

    where: dict[str, Any] = {"address": address}
    if address == "local":
        cluster = LocalCluster(
            n_workers=slots, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=logging.ERROR
        )
        where = {"address": stack.enter_context(cluster)}
    elif address.endswith(".json"):
        if not (folder / address).is_file():
            raise InputError(f"The scheduler file {folder / address} does not exist. Start the scheduler first.")
        where = {"scheduler_file": str(folder / address)}
    # Closing a client that is trying to reconnect makes Dask log the cancelled attempt as a crash.
    client_log = logging.getLogger("distributed.client")
    client_log.addFilter(_is_no_cancellation)
    stack.callback(client_log.removeFilter, _is_no_cancellation)
    try:
        return stack.enter_context(Client(**where, set_as_default=False))
    except ValueError as error:
        raise InputError(f"rollout.dask is {address!r}: {error}. Write it as tcp://HOST:PORT.") from None
    except OSError:
        raise Paused(f"No Dask scheduler answers at {address}. Start it, or correct rollout.dask.") from None


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
