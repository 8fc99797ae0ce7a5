"""GAIA2's scenarios and their files, fetched from Hugging Face once."""

from __future__ import annotations

from pathlib import Path

from curricle.agent_benchmarks.tools import fetched_once
from curricle.core.errors import InputError, Outage
from curricle.gaia2._are import ask_are
from curricle.gaia2._scenarios import CAPABILITIES

FILES = "meta-agents-research-environments/gaia2_filesystem"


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
