"""A harness as a folder of text files, which come back with the bytes and executable bits that they had."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from curricle.core.errors import InputError
from curricle.core.records import MODE, Harness, texts

MAX_FILES = 1000
MAX_BYTES = 10 * 2**20
# What version control, editors and interpreters leave behind.
_LEFTOVERS = (
    *(".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "*.pyc", ".*_cache", ".ipynb_checkpoints"),
    *(".DS_Store", "._*", "Thumbs.db", "desktop.ini", "*~", ".*.sw?", ".#*"),
)
_CLUTTER = (*_LEFTOVERS, ".env", ".env.*")  # Where people keep their keys.
_UNICODE = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # UTF-32's mark starts with UTF-16's.
_BOM = "\ufeff"
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class _Mode:
    """What a file has beside its text, in which every line ends with \\n."""

    executable: bool = False
    encoding: str = "utf-8"
    bom: bool = False
    line_ends: Sequence[str] = ()
    """The one kind that the file has, or if they differ, each line's. Empty for \\n alone."""

    def encode(self, text: str) -> bytes:
        if ends := self.line_ends:
            if len(ends) != (lines := len(_LINE_END.findall(text))):
                ends = [max(sorted(set(ends)), key=ends.count)] * lines
            each = iter(ends)
            text = _LINE_END.sub(lambda _: next(each), text)
        return (_BOM * self.bom + text).encode(self.encoding, "replace")


def is_clutter(name: str, patterns: Sequence[str] = _CLUTTER) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def list_files(folder: Path, *, with_env: bool = False) -> Iterator[str]:
    """Relative names, sorted within each folder. A link to a folder is listed, not entered."""
    for root, folders, files in os.walk(folder):
        links = [name for name in folders if Path(root, name).is_symlink()]
        folders[:] = sorted(name for name in folders if not is_clutter(name) and name not in links)
        for name in sorted([*files, *links]):
            if not is_clutter(name, _LEFTOVERS if with_env else _CLUTTER):
                yield Path(root, name).relative_to(folder).as_posix()


def read_harness(folder: Path, names: Collection[str] | None = None, written: Harness | None = None) -> Harness:
    """If the folder was `written` from a harness, a file that has not been touched since reads exactly as it was."""
    harness: Harness = {}
    size, written = 0, written or {}
    for count, name in enumerate(list_files(folder) if names is None else names, 1):
        path = folder / name
        if not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Move it out of the harness, or put a copy in its place.")
        size += path.stat().st_size
        if count > MAX_FILES or size > MAX_BYTES:
            raise InputError(
                f"{folder} holds more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MB. "
                "Keep only the files to optimize in the harness."
            )
        data, executable, mode = path.read_bytes(), bool(path.stat().st_mode & 0o100), _mode(written, name)
        if name in written and (data, executable) == (mode.encode(written[name]), mode.executable):
            harness[name] = written[name]
        else:
            harness[name], mode = _decode(path, data, executable)
        if unusual := {field: value for field, value in vars(mode).items() if value != getattr(_Mode, field)}:
            harness[name + MODE] = json.dumps(unusual)
    return harness


def _mode(harness: Harness, name: str) -> _Mode:
    return _Mode(**json.loads(harness.get(name + MODE, "{}")))


def _decode(path: Path, data: bytes, executable: bool) -> tuple[str, _Mode]:
    marked = next((encoding for encoding in _UNICODE if data.startswith(_BOM.encode(encoding))), None)
    if b"\0" in data and not marked:
        raise InputError(f"{path} is not a text file. Move it out of the harness.")
    try:
        text = data.decode(encoding := marked or "utf-8").removeprefix(_BOM)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid text: {error}. Save it as UTF-8.") from None
    ends = _LINE_END.findall(text)
    kept = ends if len(set(ends)) > 1 else [end for end in ends[:1] if end != "\n"]
    return _LINE_END.sub("\n", text), _Mode(executable, encoding, bool(marked), kept or ())


def unwritable(harness: Harness) -> str | None:
    """Why this harness cannot be written as a folder, if it cannot."""
    if not (harness := texts(harness)):
        return "it has no files"
    for name, text in harness.items():
        path = PurePosixPath(name)
        odd = any(part == ".." or len(part.encode("utf-8", "replace")) > 255 for part in path.parts)
        if odd or path.is_absolute() or not path.parts or str(path) != name or "\\" in name or not name.isprintable():
            return f"{name!r} is not a file name inside the harness"
        if any(map(is_clutter, path.parts)):
            return f"a harness cannot hold {name!r}"
        if any(str(parent) in harness for parent in path.parents):
            return f"{name!r} lies under a name that is also a file"
        if "\0" in text:
            return f"{name} is not text"
    if len(harness) > MAX_FILES or sum(map(len, harness.values())) > MAX_BYTES:
        return f"it holds more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MB"
    return None


def write_harness(harness: Harness, folder: Path) -> None:
    if problem := unwritable(harness):
        raise InputError(f"The harness cannot be written to {folder}: {problem}.")
    for name, text in texts(harness).items():
        path, mode = folder / name, _mode(harness, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(mode.encode(text))
        if mode.executable:
            path.chmod(path.stat().st_mode | 0o111)


@contextmanager
def scratch_copy(harness: Harness) -> Iterator[Path]:
    """The harness in a folder of its own, whose parent is scratch space too."""
    with tempfile.TemporaryDirectory(prefix="curricle-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "harness")
        write_harness(harness, folder)
        yield folder
