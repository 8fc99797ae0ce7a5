"""Child processes that are bounded in time and output, and never outlive their caller."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from curricle.core.errors import InputError

MAX_OUTPUT = 8 * 2**20
_HAS_GROUPS = os.name == "posix"
_GRACE_SECONDS = 2.0  # Between asking a process to stop and killing it.

# A helper process that ends our children when its input closes, which happens even after `kill -9`.
_REAPER = """
import os, signal, sys, time
def send(group, sign):
    try:
        os.killpg(group, sign)
    except OSError:
        return False
    return True
graces = {}
for line in sys.stdin:
    group, grace = line.split()
    graces[int(group)] = float(grace)
    graces = {group: grace for group, grace in graces.items() if grace >= 0}
ends = {group: time.monotonic() + grace for group, grace in graces.items() if send(group, signal.SIGTERM)}
while ends:
    time.sleep(0.1)
    now = time.monotonic()
    ends = {group: end for group, end in ends.items() if send(group, signal.SIGKILL if now > end else 0) and now <= end}
"""

_children: set[Child] = set()


@dataclass(frozen=True)
class Finished:
    """How a command ended. Each stream holds its last `max_output` bytes; `truncated` says that stdout lost some."""

    returncode: int
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False


class Child:
    """A process with a process group of its own, so that Ctrl-C reaches only us and a kill reaches its children."""

    def __init__(
        self,
        arguments: Sequence[str],
        cwd: Path | None,
        env: Mapping[str, str] | None,
        stderr: int | None,
        grace: float = _GRACE_SECONDS,
    ) -> None:
        self._grace = grace
        self.timed_out = False
        self._interrupted = self._asked = False
        self._owner = os.getpid()
        try:
            self.process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"Cannot start {arguments[0]!r}: {error.strerror}. Check that it is installed and can be executed."
            ) from None
        _children.add(self)
        _tell_reaper(f"{self.process.pid} {grace}")

    @contextmanager
    def deadline(self, seconds: float | None) -> Iterator[None]:
        """Stop the process if the block outlasts `seconds`. After `interrupt_all`, raises KeyboardInterrupt."""
        timer = threading.Timer(seconds or 0, self._time_out)
        timer.daemon = True
        if seconds is not None:
            timer.start()
        try:
            yield
        except BaseException:
            self.stop()
            raise
        finally:
            timer.cancel()
        if self._interrupted:
            raise KeyboardInterrupt

    def stop(self, patience: float = 0.0) -> None:
        """End the process and whatever it started, after giving it `patience` seconds to end by itself."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self._ask_to_end()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self._grace)
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        self.process.wait()
        if self in _children:
            _children.discard(self)
            _tell_reaper(f"{self.process.pid} -1")

    def _ask_to_end(self) -> None:
        if not self._asked:  # A second signal would cut its cleaning up short.
            self._asked = True
            self._signal(signal.SIGTERM)

    def _time_out(self) -> None:
        self.timed_out = True
        self.stop()

    def _signal(self, sign: int) -> None:
        if self not in _children:  # It has ended, and its process id may have been reused.
            return
        with suppress(ProcessLookupError, PermissionError):
            if _HAS_GROUPS:
                os.killpg(self.process.pid, sign)
            elif self.process.poll() is None:  # Windows finds the descendants only of a process that still runs.
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.process.pid)], capture_output=True)


def run_command(
    arguments: Sequence[str],
    *,
    stdin: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    grace: float = _GRACE_SECONDS,
    max_output: int = MAX_OUTPUT,
) -> Finished:
    """Run a command without a shell, from any thread. `env` is added to our own environment.

    A command that has to be stopped gets SIGTERM, and `grace` seconds to clean up before SIGKILL.
    """
    child = Child(arguments, cwd, env, subprocess.PIPE, grace)
    process = child.process
    out, err = bytearray(), bytearray()
    kept = max_output + 1  # The extra byte shows that there was more.
    threads = [
        threading.Thread(target=_feed, args=(process.stdin, stdin.encode("utf-8", "replace")), daemon=True),
        threading.Thread(target=_drain, args=(process.stdout, out, kept), daemon=True),
        threading.Thread(target=_drain, args=(process.stderr, err, kept), daemon=True),
    ]
    with child.deadline(timeout):
        for thread in threads:
            thread.start()
        returncode = process.wait()
    child.stop()
    for thread in threads[1:]:
        thread.join(_GRACE_SECONDS)  # A daemon that left the group may keep the pipe open for ever.
    stdout, stderr = (tail[-max_output:].decode("utf-8", "replace") for tail in (out, err))
    return Finished(returncode, stdout, stderr, child.timed_out, len(out) > max_output)


def signal_all() -> list[Child]:
    """Ask every child of this process to end. Callers that wait on one get KeyboardInterrupt, not a failed result."""
    children = [child for child in list(_children) if child._owner == os.getpid()]
    for child in children:
        child._interrupted = True
        child._ask_to_end()
    return children


def interrupt_all() -> None:
    """Like `signal_all`, but returns only when they have all ended."""
    for child in signal_all():
        child.stop()


def _drain(stream: Any, tail: bytearray, kept: int) -> None:
    with stream:
        while chunk := stream.read1(2**16):
            tail += chunk
            del tail[:-kept]


def _feed(stream: IO[bytes], data: bytes) -> None:
    with suppress(OSError), stream:  # A command need not read its input.
        stream.write(data)


_reaper_mutex = threading.Lock()


@cache
def _reaper(owner: int) -> subprocess.Popen[bytes]:
    """One per process id, since a forked process needs its own."""
    reaper = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _REAPER],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    atexit.register(interrupt_all)
    return reaper


def _tell_reaper(line: str) -> None:
    if _HAS_GROUPS:
        with _reaper_mutex, suppress(OSError):
            pipe = _reaper(os.getpid()).stdin
            assert pipe is not None
            pipe.write(f"{line}\n".encode())
