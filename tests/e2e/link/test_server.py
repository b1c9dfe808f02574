"""Admission, lanes and the life of workers, with workers that only echo."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.echo_link import HELLO, EchoServer, read_to_end, tap
from support.harness import keygen, wait_until

TRANSPORTS = {
    "shm": {},
    "tcp": {"YONDER_TRANSPORT": "tcp"},
    "tcp-unencrypted": {"YONDER_TRANSPORT": "tcp", "YONDER_NO_ENCRYPT": "1"},
}


@pytest.fixture
def serve(tmp_path, key):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(EchoServer(tmp_path / "root", key, *flags, **options))


def descriptors(pid):
    return {int(entry.name): os.readlink(entry) for entry in Path(f"/proc/{pid}/fd").iterdir()}


def descriptor_count(server):
    return len(os.listdir(f"/proc/{server.process.popen.pid}/fd"))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_lanes_carry_bytes_both_ways(serve, transport):
    result = serve("--no-encrypt").echo("lanes", "9", **TRANSPORTS[transport])
    assert (result.returncode, result.stdout, result.stderr) == (0, f"ready {transport}\n", "")


def test_ipv6(serve):
    if "00000000000000000000000000000001" not in Path("/proc/net/if_inet6").read_text():
        pytest.skip("loopback has no IPv6 address")
    assert serve("--transport", "tcp", host="[::1]").echo("lanes", "1").stdout == "ready tcp\n"


@pytest.mark.parametrize("transport", ["tcp", "tcp-unencrypted"])
def test_only_no_encrypt_shows_the_bytes(serve, transport):
    server = serve("--no-encrypt")
    with tap(server) as (address, recordings):
        with server.client("ping", YONDER_SERVERS=address, **TRANSPORTS[transport]) as client:
            client.tell("attack at dawn")
            client.expect("echo attack at dawn")
        assert (b"attack at dawn" in b"".join(recordings)) == (transport == "tcp-unencrypted")


def test_no_encrypt_still_needs_the_key(serve, tmp_path):
    other = keygen(tmp_path / "lab.key")
    result = serve("--no-encrypt").echo("ping", YONDER_KEY=str(other), **TRANSPORTS["tcp-unencrypted"])
    assert result.stdout == "EKEYREJECTED\n"


def test_a_claim_cannot_be_replayed_or_altered(serve):
    server = serve("--transport", "tcp")
    with tap(server) as (address, recordings), server.client("ping", YONDER_SERVERS=address) as client:
        client.expect("ready")
        claim = bytes(recordings[1][: HELLO.size + 48])
        later_attempt = claim[:28] + b"\x09" + claim[29:]
        goodbye = claim[:32] + b"\x21" + claim[33:]
        for opening in (claim, later_attempt, goodbye):
            with server.connect() as connection:
                connection.sendall(opening)
                assert HELLO.unpack(read_to_end(connection))[3] == 2
        client.tell("unharmed")
        client.expect("echo unharmed")


def test_a_socket_file_carries_shared_memory_and_replaces_a_dead_one(tmp_path, key):
    path = tmp_path / "shm"
    with EchoServer(tmp_path / "first", key, "--shm-socket", path) as first:
        first.process.kill()
    with EchoServer(tmp_path / "second", key, "--shm-socket", path) as server:
        assert server.echo("lanes", "1").stdout == "ready shm\n"
        path.rename(tmp_path / "out-of-reach")
        assert server.echo("lanes", "1").stdout == "ready tcp\n"
        assert "cannot share memory" in server.echo("lanes", "1", YONDER_TRANSPORT="shm").stderr


@pytest.mark.parametrize(("role", "program"), [("ping", "yonder-worker"), ("nvml", "yonder-nvml-worker")])
def test_what_a_worker_starts_with(serve, tmp_path, role, program):
    root = tmp_path / "root"
    env = {"LD_LIBRARY_PATH": f"/a:{root}/lib/yonder/client/:/b", "YONDER_KEY": "secret.key"}
    server = serve("--worker-user", "root", env=env)
    with server.client(role, **TRANSPORTS["tcp"]) as client:
        client.expect("ready")
        (worker,) = server.workers()
        driver, cache = root / "lib/yonder/libyonder-cpu.so", root / "cache/lab"
        assert f"{program} {worker}: driver={driver} warm=0 tenant=lab cache={cache}\n" in server.process.stderr()
        assert cache.stat().st_mode & 0o777 == 0o700
        variables = Path(f"/proc/{worker}/environ").read_text().split("\0")
        assert "LD_LIBRARY_PATH=/a:/b" in variables
        assert "YONDER_KEY=secret.key" not in variables
        wait_until(lambda: len(os.listdir(f"/proc/{worker}/fd")) == 7)
        files = descriptors(worker)
        assert files[0] == files[1] == "/dev/null"
        assert (
            len(files) == 7
        )  # with standard error, the server's channel, one lane, the acknowledgement channel and an eventfd


@pytest.mark.parametrize("manner", ["plain", "stuck"])
def test_a_killed_client_leaves_nothing_behind(serve, manner):
    server = serve(env={"ECHO_WORKER": manner})
    before = descriptor_count(server)
    with server.client("ping") as victim, server.client("ping") as neighbour:
        victim.expect("ready")
        neighbour.expect("ready")
        victim.kill()
        assert wait_until(lambda: len(server.workers()) == 1)
        neighbour.tell("unharmed")
        neighbour.expect("echo unharmed")
    assert wait_until(lambda: not server.workers() and descriptor_count(server) == before)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_forked_child_neither_harms_nor_holds_the_link(serve, transport):
    server = serve()
    with server.client("fork", **TRANSPORTS[transport]) as client:
        child = int(client.expect(r"child (\d+)\necho still here")[1])
        assert wait_until(lambda: not server.workers())
        assert not [target for target in descriptors(child).values() if target.startswith("socket:")]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("call", ["send", "receive", "wait", "spin"])
def test_a_killed_server_ends_every_call(serve, transport, call):
    server = serve("--no-encrypt", env={"ECHO_WORKER": "deaf"})
    with server.client(call, YONDER_GRACE="3", **TRANSPORTS[transport]) as client:
        client.expect("ready")
        server.process.popen.kill()
        assert client.finish(20).stdout.endswith("lost\n")


def test_a_vanished_peer_is_noticed_and_a_deaf_one_is_not_dropped(tmp_path, key):
    if subprocess.run(["unshare", "--net", "--map-root-user", "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a network namespace")
    isolate = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    hasty = {"YONDER_GRACE": "3"}
    with contextlib.ExitStack() as stack:

        def start(name, prefix):
            options = {"env": {"ECHO_WORKER": "deaf", **hasty}, "prefix": prefix}
            return stack.enter_context(EchoServer(tmp_path / name, key, "--transport", "tcp", **options))

        deaf, cut = start("deaf", []), start("cut", isolate)
        enter = ["nsenter", "--net", "--user", "--preserve-credentials", "--target", str(cut.process.popen.pid)]
        patient = stack.enter_context(deaf.client("send", **hasty))
        patient.expect("ready")
        clients = [stack.enter_context(cut.client(call, prefix=enter, **hasty)) for call in ("send", "receive", "wait")]
        for client in clients:
            client.expect("ready")
        subprocess.run([*enter, "ip", "link", "set", "lo", "down"], check=True)
        for client in clients:
            client.expect("lost", 20)
        assert wait_until(lambda: not cut.workers())
        assert patient.stdout() == "ready tcp\n"
        assert deaf.workers()


def test_a_worker_that_dies_at_its_start_is_reported(serve):
    server = serve(env={"ECHO_WORKER": "crash"})
    result = server.echo("ping")
    assert result.returncode == 1
    assert re.fullmatch(r"yonder: .*worker.*log says why\.\n", result.stderr)
    assert wait_until(lambda: not server.workers())


def test_garbage_closes_that_connection_only(serve):
    server = serve()
    with tap(server) as (address, recordings):
        server.echo("ping", YONDER_SERVERS=address)
    admission = bytes(recordings[0][: HELLO.size])
    noise = random.Random(1).randbytes(3000)
    with server.client("ping") as client:
        client.expect("ready")
        for garbage in (
            b"G",
            b"GET / HTTP/1.1\r\n\r\n",
            noise,
            admission + b"\x17" + noise,
            admission[:10] + b"\2\0" + noise,
        ):
            with server.connect() as connection:
                connection.sendall(garbage)
                assert len(read_to_end(connection)) < 32
        client.tell("unharmed")
        client.expect("echo unharmed")
    assert server.echo("lanes", "1").returncode == 0


def test_another_version_is_told_ours(serve):
    with serve().connect() as connection:
        connection.sendall(HELLO.pack(b"YONDER", 999, 1, 1) + bytes(300))
        magic, link_version, _, verdict = HELLO.unpack(read_to_end(connection))
    assert (magic, link_version, verdict) == (b"YONDER", 2, 1)


@pytest.mark.parametrize(("prefix", "count"), [([], 600), (["prlimit", "--nofile=64"], 100)])
def test_idle_strangers_are_bounded_and_lock_nobody_out(serve, prefix, count):
    server = serve(prefix=prefix)
    before = descriptor_count(server)
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(server.connect()) for _ in range(count)]
        assert strangers[0].recv(1) == b""
        assert server.echo("lanes", "1").returncode == 0
        assert descriptor_count(server) <= before + 512 + 2


def test_the_limit_on_clients(serve):
    server = serve("--max-clients", "1")
    with server.client("ping") as first:
        first.expect("ready")
        assert "--max-clients" in server.echo("ping").stderr
    assert wait_until(lambda: server.echo("ping").returncode == 0)


def test_a_warm_worker_serves_one_client_and_stands_down_when_idle(serve):
    server = serve("--warm", "1", "--warm-idle", "2")
    served = []
    for _ in range(2):
        with server.client("ping") as client:
            client.expect("ready")
        assert wait_until(lambda: len(server.workers()) == 1)
        served = re.findall(r"yonder-worker (\d+): .* warm=1", server.process.stderr())
        assert wait_until(lambda served=served: {*map(str, server.workers())} - {*served})
    assert len(set(served)) == 2
    assert wait_until(lambda: not server.workers())
    assert server.echo("lanes", "1").returncode == 0


def test_a_warm_worker_that_fails_is_not_started_over_and_over(serve):
    server = serve("--warm", "1", env={"ECHO_WORKER": "crash"})
    server.process.expect("exited with status 1")
    time.sleep(0.3)
    assert server.process.stderr().count("exited") == 1


def test_the_cache_loses_its_least_recently_used_modules(serve, tmp_path):
    server = serve("--cache-size", "25K")
    folder = tmp_path / "root/cache/lab"
    files = {"a" * 64: 10240, "b" * 64 + ".part": 10240, "c" * 64: 10240, "d" * 64: 99999, "notes.txt": 99999}
    with server.client("ping") as client:
        client.expect("ready")
        for age, (name, size) in zip((2, 4, 3, 1, 5), files.items(), strict=True):
            (folder / name).write_bytes(bytes(size))
            os.utime(folder / name, (0, 1000 - age))
    assert wait_until(lambda: sorted(os.listdir(folder)) == ["a" * 64, "c" * 64, "notes.txt"])


def test_a_cache_that_cannot_be_made_costs_only_a_warning(serve):
    server = serve("--cache-dir", "/dev/null/cache")
    assert server.echo("lanes", "1").returncode == 0
    assert "cannot keep modules" in server.process.stderr()
    assert "cache=\n" in server.process.stderr()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_server_ends_its_workers(serve, number):
    server = serve("--warm", "2", env={"ECHO_WORKER": "stuck"})
    with server.client("wait") as client:
        client.expect("ready")
        workers = server.workers()
        server.process.popen.send_signal(number)
        assert server.process.finish(20).returncode == 0
        assert workers
        assert not [pid for pid in workers if Path(f"/proc/{pid}").exists()]
