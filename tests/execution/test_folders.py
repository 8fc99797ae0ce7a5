"""A harness's files come back with the bytes and modes that they had."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.core.errors import InputError
from curricle.core.records import texts
from curricle.execution.folders import read_harness, scratch_copy

TEXTS = st.lists(st.sampled_from(["a", "é", "€", " ", "\n", "\r\n", "\r"]), max_size=8).map("".join)


@settings(deadline=None)
@given(TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.booleans())
def test_a_file_reads_as_plain_text_and_is_written_as_it_was(text, encoding, executable):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(data := text.encode(encoding))
        Path(folder, "file").chmod(0o755 if executable else 0o644)
        harness = read_harness(Path(folder))
    assert texts(harness) == {"file": text.replace("\r\n", "\n").replace("\r", "\n")}
    with scratch_copy(harness) as copy:
        assert os.listdir(copy) == ["file"]
        assert ((copy / "file").read_bytes(), os.access(copy / "file", os.X_OK)) == (data, executable)


@pytest.mark.parametrize(
    ("saved", "patched", "written"),
    [
        (b"\xef\xbb\xbfa\r\n", "a\nb\r\n", b"\xef\xbb\xbfa\r\nb\r\n"),
        (b"a\r\nb\r\nc\n", "a\nb\nc\nd\n", b"a\r\nb\r\nc\r\nd\r\n"),
        ("café".encode("utf-16"), "茶", "茶".encode("utf-16")),
    ],
)
def test_a_patched_text_is_saved_like_the_file_that_it_replaces(tmp_path, saved, patched, written):
    (tmp_path / "file").write_bytes(saved)
    with scratch_copy(read_harness(tmp_path) | {"file": patched}) as copy:
        assert (copy / "file").read_bytes() == written


@pytest.mark.parametrize("data", [b"caf\xe9", b"\x81\x8d", b"\xff\xfea"])
def test_a_file_in_no_known_encoding_is_refused_by_name(tmp_path, data):
    (tmp_path / "notes.txt").write_bytes(data)
    with pytest.raises(InputError, match=r"notes\.txt is not valid text: .* in position .* Save it as UTF-8"):
        read_harness(tmp_path)
