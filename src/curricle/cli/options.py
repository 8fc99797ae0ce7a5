"""The arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from curricle.core.errors import InputError
from curricle.project import CONFIG_NAME

if TYPE_CHECKING:
    from curricle.readers.options import ReadOptions


def find_config(path: Path | None) -> Path | None:
    """A project's folder stands for its config file."""
    return path and (path / CONFIG_NAME if path.is_dir() else path).absolute()


Config = Annotated[
    Path, Argument(callback=find_config, help="The config file, or the folder that holds curricle.toml.")
]
Rollouts = Annotated[int | None, Option(help="The budget of rollouts, in place of the config's.")]
Usd = Annotated[float | None, Option(help="The dollar ceiling, in place of the config's.")]
Run = Annotated[Path, Option("--run", metavar="DIR", envvar="CURRICLE_RUN", help="The run folder.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON for programs.")]

# How to read a file of results.
Format = Annotated[str | None, Option("--format", metavar="NAME", help="The format, if detection gets it wrong.")]
Column = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=NAME", help="Where to find a field, such as score=reward. Repeatable."),
]
OldColumn = Annotated[list[str] | None, Option("--old-column", metavar="FIELD=NAME", help="--column for OLD alone.")]
NewColumn = Annotated[list[str] | None, Option("--new-column", metavar="FIELD=NAME", help="--column for NEW alone.")]
Records = Annotated[
    str | None, Option("--records", metavar="PATH", help="Where the records are in a JSON file, such as report.cases.")
]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="NAME=VALUE", help="Read only such records, such as split=test. Repeatable."),
]
OldWhere = Annotated[list[str] | None, Option("--old-where", metavar="NAME=VALUE", help="--where for OLD alone.")]
NewWhere = Annotated[list[str] | None, Option("--new-where", metavar="NAME=VALUE", help="--where for NEW alone.")]


def reading(
    format: str | None, columns: Iterable[str] | None, records: str | None, where: Iterable[str] | None
) -> "ReadOptions":
    wanted: dict[str, list[str]] = {}
    for name, value in _pairs(where, "--where", "NAME=VALUE", "split=test"):
        wanted.setdefault(name, []).append(value)
    chosen = dict(_pairs(columns, "--column", "FIELD=NAME", "score=reward"))
    return {"format": format, "columns": chosen, "records": records, "where": wanted}


def _pairs(texts: Iterable[str] | None, flag: str, form: str, example: str) -> Iterable[tuple[str, str]]:
    for text in texts or ():
        key, _, value = text.partition("=")
        if not key.strip() or not value.strip():
            raise InputError(f"{flag} {text!r} is not {form}. Write, for example, {flag} {example}.")
        yield key.strip(), value.strip()
