"""Finds the Python object that a config names as `file.py:name` or `package.module:name`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from curricle.core.errors import InputError, suggest
from curricle.core.outages import is_outage


def load_callable(reference: str, folder: Path) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{reference!r} does not name a function. Write it as file.py:function or module:function.")
    if source.endswith(".py") and not (folder / source).is_file():
        raise InputError(f"{reference!r} names {folder / source}, which does not exist.")
    _add_to_path(folder)
    try:
        module = _import_file(folder / source) if source.endswith(".py") else import_module(source)
    except (Exception, SystemExit) as error:
        advice = "Check the network, then run the same command again." if is_outage(error) else "Fix it and run again."
        raise InputError(f"Importing {source} failed with {describe(error)}\n{advice}") from None
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{source} has no function {name!r}. {suggest(name, functions) if functions else ''}".strip())
    return found


def describe(error: BaseException) -> str:
    """The error and the place it was raised, on one line if its message allows."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(__file__).parents[1])]
    own = [frame for frame in outside if not frame.filename.startswith((sys.prefix, sys.base_prefix))]
    place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in own[-1:])
    return f"{type(error).__name__}: {error}{place}"


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    _add_to_path(path.parent)
    # A file called random.py must not replace the module of that name.
    for name in (path.stem, f"{path.stem}_{abs(hash(path))}"):
        if name not in sys.modules:
            break
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
