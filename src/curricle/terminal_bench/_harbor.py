"""Harbor's command line, in its own environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from curricle.agent_benchmarks.tools import TOOL_ENV, Tool, fetched_once, last_words
from curricle.core.errors import InputError
from curricle.execution.process import Finished, run_command
from curricle.readers.text import read_text

HARBOR = Tool("Harbor", "harbor", "0.26.0", pythons=("3.12", "3.13"), command="terminal-bench")
_CLEANUP_SECONDS = 30  # When it is stopped, Harbor removes its containers.


def run_harbor(
    arguments: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> Finished:
    command = [str(Path(HARBOR.python()).with_name("harbor")), *arguments]
    plain = {"COLUMNS": "400", "NO_COLOR": "1", "TYPER_STANDARD_TRACEBACK": "1"}
    env = {**TOOL_ENV, **plain, **(env or {})}
    # Any question that Harbor asks is answered with no.
    return run_command(
        command, stdin="n\n", cwd=cwd, env=env, timeout=timeout, max_output=2**16, grace=_CLEANUP_SECONDS
    )


def stock_template() -> str:
    pattern = "[Ll]ib/**/site-packages/harbor/agents/terminus_2/templates/terminus-json-plain.txt"
    return read_text(next(Path(HARBOR.python()).parents[1].glob(pattern)))


def download_tasks(dataset: str, registry: Path | None) -> Path:
    def fetch(folder: Path) -> None:
        source = ["--registry-path", str(registry)] if registry else []
        finished = run_harbor(["download", *source, "--output-dir", str(folder), "--", dataset], folder.parent)
        if finished.returncode or not any(folder.rglob("task.toml")):
            raise InputError(
                f"Harbor could not fetch {dataset}: {last_words(finished, 2)}\n"
                "Check the name and the connection, or set `tasks` to a folder."
            )

    return fetched_once(dataset, str(registry) if registry else None, fetch)
