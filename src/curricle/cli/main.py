"""Assembles the commands, and turns our errors into one message."""

import gc
import inspect
import io
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from curricle.cli import commands
from curricle.cli.terminal import plain
from curricle.core.errors import CurricleError, Paused

EXIT_BAD_INPUT = 2
EXIT_PAUSED = 75  # EX_TEMPFAIL: the same command may work later.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Loading libraries and a run makes many objects, and frees few.


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(record.getMessage())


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

    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    _keep_summaries_whole(app)
    return app


def _keep_summaries_whole(app: typer.Typer) -> None:
    """In a list of commands, a summary that is taken from the docstring is cut short, and a given one wraps."""
    for command in app.registered_commands:
        command.short_help = (inspect.getdoc(command.callback) or "").partition("\n")[0]
    for group in app.registered_groups:
        if group.typer_instance:
            _keep_summaries_whole(group.typer_instance)


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A narrow locale must not choke on users' text.
    notices = logging.StreamHandler()
    notices.setFormatter(_PlainFormatter())
    logging.getLogger("curricle").addHandler(notices)
    try:
        build_app()(prog_name="curricle")
    except (CurricleError, OSError) as error:
        paused = isinstance(error, Paused)
        print(f"{'Paused' if paused else 'Error'}: {plain(str(error))}", file=sys.stderr)
        sys.exit(EXIT_PAUSED if paused else EXIT_BAD_INPUT)
    finally:
        logging.getLogger("curricle").removeHandler(notices)
