"""The run's log: the caller's logger, or else the screen and `run_log.txt`. It holds no keys."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from curricle.core.records import Event
from curricle.core.secrets import plain, redact
from curricle.curriculum.notices import Notices


def warn(logger: Any, message: str) -> None:
    logging.getLogger("curricle").warning(message)
    if logger is not None:
        logger.log(f"curricle: {message}")


class Log:
    def __init__(self, logger: Any, run_dir: str | None) -> None:
        self._logger = logger
        self._file = None if run_dir is None else Path(run_dir, "run_log.txt")
        self._notices = Notices(lambda line: self.log(f"curricle: {line}"), lambda line: warn(self, line))

    def event(self, event: Event) -> None:
        self._notices(event)
        if event.kind == "step":
            self.log(f"curricle: step {event.step} is a {event.data['action']}: {event.data['reason']}")

    def log(self, message: str) -> None:
        message = redact(message)
        if self._logger is not None:
            self._logger.log(message)
            return
        print(plain(message))
        if self._file is not None:
            with self._file.open("a", encoding="utf-8", errors="replace") as file:
                print(message, file=file)
