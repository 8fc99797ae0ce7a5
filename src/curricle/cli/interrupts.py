"""Ctrl-C and SIGTERM during paid work."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def resumable(*, can_finish: bool = False) -> Iterator[None]:
    """Ends child processes at once, since threads that wait for them would hold up the exit."""
    from curricle.execution.process import signal_all

    received = signal.SIGINT.value

    def interrupt(number: int, frame: object) -> None:
        nonlocal received
        received = number
        signal_all()
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except KeyboardInterrupt:
        other = ", or `curricle finish` to take the best so far" * can_finish
        print(f"\nInterrupted. What finished is recorded; run the same command to carry on{other}.", file=sys.stderr)
        raise typer.Exit(128 + received) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
