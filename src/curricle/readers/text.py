"""Files as text. They are UTF-8, and packed if their name ends in `.gz`."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers import limits

_SAVE_AS = "Save it as UTF-8 text, and a spreadsheet as CSV UTF-8"


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: `.jsonl` for `RUNS.JSONL.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_file(path: Path, limit: int | None = None) -> None:
    """Refuse anything but a regular file within the limit, without reading it."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        if not str(path).isprintable():
            raise InputError(f"There is no file {str(path)!r}. Write a Windows path with forward slashes.") from None
        raise InputError(f"Cannot open {path}: {getattr(error, 'strerror', error)}. Check the path.") from None
    if not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}. Give a file.")
    if limit is not None and exceeds(path, limit):
        raise InputError(f"{path} is {limits.too_large(limit)}. Check that it is the right file, or split it.")


def exceeds(path: Path, size: int) -> bool:
    """Whether the file has more bytes than that, once unpacked."""
    with open_file(path) as file:
        file.seek(size)
        return bool(file.read(1))


def read_text(path: str | Path, limit: int = limits.FILE_SIZE) -> str:
    """The whole file, with `\\n` for every line end."""
    check_file(path := Path(path), limit)
    with open_file(path, "utf-8-sig") as file:
        try:
            return str(file.read())
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{place(path, line)}: {error}. {_SAVE_AS}.") from None


def read_lines(path: Path) -> Iterator[tuple[int, str | Unreadable]]:
    """Each line with its number and its line end. One that is too long or is not UTF-8 does not stop the rest."""
    number = 0
    with open_file(path) as file:
        while data := file.readline(limits.RECORD_SIZE + 1):
            if len(data) > limits.RECORD_SIZE:
                number += 1
                yield number, Unreadable(place(path, number), f"the line is {limits.too_large(limits.RECORD_SIZE)}")
                while data and not data.endswith(b"\n"):
                    data = file.readline(limits.MB)
                continue
            for line in data.splitlines(keepends=True):
                number += 1
                try:
                    yield number, line.decode("utf-8-sig")
                except UnicodeDecodeError as error:
                    yield number, Unreadable(place(path, number), f"{error}. {_SAVE_AS}")


def read_start(path: Path) -> bytes:
    """Enough of the file to tell its format."""
    with open_file(path) as file:
        return bytes(file.read(1 << 16))


def mentions(path: Path, text: str) -> bool:
    """Whether there is such a file, with the text near its start."""
    try:
        return text.encode() in read_start(path)
    except InputError:
        return False


@contextmanager
def open_file(path: Path, encoding: str | None = None) -> Iterator[Any]:
    """As bytes, unless there is an encoding."""
    check_file(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
