"""Clients and servers that die, and clients that are not on the server's network."""

import os
import signal
import subprocess

import pytest
from support import suites
from support.harness import Process, Server, wait_until
from support.network import NODE, two_namespaces
from support.routes import remote_route

TRANSPORTS = ["tcp", "shm"]


def kill_the_node(server):
    for pid in [*server.workers(), server.process.popen.pid]:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("kind", ["launches", "uploads", "events", "host_functions", "managed"])
def test_a_server_lost_in_the_middle_of_a_run_gives_a_sticky_error(own_server, transport, kind):
    # Over TCP, a node that dies cannot be told from an outage until the grace period is over.
    hasty = {"YONDER_GRACE": "3"}
    with remote_route(own_server, transport).start([suites.program("steps"), kind], hasty) as client:
        client.tell("1 1000000000")
        client.expect("done 1\n")
        kill_the_node(own_server)
        result = client.finish(20)
    assert result.returncode == 3, result
    codes = result.stdout.splitlines()[-1].replace(",", "").split()
    first, later = codes[1], codes[3:]
    assert first != "0" and later == [first] * 3, result
    *warnings, line = result.stderr.splitlines()
    assert own_server.address in line and len(warnings) <= (transport == "tcp")
    assert all("Trying again" in warning for warning in warnings)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_one_of_four_clients_is_killed_and_leaves_nothing(key, transport):
    with Server(key, "--device", "cpu", "--warm", "0") as server:
        with suites.four_clients(remote_route(server, transport), mebibytes=16) as kill_one:
            assert len(server.workers()) == 4
            kill_one()
            assert wait_until(lambda: len(server.workers()) == 3)
        assert wait_until(lambda: not server.workers())


def test_a_client_that_is_killed_during_an_endless_kernel_leaves_no_worker(key):
    with Server(key, "--device", "cpu", "--warm", "0") as server:
        with server.start([suites.program("steps"), "endless"]) as client:
            client.expect("launched")
            assert server.workers()
        assert wait_until(lambda: not server.workers())


def test_the_libraries_work_without_yonder_run(server):
    with Process([suites.program("steps"), "launches"], server.client_environment()) as client:
        client.tell(5)
        result = client.finish()
    assert (result.returncode, result.stdout.splitlines()[-1], result.stderr) == (0, "done 5", "")


def test_client_and_server_in_separate_network_namespaces(key):
    with two_namespaces() as network, Server(key, "--device", "cpu", host=NODE, prefix=network.node) as server:
        result = server.run([suites.program("semantics"), "--share"], prefix=network.client)
        counters = subprocess.check_output([*network.client, "cat", "/proc/net/dev"], text=True)
    assert result.returncode == 0 and "16 cases, 0 failed" in result.stdout, result
    assert result.stats["transport"] == "tcp"
    assert int(counters.partition("wire:")[2].split()[8]) > result.stats["bytes_sent"]
