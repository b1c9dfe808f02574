"""What a worker can reach, and what tenants can see of each other. All that is tried here is the test's own."""

import contextlib
import ctypes
import os
import pwd
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import suites
from support.echo_link import EchoServer
from support.harness import BUILD, YONDER, Process, Server, keygen, preloading, run, sanitizer_environment, wait_until
from support.pools import Node, tenant

HAS_LANDLOCK = ctypes.CDLL(None).syscall(444, 0, 0, 1) >= 1
needs_landlock = pytest.mark.skipif(not HAS_LANDLOCK, reason="this kernel has no Landlock")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root changes its workers' user")

WITHOUT_LANDLOCK = """
import ctypes, errno, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
assert seccomp.seccomp_rule_add(rules, 0x50000 | errno.ENOSYS, 444, 0) == seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@contextlib.contextmanager
def neighbours(folder, *flags):
    """Gives try(words) for the worker of one tenant, and things to try that are not its own. The workers stay the
    server's user, so that no file's mode helps."""
    keys = [keygen(folder / f"{name}.key") for name in ("ann", "bob")]
    config, ledger = folder / "yonder.conf", folder / "ledger.db"
    config.write_text(f"[tenant bob]\nkey = {keys[1]}\n")
    options = ["--config", config, "--ledger", ledger, "--worker-user", "root", *flags]
    # That the folder is on the PATH must not open what is secret in it.
    env = {"ECHO_WORKER": "curious", "PATH": f"{os.environ['PATH']}:{folder}"}
    with (
        EchoServer(folder / "root", keys[0], *options, env=env) as server,
        server.client("ping", YONDER_KEY=str(keys[1])) as bob,
        server.client("ping") as ann,
    ):
        bob.expect("ready")
        ann.expect("ready")
        other = server.process.expect(r"yonder-worker (\d+): .* tenant=bob")[1]
        module = folder / "root/cache/bob" / ("a" * 64)
        module.touch()

        def attempt(words):
            ann.tell(words)
            return server.process.expect(rf"{re.escape(words)}: (\w+)\n")[1]

        files = [*keys, config, ledger, module, module.parent, f"/proc/{server.process.popen.pid}/environ"]
        files += [f"/proc/{other}/{name}" for name in ("maps", "fd/2")]
        yield (
            attempt,
            [
                *(f"read {path}" for path in files),
                *(f"write {path}" for path in (ledger, module.with_name("planted"), folder / "new")),
                *(f"signal {pid}" for pid in (other, server.process.popen.pid)),
                "socket inet",
            ],
            other,
        )


@needs_landlock
def test_a_worker_reaches_only_its_own(tmp_path):
    with neighbours(tmp_path) as (attempt, foreign, other):
        assert [words for words in [*foreign, f"trace {other}"] if attempt(words) == "done"] == []
        attempt(f"chmod {tmp_path}/ann.key")
        assert (tmp_path / "ann.key").stat().st_mode & 0o777 == 0o600
        for words in (f"write {tmp_path}/root/cache/ann/own", "read /etc/passwd", "write /proc/self/comm"):
            assert attempt(words) == "done"
        assert re.search(r"core file size +0 +0", Path(f"/proc/{other}/limits").read_text())


def test_without_the_sandbox_all_that_is_within_reach(tmp_path):
    with neighbours(tmp_path, "--no-sandbox") as (attempt, foreign, _):
        assert [words for words in foreign if attempt(words) != "done"] == []


def test_a_kernel_without_landlock_costs_one_warning(tmp_path, key):
    prefix = [sys.executable, "-c", WITHOUT_LANDLOCK]
    with EchoServer(tmp_path, key, prefix=prefix, env={"ECHO_WORKER": "curious"}) as server:
        for _ in range(2):
            with server.client("ping") as client:
                client.tell(f"signal {server.process.popen.pid}")
                client.expect("echo signal")
        assert server.process.stderr().count("no Landlock") == 1
        assert server.process.stderr().count(": EPERM") == 2


@needs_root
def test_workers_are_nobody_even_from_a_folder_that_only_root_can_read(tmp_path, key):
    for part in ("bin/yonder", "lib/yonder/yonder-worker", "lib/yonder/libyonder-cpu.so"):
        (tmp_path / part).parent.mkdir(0o700, parents=True, exist_ok=True)
        Path(shutil.copy(BUILD / part, tmp_path / part)).chmod(0o700)
    command = [tmp_path / "bin/yonder", "serve", "--listen", "127.0.0.1:0", "--key", key, "--device", "cpu"]
    with Process([*command, "--warm", "0"], {"YONDER_LOG": "info"}) as server:
        address = server.expect(r"serving .* on (\S+)")[1]
        user = [YONDER, "run", "--server", address, "--key", key, suites.program("steps"), "launches"]
        with Process(user, sanitizer_environment()) as client:
            client.tell(3)
            client.expect("done 3")
            status = Path(f"/proc/{server.expect(r'worker ([0-9]+) serves')[1]}/status").read_text()
        server.popen.terminate()
        server.finish()
    assert re.search(rf"Uid:(\t{pwd.getpwnam('nobody').pw_uid}){{4}}\n", status)
    assert re.search(r"CapPrm:\t0+\n(?s:.*)NoNewPrivs:\t1\nSeccomp:\t2", status)


@needs_root
def test_an_unknown_user_is_refused(key):
    result = run([YONDER, "serve", "--listen", "127.0.0.1:0", "--key", key, "--device", "cpu", "--worker-user", "no-1"])
    assert result.returncode == 2 and re.fullmatch(r'yonder: .*"no-1".*--worker-user\.\n', result.stderr), result


def test_a_handle_opens_for_its_tenant_alone_and_a_key_changes_under_it(tmp_path):
    program = ["run", sys.executable, Path(__file__).with_name("ipc_handles.py")]
    with Node(tmp_path, tenant("ann") + tenant("bob")) as node, node.user("ann").start(*program) as owner:
        handle = owner.expect(r"handle (\w+)\n")[1]
        assert node.user("bob").do(*program, handle).startswith("refused")
        node.reload("[tenant ann]\nkey = ann\nkey = ann.new\n")
        assert node.user("ann.new").do(*program, handle) == "holds 42\n"
        assert "refused key" in node.user("bob").refusal()
        node.reload("[tenant ann]\nkey = ann.new\n")
        assert wait_until(lambda: not node.workers())
        assert "refused key" in node.user("ann").refusal()


def test_a_warm_worker_serves_only_the_tenant_that_it_was_started_for(tmp_path, key):
    other = keygen(tmp_path / "bob.key")
    (tmp_path / "yonder.conf").write_text(f"[tenant bob]\nkey = {other}\n")
    with EchoServer(tmp_path / "root", key, "--config", tmp_path / "yonder.conf", "--warm", "1") as server:
        (first,) = server.workers()
        assert server.echo("ping").returncode == 0
        assert wait_until(lambda: len(server.workers()) == 1 and first not in server.workers())
        assert server.echo("ping").returncode == 0
        assert re.findall(r"warm=\d tenant=\w+", server.process.stderr()) == ["warm=0 tenant=lab", "warm=1 tenant=lab"]


def test_a_workers_scratch_folder_goes_with_it(tmp_path, key):
    with EchoServer(tmp_path, key) as server:
        with server.client("ping") as client:
            client.expect("ready")
            (worker,) = server.workers()
            scratch = Path(re.search("TMPDIR=([^\0]+)", Path(f"/proc/{worker}/environ").read_text())[1])
            assert scratch.name.startswith("yonder-worker-")
            (scratch / "deep/er").mkdir(parents=True)
            (scratch / "deep/link").symlink_to(tmp_path)
            os.kill(worker, signal.SIGKILL)
        assert wait_until(lambda: not scratch.exists())
        assert server.yonder.exists()


def test_the_server_starts_workers_without_forking_its_threads(key):
    with Server(key, "--device", "cpu", "--warm", "0", env=preloading("no_threaded_fork")) as server:
        assert len(list(Path(f"/proc/{server.process.popen.pid}/task").iterdir())) > 1
        result = server.run([suites.program("processes"), "calls_work_in_an_exit_handler"])
        assert result.returncode == 0, (result, server.process.stderr())
