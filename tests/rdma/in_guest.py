"""The RDMA transport. tests/rdma/run runs these in a guest whose devices rxe0 and rxe1 have addresses of their own."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from support.echo_link import EchoServer
from support.harness import BUILD, YONDER, Server, run, wait_until

HOST = "10.0.0.1"
MANNERS = {"rdma": {}, "rdma-unencrypted": {"YONDER_NO_ENCRYPT": "1"}}


@pytest.fixture
def serve(tmp_path, key):
    """Starts a server that is out of reach of shared memory, as one on another machine is."""
    with contextlib.ExitStack() as stack:

        def start(*flags, host=HOST, **options):
            flags = ("--shm-socket", tmp_path / "shm", "--no-encrypt", *flags)
            server = stack.enter_context(EchoServer(tmp_path / "root", key, *flags, host=host, **options))
            (tmp_path / "shm").unlink(missing_ok=True)
            return server

        yield start


def with_locked_memory(size):
    return ["prlimit", f"--memlock={size}", "setpriv", "--bounding-set=-ipc_lock"]


def packets():
    return int(Path("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts").read_text())


def queue_pairs():
    return [pair for pair in json.loads(run(["rdma", "-j", "resource", "show", "qp"]).stdout) if pair["type"] == "RC"]


def test_the_lane_keeps_the_promises_of_every_lane():
    result = run([BUILD / "tests/unit/test_lanes", f"{HOST}:0"], timeout=300)
    assert result.returncode == 0, result
    assert "(rdma_tls)" in result.stdout


@pytest.mark.parametrize("name", MANNERS)
def test_auto_picks_rdma_and_the_bytes_cross_the_fabric(serve, name):
    server = serve()
    before = packets()
    result = server.echo("lanes", "3", **MANNERS[name])
    assert (result.returncode, result.stdout, result.stderr) == (0, f"ready {name}\n", "")
    assert packets() - before > 2 * 3 * 3000001 // 4096
    assert wait_until(lambda: not server.workers() and not queue_pairs())


def test_ten_lanes_fit_the_usual_limit_on_locked_memory(serve):
    result = serve("--transport", "rdma").echo("lanes", "9", prefix=with_locked_memory(8 << 20))
    assert (result.returncode, result.stdout, result.stderr) == (0, "ready rdma\n", "")


def test_a_forked_child_neither_harms_nor_holds_the_link(serve):
    server = serve()
    with server.client("fork") as client:
        child = client.expect(r"ready rdma\nchild (\d+)\necho still here")[1]
        assert wait_until(lambda: not server.workers())
        held = [str(entry.readlink()) for entry in Path(f"/proc/{child}/fd").iterdir()]
        assert not re.search("socket:|infiniband", " ".join(held))


@pytest.mark.parametrize("call", ["send", "receive", "wait", "spin"])
def test_a_killed_server_ends_every_call(serve, call):
    server = serve(env={"ECHO_WORKER": "deaf"})
    with server.client(call) as client:
        client.expect("ready rdma")
        server.process.popen.kill()
        assert client.finish(20).stdout.endswith("lost\n")


@pytest.mark.parametrize("end", ["client", "server"])
def test_too_little_locked_memory(serve, end):
    prefix = {"client": (), "server": (), end: with_locked_memory(65536)}
    server = serve(prefix=prefix["server"])
    result = server.echo("lanes", "1", prefix=prefix["client"])
    assert (result.returncode, result.stdout) == (0, "ready tcp\n")
    assert re.fullmatch(r"yonder: using TCP, [^\n]+\n", result.stderr)
    assert "ulimit -l" in (result.stderr if end == "client" else server.process.stderr())
    forced = server.echo("ping", prefix=prefix["client"], YONDER_TRANSPORT="rdma")
    assert forced.returncode == 1
    assert re.fullmatch(r"yonder: cannot use RDMA [^\n]+\n", forced.stderr)


def test_later_lanes_fall_back_when_locked_memory_runs_out(serve):
    result = serve().echo("lanes", "2", prefix=with_locked_memory(1200000))
    assert (result.returncode, result.stdout) == (0, "ready rdma\n")
    assert result.stderr.count("using TCP") == 1


def test_ports_that_cannot_reach_each_other_fall_back(serve):
    result = serve().echo("lanes", "1", YONDER_RDMA_DEVICE="rxe1")
    assert (result.returncode, result.stdout) == (0, "ready tcp\n")
    assert "one fabric" in result.stderr


def test_a_fabric_apart_from_the_servers_address_must_be_named(serve):
    server = serve("--rdma-device", "rxe1", host="127.0.0.1")
    assert server.echo("ping").stdout == "ready tcp\n"
    assert "--rdma-device" in server.echo("ping", YONDER_TRANSPORT="rdma").stderr
    result = server.echo("lanes", "1", YONDER_RDMA_DEVICE="rxe1")
    assert (result.returncode, result.stdout) == (0, "ready rdma\n")


def test_cuda_works_and_the_statistics_name_the_transport(key):
    with Server(key, "--device", "cpu", "--transport", "rdma", "--warm", "0", host=HOST) as server:
        result = server.run([YONDER, "bench", "--largest", "4M"], timeout=300)
    assert result.returncode == 0, result
    assert result.stats["transport"] == "rdma"
