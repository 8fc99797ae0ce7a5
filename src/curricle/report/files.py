"""Writing a report or an export, whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from curricle.core.errors import InputError
from curricle.store.database import FILE_NAME, Database


@contextmanager
def writing(output: Path, database: Database | None = None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A browser that reloads meanwhile sees the old file or the new one, and a failure leaves the old one."""
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give --output the name of a file.")
    target = output.resolve()
    if target.name.startswith(FILE_NAME) or (database and database.path and target == database.path.resolve()):
        raise InputError(f"{output} is named like a run's own file. Choose another --output.")
    is_stream = output.exists() and not output.is_file()  # Such as /dev/stdout, which cannot be replaced.
    draft = output if is_stream else target.with_name(f".curricle-{os.getpid()}.part")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding=encoding, errors="replace", newline="") as file:
            yield file
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    finally:
        if not is_stream and os.path.exists(draft):
            draft.unlink()


@contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """Gives a draft, which takes the name once it is whole."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists already, and nothing is overwritten. Give --output a new or empty folder.")
    target = output.resolve()
    draft = target.with_name(f".curricle-{os.getpid()}.part")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
