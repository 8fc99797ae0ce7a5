"""An optimizer's own objects, kept so that a resumed run can hand them back."""

from __future__ import annotations

import io
import json
import pickle
import zlib
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

from curricle.core.secrets import redact_bytes

# A pickle names each class by its module. These held the public records and errors in formats 1 and 2.
_MOVED = {"curricle._records": "curricle.core.records", "curricle._errors": "curricle.core.errors"}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


class _Forgiving(cloudpickle.Pickler):
    """Leaves out the members that no pickle can hold, such as locks and connections, and keeps the rest."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or isinstance(value, type | FunctionType):
            return reduced
        try:
            reduce = self.dispatch_table.get(type(value))
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            return type(None), ()


def pack(value: Any) -> bytes | None:
    """JSON where that loses nothing, otherwise a pickle. None if neither can hold the value."""
    try:
        return zlib.compress(redact_bytes(_serialised(value)), 1)
    except Exception:
        return None


def _serialised(value: Any) -> bytes:
    with suppress(RecursionError):
        if _is_plain(value):
            return json.dumps(value).encode()
    # The standard pickle names a script's classes, where cloudpickle would copy them and so break isinstance.
    with suppress(Exception):
        return pickle.dumps(value)
    file = io.BytesIO()
    _Forgiving(file).dump(value)
    return file.getvalue()


def unpack(packed: bytes | None) -> Any:
    """None if the value was not kept, or its classes no longer exist."""
    if packed is None:
        return None
    try:
        data = zlib.decompress(packed)
        return _Unpickler(io.BytesIO(data)).load() if data.startswith(pickle.PROTO) else json.loads(data)
    except Exception:
        return None


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(member) for key, member in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return value is None or type(value) in (str, int, float, bool)
