"""The commands that run a program stop and end with it, and leave nothing behind."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.harness import YONDER, environment, sanitizer_environment, wait_until
from support.pools import User

WAITS = ["sh", "-c", "echo program $$; read line; exit 3"]
PTRACE_CONT, PTRACE_SEIZE, PTRACE_O_TRACEEXIT, WAIT_FOR_THREADS = 7, 0x4206, 0x40, 0x40000000


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("command", [["run", "--explain"], ["doctor"]])
def test_a_signal_ends_the_program_and_leaves_no_files(server, tmp_path, command, send):
    with User(server.key, server.address).start(*command, "--", *WAITS, TMPDIR=tmp_path) as process:
        program = Path("/proc", process.expect(r"program (\d+)")[1])
        assert list(tmp_path.iterdir())
        send(process.popen.pid, signal.SIGTERM)
        assert process.popen.wait(30) != 0
        assert not program.exists() and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["run"], ["run", "--", YONDER, "run"], ["doctor"]])
def test_the_shell_sees_a_job_stop_and_can_continue_it(server, command):
    """As a shell's job, it has a process group but no session of its own, without which SIGTSTP is discarded."""
    env = environment({**sanitizer_environment(), "YONDER_SERVERS": server.address, "YONDER_KEY": str(server.key)})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([YONDER, *command, "--", *WAITS], env=env, text=True, preexec_fn=os.setpgrp, **pipes) as job:
        assert any(line.startswith("program ") for line in job.stdout)
        os.killpg(job.pid, signal.SIGTSTP)
        stopped = wait_until(lambda: os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WNOHANG))
        os.killpg(job.pid, signal.SIGCONT)
        output, _ = job.communicate("\n", 30)
    assert stopped
    assert "ended with status 3" in output if command == ["doctor"] else job.returncode == 3


def test_a_private_server_cleans_up_before_the_last_thread_of_a_killed_run_has_gone(tmp_path):
    """A tracer holds that thread at its exit, as a busy machine may."""
    ptrace = ctypes.CDLL(None).ptrace
    with User(None, None).start("run", "--device", "cpu", "--", *WAITS, TMPDIR=tmp_path) as process:
        process.expect("program")
        pid = process.popen.pid
        (thread,) = {int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()} - {pid}
        assert list(tmp_path.iterdir())
        assert ptrace(PTRACE_SEIZE, thread, None, ctypes.c_long(PTRACE_O_TRACEEXIT)) == 0
        process.popen.kill()
        is_clean = wait_until(lambda: not list(tmp_path.iterdir()), 30)
        while os.WIFSTOPPED(os.waitpid(thread, WAIT_FOR_THREADS)[1]):
            ptrace(PTRACE_CONT, thread, None, None)
    assert is_clean
