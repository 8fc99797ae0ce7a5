"""Finds task folders in Harbor's format."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.records import Item, digest
from curricle.readers.config import read_toml
from curricle.readers.text import read_text


def find_tasks(folder: Path) -> dict[str, Path]:
    """Every task at or under `folder`, by the name of its own folder."""
    tasks: dict[str, Path] = {}
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        children[:] = [] if "task.toml" in files else sorted(name for name in children if not name.startswith("."))
        if "task.toml" in files and tasks.setdefault(path.name, path).resolve() != path.resolve():
            raise InputError(f"{tasks[path.name]} and {path} are two tasks of one name. Rename or remove one.")
    if not tasks:
        raise InputError(f"{folder} holds no task. A task is a folder with task.toml, instruction.md and tests.")
    return tasks


def read_task(path: Path) -> Item:
    config = read_toml(path / "task.toml")
    if config.get("steps"):
        raise InputError(f"{path} is a task of several steps, which curricle cannot run. Take it out of the splits.")
    instruction = read_text(path / "instruction.md")
    tests = sorted(file for file in (path / "tests").rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    if not tests:
        raise InputError(f"{path} has no tests, so it cannot be scored. Add tests/test.sh, or leave the task out.")
    # The checksum and not the path, so that a run notices a changed task and survives a moved folder.
    checksum = digest([instruction, repr(config), [hashlib.sha256(file.read_bytes()).hexdigest() for file in tests]])
    metadata = config.get("metadata")
    category = str(metadata.get("category", "")) if isinstance(metadata, dict) else ""
    return Item(path.name, {"checksum": checksum}, instruction.strip(), category)
