"""Links and leases outlast resets and outages, up to the grace period and no longer."""

import contextlib
import time

import pytest
from support import suites
from support.cutter import Cutter
from support.echo_link import EchoServer
from support.harness import YONDER, Process, Server, wait_until
from support.network import survive
from support.pools import User

TCP = ["--transport", "tcp"]


def leases(server):
    return User(server.key, server.address).leases()


def through(cutter, server, *words, env=None):
    settings = {**server.client_environment(), "YONDER_SERVERS": cutter.address, "YONDER_LOG": "info"}
    return Process([YONDER, *words], {**settings, **(env or {})})


@pytest.mark.parametrize("flags", [[], ["--no-encrypt"]], ids=["tls", "bare"])
def test_checked_programs_survive_resets_and_a_partition(key, flags):
    survive(key, flags, resets=10, partition_seconds=0.5)


@pytest.mark.parametrize("role", ["ping", "nvml"])
def test_a_line_sent_during_an_outage_arrives_once(tmp_path, key, role):
    with (
        EchoServer(tmp_path, key, *TCP) as server,
        Cutter(server.address) as cutter,
        server.client(role, YONDER_SERVERS=cutter.address) as client,
    ):
        client.expect("ready")
        for number in range(3):
            cutter.refusing = True
            assert cutter.cut()
            client.tell(number)
            time.sleep(0.05)
            cutter.refusing = False
            client.expect(f"echo {number}")
        assert wait_until(lambda: cutter.count() == 2)
        client.tell("last")
        assert client.finish().stdout == "ready tcp\necho 0\necho 1\necho 2\necho last\n"
        assert wait_until(lambda: not server.workers())


def test_an_end_is_noticed_at_once_after_a_reset(tmp_path, key):
    with EchoServer(tmp_path, key, *TCP, env={"ECHO_WORKER": "stuck"}) as server, Cutter(server.address) as cutter:
        with server.client("ping", YONDER_SERVERS=cutter.address) as client:
            client.expect("ready")
            cutter.cut()
            assert wait_until(lambda: cutter.count() == 2)  # the acknowledgement channel and the lane
            client.tell("back")
            client.expect("echo back")
            client.finish()
        assert wait_until(lambda: not server.workers(), 20)


def test_a_lease_with_no_worker_is_resumed_and_given_back(own_server):
    with Cutter(own_server.address) as cutter, through(cutter, own_server, "lease", "--exclusive") as holder:
        variable = holder.expect(r"YONDER_LEASE=\W?([^'\s]+)")[1]
        for count in (1, 2):
            assert cutter.cut() == 1
            holder.expect(f"(?s)(resumed the lease.*){{{count}}}")
        program = [suites.program("steps"), "launches"]
        with Process(program, {**own_server.client_environment(), "YONDER_LEASE": variable}) as client:
            client.tell(1)
            assert client.finish().returncode == 0
        assert len(leases(own_server)) == 1
        holder.kill()
        assert wait_until(lambda: not leases(own_server))


def test_a_run_that_waits_in_a_queue_gets_its_turn_after_a_reset(own_server):
    user = User(own_server.key, own_server.address)
    with Cutter(own_server.address) as cutter, contextlib.ExitStack() as stack:
        with user.holding("--exclusive"):
            waiter = stack.enter_context(user.of(cutter).queueing(1))
            assert cutter.cut() == 1
        waiter.expect("held")
        assert waiter.finish().returncode == 0
        assert wait_until(lambda: not leases(own_server))


def test_past_the_grace_period_the_error_is_sticky_and_the_lease_is_free(key):
    hasty = {"YONDER_GRACE": "3"}
    with (
        Server(key, "--device", "cpu", "--warm", "0", *TCP, env=hasty) as server,
        Cutter(server.address) as cutter,
        through(cutter, server, "run", "--", suites.program("steps"), "uploads", env=hasty) as client,
    ):
        client.tell("1 1000000000")
        client.expect("done 1\n")
        cutter.refusing = True
        started = time.monotonic()
        cutter.cut()
        result = client.finish(30)
        assert time.monotonic() - started >= 3
        codes = result.stdout.splitlines()[-1].replace(",", "").split()
        assert result.returncode == 3 and codes[1] != "0" and codes[3:] == [codes[1]] * 3, result
        assert "Trying again for up to 3 seconds" in result.stderr
        assert wait_until(lambda: not server.workers() and not leases(server))
