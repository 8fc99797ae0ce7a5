"""Keeps the model's linear algebra on one thread.

Its matrices are small, so waking a thread pool for each costs up to ten times the arithmetic.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The limit is process-wide, so overlapping callers would restore each other's setting.
_lock = threading.RLock()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """Also a decorator. The user's `evaluate` must never run under it."""
    with _lock, _pools().limit(limits=1):
        yield
