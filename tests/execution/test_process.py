import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from projects import is_running, wait_until

from curricle.core.errors import InputError
from curricle.execution.process import interrupt_all, run_command

LEAVES_A_CHILD = ["sh", "-c", "sleep 600 & echo $! > pid.part; mv pid.part pid; wait"]


def test_gives_both_streams_the_status_and_the_added_environment():
    end = run_command(["sh", "-c", 'cat; echo "$EXTRA" >&2; exit 3'], stdin="héllo", env={"EXTRA": "$(x)"})
    assert (end.returncode, end.stdout, end.stderr, end.timed_out) == (3, "héllo", "$(x)\n", False)


def test_a_timeout_ends_grandchildren_too(tmp_path):
    assert run_command(LEAVES_A_CHILD, cwd=tmp_path, timeout=1).timed_out
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_command_that_ignores_sigterm_is_killed_after_its_grace():
    end = run_command(["sh", "-c", "trap '' TERM; sleep 600"], timeout=1, grace=0.1)
    assert (end.timed_out, end.returncode) == (True, -9)


def test_a_command_may_clean_up_within_its_grace():
    end = run_command(["sh", "-c", "trap 'sleep 0.2; echo tidy; exit' TERM; sleep 600 & wait"], timeout=1, grace=60)
    assert end.stdout == "tidy\n"


def test_a_background_process_does_not_hold_up_the_result():
    end = run_command(["sh", "-c", "sleep 600 & echo $!"])
    wait_until(lambda: not is_running(int(end.stdout)))


def test_keeps_the_end_of_a_flood_and_survives_unread_input():
    end = run_command(["sh", "-c", "head -c 5000000 /dev/zero; echo end"], stdin="x" * 10**6, max_output=4)
    assert (end.stdout, end.truncated) == ("end\n", True)


def test_a_missing_program_is_named():
    with pytest.raises(InputError, match="no-such-program"):
        run_command(["no-such-program"])


def test_an_interrupted_command_gives_no_result(tmp_path):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_command, LEAVES_A_CHILD, cwd=tmp_path)
        wait_until((tmp_path / "pid").exists)
        time.sleep(0.1)
        interrupt_all()
        assert isinstance(future.exception(), KeyboardInterrupt)


def test_children_end_when_their_caller_is_killed(tmp_path):
    script = f"from curricle.execution.process import run_command; run_command({LEAVES_A_CHILD!r})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as caller:
        wait_until((tmp_path / "pid").exists)
        time.sleep(0.2)
        caller.kill()
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_without_process_groups_a_timeout_has_taskkill_end_the_tree(tmp_path, monkeypatch):
    (tmp_path / "taskkill").write_text(f'#!/bin/sh\necho "$1 $2 $3" > {tmp_path}/asked; kill "$4"\n')
    (tmp_path / "taskkill").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("curricle.execution.process._HAS_GROUPS", False)
    assert run_command(["sleep", "600"], timeout=0.1).timed_out
    assert (tmp_path / "asked").read_text() == "/F /T /PID\n"
