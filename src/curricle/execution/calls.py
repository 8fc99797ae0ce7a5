"""Calls to a user's function or command, which end in a value or in a named problem."""

from __future__ import annotations

import json
import os
import pickle
import re
import shutil
import signal
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from curricle.core.errors import InputError
from curricle.core.outages import Fault, classify_text, labelled
from curricle.execution.process import MAX_OUTPUT, Child, run_command

OUTAGE_EXIT_CODE = 75  # EX_TEMPFAIL
_IMPORT_SECONDS = 900  # Room for a first download of a model.
_ERROR_CHARACTERS = 2000
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")

_idle: dict[tuple[int, Function], list[Child]] = defaultdict(list)


@dataclass(frozen=True)
class Reply:
    """`killed` is a signal that we did not send, as when a machine shuts down or runs out of memory."""

    value: Any = None
    problem: Literal["crash", "timeout", "outage", "killed"] | None = None
    detail: str = ""


@dataclass(frozen=True)
class Function:
    """Runs in processes that are kept between calls. A thread could not be timed out, nor survive a segfault."""

    reference: str
    parameters: tuple[str, ...]
    folder: Path
    timeout: float | None = None

    def check(self) -> None:
        """Import the function, so that a mistake shows before anything is paid for."""
        _idle[os.getpid(), self].append(self._take_worker())

    def __call__(self, *arguments: Any) -> Reply:
        worker = self._take_worker()
        reply = _exchange(worker, pickle.dumps(arguments), self.timeout)
        if worker.process.poll() is None:
            _idle[os.getpid(), self].append(worker)
        return reply

    def close(self) -> None:
        for worker in _idle.pop((os.getpid(), self), []):
            _dismiss(worker)

    def _take_worker(self) -> Child:
        with suppress(IndexError):
            while (worker := _idle[os.getpid(), self].pop()).process.poll() is not None:
                _dismiss(worker)
            return worker
        # -P keeps the project's files from shadowing the modules that the worker itself needs.
        arguments = [sys.executable, "-P", "-m", "curricle.execution.worker", self.reference, *self.parameters]
        worker = Child(arguments, self.folder, None, stderr=None)
        greeting = _exchange(worker, b"", _IMPORT_SECONDS)
        if greeting.problem:
            _dismiss(worker)
            raise InputError(f"Cannot use {self.reference}. {greeting.detail}")
        return worker


@dataclass(frozen=True)
class Command:
    arguments: tuple[str, ...]
    folder: Path
    timeout: float | None = None

    def check(self) -> None:
        program = self.arguments[0]
        if "{" in program:
            return
        if not shutil.which(self.folder / program if os.sep in program else program, path=_search_path()):
            raise InputError(f"Cannot run {program!r}: it was not found, or is not executable. Check the command.")

    def __call__(self, stdin: str, places: Mapping[str, Path], cwd: Path | None = None) -> Reply:
        """Each of `places` fills `{name}` in the arguments and sets CURRICLE_NAME. The value is the output."""
        places = {**places, "project": self.folder}
        placeholder = re.compile(rf"\{{({'|'.join(places)})\}}")
        arguments = [placeholder.sub(lambda match: str(places[match[1]]), word) for word in self.arguments]
        if cwd is not None:
            arguments = [self._anchored(word, cwd, is_program=not n) for n, word in enumerate(arguments)]
        environment = {f"CURRICLE_{name.upper()}": str(path) for name, path in places.items()}
        environment["PATH"] = _search_path()
        end = run_command(arguments, stdin=stdin, cwd=cwd or self.folder, env=environment, timeout=self.timeout)
        said = (end.stderr.strip() or end.stdout.strip())[-_ERROR_CHARACTERS:]
        if end.timed_out:
            return Reply(end.stdout, "timeout", f"Timed out after {self.timeout:g} s. {said}".strip())
        fault = classify_text(end.stderr.strip() or end.stdout) if end.returncode else Fault.OWN
        if end.returncode == OUTAGE_EXIT_CODE or fault.has_no_score:
            detail = f"Exited with status {end.returncode}. {said}".strip()
            return Reply(end.stdout, "outage", labelled(fault, detail))
        if end.returncode:
            return replace(_death(end.returncode, said), value=end.stdout)
        return Reply(end.stdout, detail=f"Only its last {MAX_OUTPUT >> 20} MB were read." if end.truncated else "")

    def close(self) -> None:
        """A command leaves nothing running."""

    def _anchored(self, word: str, cwd: Path, *, is_program: bool) -> str:
        """The project's files keep their meaning when the command runs in another folder."""
        if is_program and os.sep not in word:
            return word
        in_project = os.path.isfile(self.folder / word) and not os.path.exists(cwd / word)
        return str(self.folder / word) if in_project else word


def _search_path() -> str:
    """With our own environment last, so that `python` is found even if nothing was activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def _exchange(worker: Child, request: bytes, timeout: float | None) -> Reply:
    process, line = worker.process, b""
    assert process.stdin is not None and process.stdout is not None
    with worker.deadline(timeout), suppress(BrokenPipeError):
        process.stdin.write(request)
        process.stdin.flush()
        line = process.stdout.readline()
        if not line.endswith(b"\n"):
            process.wait()
    if line.endswith(b"\n") and not worker.timed_out:
        return Reply(**json.loads(line))
    _dismiss(worker)
    if worker.timed_out:
        return Reply(problem="timeout", detail=f"Timed out after {timeout:g} s.")
    return _death(process.returncode, "")


def _dismiss(worker: Child) -> None:
    assert worker.process.stdin is not None and worker.process.stdout is not None
    with suppress(OSError):
        worker.process.stdin.close()
    worker.stop(patience=1.0)  # At the end of its input it leaves by itself, and flushes the user's files.
    worker.process.stdout.close()


def _death(status: int, said: str) -> Reply:
    if status >= 0:
        return Reply(problem="crash", detail=f"Exited with status {status}. {said}".strip())
    name = next((sign.name for sign in signal.Signals if sign == -status), f"signal {-status}")
    return Reply(problem="killed" if name in _OUTSIDE_SIGNALS else "crash", detail=f"Killed by {name}. {said}".strip())
