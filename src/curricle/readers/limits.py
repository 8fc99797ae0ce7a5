"""The limits that docs/files.md states. They stop a mistake from using up time or memory."""

MB = 1 << 20

CONFIG_SIZE = 1 * MB
RECORD_SIZE = 64 * MB
FILE_SIZE = 512 * MB
"""For a file that is held in memory. Traces in JSON Lines or CSV are streamed, and have no such limit."""

ROWS = 2_000_000
"""Of tasks or scores."""

NESTING = 100
LINES_ABOVE_HEADER = 50
UNREADABLE_AT_START = 10_000
"""With no trial among this many records, it is the wrong file."""


def too_large(limit: int) -> str:
    return f"larger than the limit of {limit // MB} MB"
