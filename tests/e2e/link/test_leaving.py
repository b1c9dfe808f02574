"""Only a goodbye ends a link or a lease: a job outlasts its tunnel, and yet a dead one frees its device at once.

The grace period is 60 seconds here, so whatever comes free within a test's patience has not waited for it.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest
from support import suites
from support.echo_link import EchoServer
from support.harness import YONDER, Process, Server, sanitizer_environment, wait_until
from support.pools import User
from support.restarts import compare_through_restarts
from support.tunnel import Tunnel

START = """
import ctypes, json, os, sys, time, zlib
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
size = ctypes.c_size_t(3 << 20)
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
"""

# Each result depends on every copy before it.
WORKLOAD = """
data = ctypes.create_string_buffer(bytes(range(256)) * (size.value // 256), size.value)
def step():
    assert cuda.cuMemcpyHtoD_v2(address, data, size) == 0
    assert cuda.cuMemsetD32_v2(address, zlib.crc32(data), ctypes.c_size_t(9)) == 0
    ctypes.memset(data, 0, size.value)
    assert cuda.cuMemcpyDtoH_v2(data, address, size) == 0
    return zlib.crc32(data)
line = "2"
while line:
    start = time.monotonic()
    results = [step() for _ in range(int(line))]
    seconds = (time.monotonic() - start) / len(results)
    print(json.dumps({"steps": len(results), "seconds": seconds, "results": results}), flush=True)
    line = sys.stdin.readline()
"""

ENDINGS = {
    "exit": "sys.exit()",
    "_exit": "os._exit(0)",
    "kill": "os.kill(os.getpid(), 9)",
    "exec": "os.execvp('cat', ['cat'])",
    "fork": "os.fork() and os._exit(0); sys.stdin.read()",
}


def python(text):
    return [sys.executable, "-c", START + text]


def ending(name):
    return python(f"print('ready', flush=True); sys.stdin.readline(); {ENDINGS[name]}")


def watchdogs(server_address):
    """The ids of the watchdogs whose holders were told of this server."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().rstrip(b"\0") == b"lease-watchdog":
                variables = (process / "environ").read_bytes().split(b"\0")
                found += [int(process.name)] * (f"YONDER_SERVERS={server_address}".encode() in variables)
    return found


@pytest.fixture
def node(key):
    with Server(key, "--device", "cpu", "--warm", "0", "--transport", "tcp") as server:
        server.direct = User(key, server.address)
        yield server


@pytest.fixture
def tunnel(node):
    with Tunnel(node.address) as relay:
        yield relay


@pytest.fixture
def user(node, tunnel):
    return User(node.key, tunnel.address, env={"YONDER_LOG": "info"})


def leased_environment(holder):
    holder.expect("YONDER_LEASE=.*\n")
    return {**sanitizer_environment(), **dict(line.split("=", 1) for line in holder.stdout().splitlines())}


def is_vacant(node):
    return not node.workers() and not node.direct.leases()


def test_a_program_gives_the_local_results_through_five_restarts(node):
    compare_through_restarts(node, "cpu", python(WORKLOAD), {})
    assert wait_until(lambda: is_vacant(node))


@pytest.mark.parametrize("role", ["ping", "nvml"])
def test_a_link_with_no_lease_outlasts_its_tunnel(tmp_path, key, role):
    with (
        EchoServer(tmp_path, key, "--transport", "tcp") as server,
        Tunnel(server.address) as tunnel,
        server.client(role, YONDER_SERVERS=tunnel.address) as client,
    ):
        client.expect("ready")
        tunnel.restart("closes")
        client.tell("back")
        client.expect("echo back")
        assert client.finish().returncode == 0
        assert wait_until(lambda: not server.workers())


@pytest.mark.parametrize("meanwhile", ["refuses", "closes", "complains"])
def test_a_lease_outlasts_its_tunnel_and_a_process_may_start_meanwhile(node, tunnel, user, meanwhile):
    with user.start("lease", "--exclusive") as holder:
        env = leased_environment(holder)
        tunnel.kill() if meanwhile == "refuses" else tunnel.start(meanwhile)
        with Process([suites.program("steps"), "launches"], env) as program:
            program.expect("Trying again for up to 60 seconds")
            assert len(node.direct.leases()) == 1
            tunnel.start()
            program.tell(1)
            assert program.finish().returncode == 0
        holder.expect("resumed the lease")
        assert holder.finish().returncode == 0
    assert wait_until(lambda: is_vacant(node))


def test_a_run_in_a_queue_outlasts_its_tunnel(node, tunnel, user):
    with node.direct.holding("--exclusive") as holder, user.queueing(1) as waiter:
        tunnel.restart("closes", 0.3)
        tunnel.restart("refuses", 0.3)
        holder.finish()
        waiter.expect("held")
        assert waiter.finish().returncode == 0


@pytest.mark.parametrize("name", ENDINGS)
def test_a_process_of_a_run_frees_its_worker_however_it_ends(node, user, name):
    with user.start("run", "sh", "-c", '"$@"; cat', "sh", *ending(name)) as job:
        job.expect("ready")
        assert node.workers()
        job.tell()
        assert wait_until(lambda: not node.workers())
        assert len(node.direct.leases()) == 1


@pytest.mark.parametrize("name", ["exit", "kill"])
def test_a_process_under_yonder_lease_frees_its_worker(node, user, name):
    with user.start("lease") as holder, Process(ending(name), leased_environment(holder)) as program:
        program.expect("ready")
        program.tell()
        assert wait_until(lambda: not node.workers())
        assert len(node.direct.leases()) == 1


def test_a_process_with_no_lease_says_goodbye_as_it_exits(node, tunnel):
    with Process(ending("exit"), {**node.client_environment(), "YONDER_SERVERS": tunnel.address}) as program:
        assert program.finish().stdout == "ready\n"
        assert wait_until(lambda: is_vacant(node))


def test_the_exit_of_a_forked_child_is_not_its_parents(user):
    text = "os.fork() or sys.exit(); os.wait(); time.sleep(0.2); assert cuda.cuMemFree_v2(address) == 0"
    user.do("run", *python(text))


@pytest.mark.parametrize("when", ["connected", "in an outage"])
@pytest.mark.parametrize("victim", ["the program", "yonder run", "the process group"])
def test_a_killed_run_frees_its_lease_and_leaves_no_watchdog(node, tunnel, user, victim, when):
    with user.start("run", "--exclusive", suites.program("steps"), "endless") as job:
        job.expect("launched")
        assert len(watchdogs(tunnel.address)) == 1
        run = job.popen.pid
        (program,) = map(int, Path(f"/proc/{run}/task/{run}/children").read_text().split())
        if when == "in an outage":
            tunnel.kill()
        os.kill({"the program": program, "yonder run": run, "the process group": -run}[victim], signal.SIGKILL)
        job.finish()
        if when == "in an outage":
            assert node.workers()
            tunnel.start()
        assert wait_until(lambda: is_vacant(node))
        assert wait_until(lambda: not watchdogs(tunnel.address))


def test_a_process_that_outlives_a_killed_holder_keeps_its_grace(node, tunnel, user):
    with (
        user.start("lease") as holder,
        Process([suites.program("steps"), "launches"], leased_environment(holder)) as job,
    ):
        job.expect("ready")
        holder.kill()
        tunnel.restart("refuses", 4)  # longer than a released lease's workers wait
        job.tell(1)
        job.expect("done 1")
        job.kill()
        assert wait_until(lambda: is_vacant(node))


def test_releasing_a_lease_frees_a_killed_process_that_the_watchdog_cannot_see(node, user):
    """A process on another machine, or in a container with its own network, finds no watchdog either."""
    with user.start("lease") as holder:
        env = leased_environment(holder)
        (watchdog,) = watchdogs(user.servers)
        os.kill(watchdog, signal.SIGKILL)
        with Process(ending("kill"), env) as program:
            assert program.finish().stdout == "ready\n"
        assert node.workers()
        holder.finish()
    assert wait_until(lambda: is_vacant(node))


def test_a_server_that_is_interrupted_ends_its_jobs_at_once(node, user):
    with user.start("run", suites.program("steps"), "launches") as job:
        job.expect("ready")
        node.process.popen.send_signal(signal.SIGINT)
        node.process.finish()
        job.tell(1)
        assert job.finish(20).returncode == 3


@pytest.mark.parametrize("transport", ["tcp", "shm"])
@pytest.mark.parametrize("leased", [False, True], ids=["bare", "run"])
def test_every_limit_on_open_files_works_or_is_named_at_once(key, transport, leased):
    with Server(key, "--device", "cpu", "--warm", "0") as server:
        env = {**server.client_environment(), "YONDER_TRANSPORT": transport}
        command = [*([YONDER, "run"] if leased else []), *python(WORKLOAD)]
        for limit in range(4, 64):
            with Process(["prlimit", f"--nofile={limit}", *command], env) as program:
                result = program.finish(30)
            if result.returncode == 0:
                break
            assert not result.timed_out and "Too many open files" in result.stderr, (limit, result)
        assert result.returncode == 0 and limit > 4
        assert wait_until(lambda: not server.workers())
