"""What can be seen of a project's evaluator: its settings, and the files and variables that its code leads to.

Imports are followed by name, in any language: a file is reached if a reached text has its name as a word. That takes
in too much rather than too little. Installed packages and remote models are not seen.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from hashlib import file_digest
from pathlib import Path

from curricle.core.records import digest
from curricle.core.secrets import keys_in
from curricle.curriculum.recheck import WRITTEN_AT
from curricle.project import CONFIG_NAME
from curricle.project.config import RolloutTable

_SCORING = {"function", "command", "gaia2", "terminal_bench", "outages", "failures", "timeout"}
_CODE = {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".go", ".rs", ".java", ".r", ".jl", ".pl", ".php"}
# Not text or tables, which a rollout is as likely to write as to read.
_SETTINGS = {".json", ".toml", ".yaml", ".yml", ".ini", ".cfg"}
_IMPLIED = {"__init__", "__main__", "index", "src", "lib"}
_CHOOSES_A_MODEL = re.compile(r"MODEL|DEPLOYMENT|BASE_URL|API_BASE")
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"[\w.-]+")
_READ_BYTES = 2**20


def evaluator_parts(table: RolloutTable, folder: Path, skipped: Collection[Path]) -> dict[str, str]:
    """A digest of each part, by name. `skipped` are the harness, the tasks and whatever else is known apart."""
    parts = {"[rollout]": digest(repr(table.model_dump(include=_SCORING)))}
    named = table.command or [(table.function or "").rpartition(":")[0]]
    scripts = [folder / word for word in named if Path(word).suffix in _CODE and os.path.isfile(folder / word)]
    seen = {path.resolve() for path in (*skipped, folder / CONFIG_NAME)}
    waiting = [path for root in {folder, *(script.parent for script in scripts)} for path in _listing(root)]
    words = _IMPLIED | _words(" ".join(named))
    while reached := {path for path in waiting if _is_named(path, words)}:
        waiting = [path for path in waiting if path not in reached]
        for path in sorted(reached):
            if path.resolve() in seen or os.path.exists(path / "pyvenv.cfg"):
                continue
            seen.add(path.resolve())
            if os.path.isdir(path):
                waiting += _listing(path)
            elif os.path.isfile(path) and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    part = file_digest(file, "sha256").hexdigest()[:16]
                    if path.suffix.lower() == ".json":  # It may as well be a cache that the rollouts write.
                        part += f"{WRITTEN_AT}{path.stat().st_mtime}"
                    else:
                        file.seek(0)
                        words |= _words(file.read(_READ_BYTES).decode(errors="ignore"))
                parts[os.path.relpath(path, folder)] = part
    for name, value in os.environ.items():
        # Keys are left out, since changing one does not change any score.
        if (_CHOOSES_A_MODEL.search(name) or (name.isupper() and name in words)) and not keys_in(value):
            parts[f"${name}"] = digest(value)
    return parts


def _words(text: str) -> set[str]:
    return {*_WORD.findall(text), *_NAME.findall(text)}


def _listing(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if os.access(folder, os.R_OK) else []


def _is_named(path: Path, words: Collection[str]) -> bool:
    suffix = path.suffix.lower()
    if path.name in words:
        return suffix in _CODE | _SETTINGS or os.access(path, os.X_OK)  # A folder counts as executable.
    return suffix in _CODE and path.stem in words
