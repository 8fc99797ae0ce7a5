"""Asks ARE, in its own environment, to do one job, and fetches GAIA2's scenarios and files once."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curricle.agent_benchmarks.tools import TOOL_ENV, Tool, fetched_once, last_words
from curricle.core.errors import InputError, Outage
from curricle.execution.process import run_command
from curricle.gaia2._scenarios import CAPABILITIES

ARE = Tool("ARE", "meta-agents-research-environments", "1.2.0", pythons=("3.11", "3.12"), command="gaia2")
FILES = "meta-agents-research-environments/gaia2_filesystem"


def ask_are(
    job: str, request: Mapping[str, Any], *, files: Path | None = None, timeout: float | None = None
) -> dict[str, Any]:
    """`files` holds the contents of the scenarios' files. Raises Outage if ARE ends without an answer."""
    with tempfile.TemporaryDirectory(prefix="curricle-are-", ignore_cleanup_errors=True) as scratch:
        answer = Path(scratch, "answer.json")
        env = {
            **TOOL_ENV,
            "PYTHONPATH": str(Path(__file__).parent),
            "TMPDIR": scratch,  # ARE leaves sandboxes behind.
            # By default ARE reads files from the Hub in mid-scenario, and takes them for empty if that fails.
            "DEMO_FS_PATH": str(files or Path(scratch, "no-files")),
            "OPENBLAS_NUM_THREADS": "1",
        }
        if job != "download":
            env["HF_HUB_OFFLINE"] = "1"
        # The request holds keys, so it goes through a pipe rather than a file or an argument.
        finished = run_command(
            [ARE.python(), "-m", "_inside_are", job, str(answer)],
            stdin=json.dumps(request),
            cwd=Path(scratch),
            env=env,
            timeout=timeout,
            max_output=2**16,
        )
        if not answer.exists():
            raise Outage("ARE hung and was stopped." if finished.timed_out else f"ARE ended: {last_words(finished, 2)}")
        return dict(json.loads(answer.read_text(encoding="utf-8")))


def download_scenarios(dataset: str, revision: str | None) -> Path:
    """`dataset` is a name on the Hub, or the path of a copy of its repository."""

    def fetch(folder: Path) -> None:
        request = {"dataset": dataset, "revision": revision, "capabilities": CAPABILITIES, "folder": str(folder)}
        try:
            ask_are("download", request)
        except Outage as error:
            raise InputError(
                f"Could not fetch {dataset}. {error}\nCheck the name and the connection, or set `scenarios`."
            ) from None

    return fetched_once(dataset, revision, fetch)


def download_files() -> Path:
    def fetch(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        try:
            snapshot_download(FILES, repo_type="dataset", allow_patterns="demo_filesystem/*", local_dir=folder)
            next((folder / "demo_filesystem").iterdir())
        except Exception as error:
            raise InputError(
                f"The scenarios have files, whose contents could not be fetched from {FILES} ({type(error).__name__}). "
                "Check the connection, or set `files` to a folder that holds them."
            ) from None

    return fetched_once(FILES, None, fetch) / "demo_filesystem"
