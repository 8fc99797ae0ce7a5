"""Benchmark tools pin versions that clash with ours and each other's, so each lives in an environment of its own."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from curricle.core.errors import CurricleError, InputError
from curricle.core.records import digest
from curricle.execution.process import Finished, run_command

TOOL_ENV = {
    # Neither tool may report home, nor fetch a price list at every start.
    "DO_NOT_TRACK": "1",
    "HARBOR_TELEMETRY": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    # Containers often forbid bytecode, and each rollout would then compile thousands of modules.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUTF8": "1",
}

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Where environments and downloads are kept. It can be deleted at any time between runs."""
    if chosen := os.environ.get("CURRICLE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "curricle"


def fetched_once(name: str, revision: str | None, fetch: Callable[[Path], None]) -> Path:
    """The folder that `fetch` fills. A download that was cut short is never taken for a whole one."""
    folder = cache_folder() / "downloads" / f"{Path(name).name}-{digest([name, revision], 8)}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            logger.warning("Fetching %s into %s.", name, folder)
            draft = Path(f"{folder}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            fetch(draft)
            draft.rename(folder)
    return folder


def last_words(finished: Finished, lines: int = 6) -> str:
    """The end of what a command printed, which is where it says what went wrong."""
    said = [line for line in (finished.stderr.strip() or finished.stdout).splitlines() if line.strip()]
    return "\n".join(said[-lines:])[-2000:] or f"exit code {finished.returncode}"


@dataclass(frozen=True)
class Tool:
    name: str
    package: str
    version: str
    pythons: Sequence[str]
    """The versions of Python that it installs on, the preferred one first."""
    command: str
    """Our command group for it, which is also the name of its extra."""

    @property
    def folder(self) -> Path:
        return cache_folder() / "environments" / f"{self.name.lower()}-{self.version}"

    @property
    def is_installed(self) -> bool:
        return (self.folder / ".installed").exists() and self._python.exists()

    @property
    def _python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def python(self) -> str:
        if not self.is_installed:
            raise InputError(f"{self.name} {self.version} is not set up yet. Run: curricle {self.command} setup")
        return str(self._python)

    def install(self, python: str | None = None) -> None:
        """Does nothing if it is there already. An install that was cut short is done again."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.folder}.lock"):
            if self.is_installed:
                return
            uv = self._uv()
            shutil.rmtree(self.folder, ignore_errors=True)
            for arguments in (
                ["venv", "--no-project", "--python", python or self._find_python(), str(self.folder)],
                ["pip", "install", "--python", str(self._python), f"{self.package}=={self.version}"],
            ):
                finished = run_command([uv, "--quiet", *arguments], cwd=self.folder.parent, env=TOOL_ENV)
                if finished.returncode:
                    raise CurricleError(
                        f"Could not install {self.name} {self.version}:\n{last_words(finished)}\n"
                        f"It needs Python {' or '.join(self.pythons)}; name one with --python PATH."
                    )
            (self.folder / ".installed").touch()

    def _uv(self) -> str:
        found = shutil.which("uv", path=os.path.dirname(sys.executable)) or shutil.which("uv")
        if found is None:
            raise InputError(
                f"Setting up {self.name} needs uv. Install curricle's {self.command} extra, or: pip install uv"
            )
        return found

    def _find_python(self) -> str:
        """An interpreter on this machine, or else a version for uv to find or download."""
        if f"{sys.version_info.major}.{sys.version_info.minor}" in self.pythons:
            return sys.executable
        # uv sees only pyenv's shims, which refuse to run a version that is not selected.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        found = (path for version in self.pythons for path in sorted(pyenv.glob(f"versions/{version}.*/bin/python")))
        return str(next(found, self.pythons[0]))
