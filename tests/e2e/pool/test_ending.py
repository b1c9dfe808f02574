"""Leases that the server ends: on request, at a drain's deadline, at a limit, or with their key. Each says why."""

import getpass
import os
import re
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest
from support import suites
from support.harness import Process, wait_until
from support.pools import HOLD, Node, RestartablePort, tenant

TENANTS = tenant("ann") + tenant("bob")


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path, TENANTS, "--ledger", tmp_path / "ledger.db", "--metrics", "127.0.0.1:0") as started:
        yield started


def start_job(user, *flags):
    job = user.start("run", *flags, suites.program("steps"), "launches")
    job.expect("ready")
    return job


def last_words(job):
    """What the program itself, and not `yonder run`, says when it next uses CUDA."""
    job.tell(1)
    result = job.finish()
    assert result.returncode == 3 and "lost the link" not in result.stderr, result
    return re.search(r"yonder: \S+ (.*)\. CUDA calls fail from here on", result.stderr)[1]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_kill_frees_the_device_and_says_who_and_why(node, tmp_path, transport):
    ann, bob = node.user("ann"), node.user("bob")
    with start_job(ann, "--exclusive", "--transport", transport) as job:
        result = bob.attempt("kill", "1")
        assert result.returncode == 1 and "no lease 1 that this key may see" in result.stderr and ann.leases()
        assert node.admin.do("kill", "1", "--reason", "it\nis stuck") == f"Lease 1 on {node.address} has ended.\n"
        bob.do("run", "--exclusive", "true")
        reason = rf'tenant "admin" \({getpass.getuser()}@\S+\) killed it: it\?is stuck'
        job.expect(f"{node.address} has ended lease 1: {reason}")
        assert re.fullmatch(f"has ended lease 1: {reason}", last_words(job))
    assert re.search(rf"lease 1 of .* ends after [\d.]+ s: {reason}", node.process.stderr())
    assert node.metrics()['yonder_leases_ended_total{cause="kill"}'] == 1 and node.admin.usage()
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert re.fullmatch(reason, ledger.execute("SELECT end_reason FROM leases").fetchone()[0])


def test_a_later_process_of_a_killed_run_is_told_too(node):
    ann = node.user("ann")
    with ann.start("run", "sh", "-c", f"echo held; read line; {suites.program('steps')} launches") as job:
        job.expect("held")
        ann.do("kill", "1")
        job.tell()
        result = job.finish()
    assert result.returncode != 0 and result.stderr.count('has ended lease 1: tenant "ann"') == 2, result


def test_kill_ends_a_program_that_runs_without_yonder_run(node):
    with Process([suites.program("steps"), "launches"], node.client_environment()) as job:
        job.expect("ready")
        node.admin.do("kill", "1")
        assert last_words(job).endswith("killed it")


def test_a_number_that_two_servers_have_needs_its_server(node, tmp_path):
    with Node(tmp_path, TENANTS) as other, node.user("ann").holding(), other.user("ann").holding():
        ann = node.user("ann").of(node, other)
        assert f"on {node.address}, {other.address}. Name its server" in ann.attempt("kill", "1").stderr
        assert "is not a lease" in ann.attempt("kill", "one").stderr and len(ann.leases()) == 2
        ann.do("kill", "1", "--server", other.address)
        assert [len(server["leases"]) for server in ann.status()] == [1, 0]


def test_revocation_says_so(node):
    with start_job(node.user("ann")) as job, node.user("ann").queueing(1, "--exclusive") as waiter:
        node.reload(tenant("bob"))
        job.expect("has ended lease 1: the server's operator has revoked its key")
        assert "has revoked" in last_words(job) and "has revoked this key" in waiter.finish().stderr


def test_max_time_ends_a_lease_however_busy(tmp_path):
    with (
        Node(tmp_path, tenant("ann", max_time="1h") + tenant("bob")) as node,
        start_job(node.user("ann")) as job,
        node.user("bob").holding(),
    ):
        job.tell(1000000000)
        node.reload(tenant("ann", max_time="1s") + tenant("bob"))
        assert last_words(job) == "has ended lease 1: it has reached its tenant's max-time of 1 s"
        assert wait_until(lambda: [lease["tenant"] for lease in node.admin.leases()] == ["bob"])


