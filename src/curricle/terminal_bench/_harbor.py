"""Harbor, in its own environment: its command line, and the prompt template that is Terminus 2's harness."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Formatter

from curricle.agent_benchmarks.tools import TOOL_ENV, Tool, fetched_once, last_words
from curricle.core.errors import InputError
from curricle.core.records import Harness
from curricle.execution.process import Finished, run_command
from curricle.readers.text import read_text

HARBOR = Tool("Harbor", "harbor", "0.26.0", pythons=("3.12", "3.13"), command="terminal-bench")
_CLEANUP_SECONDS = 30  # When it is stopped, Harbor removes its containers.
TEMPLATE = "prompt_template.txt"
PLACEHOLDERS = ("{instruction}", "{terminal_state}")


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


def from_harbor(template: str) -> Harness:
    """With plain braces, since an optimizer that adds JSON or shell to a prompt does not double them."""
    return {TEMPLATE: template.format(instruction=PLACEHOLDERS[0], terminal_state=PLACEHOLDERS[1])}


def to_harbor(harness: Harness) -> str:
    """A template for `str.format`. One that is already written that way is left as it is."""
    text = harness[TEMPLATE]
    if _is_harbor_template(text):
        return text
    text = text.replace("{", "{{").replace("}", "}}")
    for placeholder in PLACEHOLDERS:
        text = text.replace(f"{{{placeholder}}}", placeholder)
    return text


def check_harness(harness: Harness) -> str | None:
    """Why Harbor could not run this harness as it is written, if it could not."""
    if TEMPLATE not in harness:
        return f"The harness has no {TEMPLATE}."
    if extra := sorted(harness.keys() - {TEMPLATE}):
        return f"Harbor would not read {extra[0]}. The harness is {TEMPLATE} alone."
    if dropped := [placeholder for placeholder in PLACEHOLDERS if placeholder not in harness[TEMPLATE]]:
        return f"{TEMPLATE} lacks {' and '.join(dropped)}. Harbor fills in these placeholders, so keep them."
    return None


def _is_harbor_template(text: str) -> bool:
    try:
        fields = {field for _, *rest in Formatter().parse(text) if (field := tuple(rest))[0] is not None}
    except ValueError:
        return False
    return fields == {(placeholder.strip("{}"), "", None) for placeholder in PLACEHOLDERS}
