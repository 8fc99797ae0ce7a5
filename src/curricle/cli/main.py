"""Assembles the commands, and turns our errors into one message."""

import gc
import inspect
import io
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from curricle.cli.commands import integrations, patterns, steer
from curricle.cli.commands.candidates import candidates
from curricle.cli.commands.compare import compare
from curricle.cli.commands.eval import eval_
from curricle.cli.commands.experiment import experiment
from curricle.cli.commands.export import export
from curricle.cli.commands.init import init
from curricle.cli.commands.replay import replay
from curricle.cli.commands.run import ask, run, tell
from curricle.cli.commands.status import report, status
from curricle.cli.pattern_ingest import ingest
from curricle.cli.terminal import plain
from curricle.core.errors import CurricleError, Paused

EXIT_BAD_INPUT = 2
EXIT_PAUSED = 75  # EX_TEMPFAIL: the same command may work later.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Loading libraries and a run makes many objects, and frees few.


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar replaces it with a stream that writes above the bar.
        with suppress(OSError):
            print(plain(record.getMessage()), file=sys.stderr, flush=True)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"curricle {version('curricle')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")]


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def root(version: Version = False) -> None:
        """A better agent harness from the same rollouts. Start with: curricle init DIR"""

    def group(name: str, about: str) -> typer.Typer:
        app.add_typer(added := typer.Typer(help=about, no_args_is_help=True, rich_markup_mode=None), name=name)
        return added

    _add(app, init, run, eval_, ask, tell, steer.finish, steer.keep, steer.drop, steer.pin, steer.failures)
    _add(app, steer.exclude, steer.include, experiment, status, report, candidates, export, compare, replay)
    _add(app, integrations.autosaddler)
    _add(group("gaia2", "Prepare to optimize on GAIA2."), integrations.set_up_are, name="setup")
    _add(group("terminal-bench", "Prepare to optimize on Terminal-Bench 2."), integrations.set_up_harbor, name="setup")
    _add(group("patterns", "Find out why an agent fails, and steer a run."), ingest, *patterns.COMMANDS)
    return app


def _add(app: typer.Typer, *commands: Callable[..., None], name: str | None = None) -> None:
    for command in commands:
        # Left to itself, Typer would cut the summary short in a list of commands.
        summary = (inspect.getdoc(command) or "").partition("\n")[0]
        app.command(name or command.__name__.rstrip("_"), short_help=summary)(command)


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A narrow locale must not choke on users' text.
    logging.getLogger("curricle").addHandler(notices := _Notices())
    try:
        build_app()(prog_name="curricle")
    except (CurricleError, OSError) as error:
        paused = isinstance(error, Paused)
        print(f"{'Paused' if paused else 'Error'}: {plain(str(error))}", file=sys.stderr)
        sys.exit(EXIT_PAUSED if paused else EXIT_BAD_INPUT)
    finally:
        logging.getLogger("curricle").removeHandler(notices)