def test_idle_timeout_ends_a_lease_that_only_a_monitor_uses_and_spares_one_at_work(tmp_path):
    with Node(tmp_path, tenant("ann")) as node, ExitStack() as stack:
        ann = node.user("ann")
        busy, idle = (stack.enter_context(start_job(ann)) for _ in range(2))
        busy.tell(1000000000)
        stack.enter_context(ann.start("run", "--attach", "2", "sh", "-c", "while nvidia-smi; do sleep 0.1; done"))
        node.reload(tenant("ann", idle_timeout="3s"))
        idle.expect("has ended lease 2: it has not used CUDA for its tenant's idle-timeout of 3 s")
        assert wait_until(lambda: [lease["lease"] for lease in ann.leases()] == [1])


def test_a_lease_whose_workers_were_killed_stops_blocking_the_device(node):
    with start_job(node.user("ann"), "--exclusive") as job:
        (worker,) = node.workers()
        os.kill(worker, signal.SIGKILL)
        node.user("bob").do("run", "--exclusive", "--wait", "true")
        assert last_words(job) == "has lost this program's worker: it was killed there (Killed)"
        assert "has ended lease 1: its workers were killed on the server" in job.stderr()


@pytest.fixture
def port(tmp_path, key):
    with RestartablePort(tmp_path, key) as port:
        port.start()
        yield port


def test_a_drain_and_its_deadline_outlast_a_restart(port):
    user, drain = port.user, ["drain", "--server", port.user.servers]
    assert "a time with its unit" in user.attempt(*drain, "--deadline", "2").stderr
    with start_job(user) as job:
        user.do(*drain, "--deadline", "2h")
        deadline = user.status()[0]["drain_deadline"]
        port.stop(signal.SIGTERM)
        assert "still draining" in port.start()
        user.do(*drain)
        assert user.status()[0]["drain_deadline"] == deadline and "draining, deadline in 120 min" in user.do("status")
        assert "is draining. Use --wait" in user.refusal()
        user.do(*drain, "--deadline", "0.2s", "--reason", "new driver", "--wait")
        assert last_words(job).endswith("drained the server, and the deadline has passed: new driver")
    user.do(*drain, "--resume")
    port.stop(signal.SIGKILL)
    assert "draining" not in port.start() and user.do("run", "echo", "ran") == "ran\n"


def test_a_drain_that_cannot_be_recorded_says_so(tmp_path):
    with Node(tmp_path) as node:
        assert "a restart will undo it" in node.admin.attempt("drain", "--server", node.address).stderr


def test_a_run_waits_through_a_drain_and_a_restart(port):
    user, drain = port.user, ["drain", "--server", port.user.servers]
    user.do(*drain)
    with user.queueing(1, "--grace", "3") as early:
        assert "which is draining" in early.stderr()
        port.stop(signal.SIGTERM)
        early.expect("Still waiting")
        with user.start("run", "--wait", *HOLD) as late:
            late.expect("trying again")
            port.start()
            assert wait_until(lambda: user.status()[0]["waiting"] == 2)
            user.do(*drain, "--resume")
            assert early.expect("held") and late.expect("held")


def test_status_keeps_a_leases_figures_and_owner_across_a_restart(port):
    with start_job(port.user, "--transport", "tcp") as job:
        job.tell(2000)
        job.expect("done")
        (before,) = port.user.leases()
        port.stop(signal.SIGTERM)
        port.start()
        (after,) = port.user.leases()
    assert after["gpu_seconds"] == pytest.approx(before["gpu_seconds"], abs=0.01) and before["gpu_seconds"] > 0
    assert after["gpu_seconds"] >= before["gpu_seconds"] * 0.999 and after["bytes_sent"] >= before["bytes_sent"] > 0
    assert after["claimed_owner"] == before["claimed_owner"] != {}
