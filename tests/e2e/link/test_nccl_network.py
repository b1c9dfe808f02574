"""The network plug-in for NCCL, driven as NCCL drives it. tests/latest/test_nccl.py has NCCL itself set it up."""

import contextlib
import copy
import os
import sys
import time
from pathlib import Path

import pytest
from support import between, moving, network, proxies, swapping
from support.cutter import Cutter
from support.harness import CLIENT_LIB, Server, cpu_driver_environment, run, wait_until
from support.pools import Node, tenant
from support.proxies import INVALID_USAGE, REMOTE_ERROR, SYSTEM_ERROR
from support.routes import Dialogue

FOR_EVER = 10**9
SERVER_AT, SECRET_AT = 4, 112  # in a handle; see struct direct_pass
COUNT_ADAPTERS = """
import ctypes as c, sys
c.CDLL("libcuda.so.1").cuInit(0)
_, start, count = (c.CFUNCTYPE(c.c_int, c.c_void_p) * 3).in_dll(c.CDLL(sys.argv[1]), "ncclNetPlugin_v6")
adapters = c.c_int(-1)
print(start(None), count(c.byref(adapters)), adapters.value)
"""


def ring(stack, servers, **env):
    return proxies.ring([proxies.start(stack, server, **env) for server in servers])


def reached_at(server, address):
    other = copy.copy(server)
    other.address = address
    return other


def test_the_clients_carry_under_a_hundredth_of_the_payload(stack, servers):
    jobs = ring(stack, servers)
    proxies.exchange(jobs, 3)
    proxies.exchange(jobs, 70)
    assert max(map(proxies.share_through_client, jobs)) < 0.01


def test_three_ranks_of_which_two_share_a_server(stack, servers):
    jobs = ring(stack, [*servers, servers[0]])
    proxies.exchange(jobs, 20)
    assert max(map(proxies.share_through_client, jobs)) < 0.05


def test_one_process_with_two_servers(stack, servers):
    job = proxies.start(stack, reached_at(servers[0], ",".join(f"{each.address}/0" for each in servers)))
    proxies.join([(job, 0), (job, 1)])
    proxies.exchange([job], 20)
    assert proxies.share_through_client(job) < 0.1


@pytest.mark.parametrize(
    ("transport", "disabled"), [("shm", ""), ("shm", "sharing"), ("tcp", "staging,posted,tracking")]
)
def test_pinned_memory_may_start_shared_or_mirrored(stack, servers, transport, disabled):
    jobs = [proxies.start(stack, servers[0], transport, YONDER_DISABLE=disabled), proxies.start(stack, servers[1])]
    proxies.exchange(proxies.ring(jobs), 20)
    assert max(map(proxies.share_through_client, jobs)) < 0.05


def test_closed_connections_leave_nothing_in_the_worker(stack, key):
    server = between.new_server(stack, key)
    job = proxies.start(stack, server)

    def held():
        proxies.exchange(proxies.ring([job]), 2)
        job.ask("close")
        tasks = [Path(f"/proc/{worker}") for worker in server.workers()]
        assert wait_until(lambda: not any(name.startswith(("nccl-send", "nccl-rec")) for name in thread_names(tasks)))
        return sum(len(os.listdir(task / "fd")) for task in tasks)

    assert held() == held()


def thread_names(processes):
    for process in processes:
        for name in process.glob("task/*/comm"):
            with contextlib.suppress(OSError):
                yield name.read_text()


@pytest.mark.parametrize(("disabled", "adapters"), [("", 1), ("direct", 0)])
def test_the_shortcut_can_be_turned_off(stack, servers, disabled, adapters):
    assert proxies.start(stack, servers[0], YONDER_DISABLE=disabled).answers == [{"adapters": adapters}]


def test_it_offers_nothing_under_another_driver():
    result = run([sys.executable, "-c", COUNT_ADAPTERS, CLIENT_LIB / "libnccl-net.so"], cpu_driver_environment())
    assert result.stdout == "0 0 0\n", result


def start_endless(stack, servers, **env):
    jobs = ring(stack, servers, **env)
    proxies.exchange(jobs, 1)
    for job in jobs:
        job.process.tell(f"exchange {FOR_EVER}")
    return jobs


def test_a_killed_rank_fails_its_peer(stack, servers):
    victim, other = start_endless(stack, servers)
    victim.process.kill()
    assert other.answer(20)["result"] == REMOTE_ERROR
    other.ask("close")
    (line,) = other.finish().stderr.splitlines()
    assert "That rank or its server has gone" in line


def test_a_killed_server_fails_both_ranks(stack, key, servers):
    doomed = between.new_server(stack, key)
    own, other = start_endless(stack, [doomed, servers[1]], YONDER_GRACE="3", WATCHDOG="1")
    moving.kill(doomed)
    assert other.answer(20)["result"] == REMOTE_ERROR
    assert own.answer(20)["result"] == SYSTEM_ERROR


def test_servers_that_fall_silent_to_each_other_fail_both_ranks(stack, key):
    """Each client is on its server's machine, over shared memory."""
    wire, jobs = stack.enter_context(network.two_namespaces()), []
    for end, host in ((wire.node, network.NODE), (wire.client, network.CLIENT)):
        server = stack.enter_context(Server(key, "--device", "cpu", "--warm", "0", host=host, prefix=end))
        process = stack.enter_context(server.start([proxies.proxy_program()], {"YONDER_TRANSPORT": "shm"}, end))
        jobs.append(Dialogue("proxy", process, 30))
        jobs[-1].answer()
    proxies.exchange(proxies.ring(jobs), 1)
    for job in jobs:
        job.process.tell(f"exchange {FOR_EVER}")
    wire.partition()
    assert [job.answer()["result"] for job in jobs] == [REMOTE_ERROR] * 2


def test_connections_outlast_a_break_of_the_client_s_link(stack, servers):
    way = stack.enter_context(Cutter(servers[0].address))
    cut, other = proxies.start(stack, reached_at(servers[0], way.address)), proxies.start(stack, servers[1])
    # The other server must not come through the cutter too.
    handles = [cut.ask("listen 0")["handles"], other.ask("listen 0")["handles"]]
    other.ask("connect 0 " + with_field(handles[0], SERVER_AT, servers[0].address.encode() + b"\0"))
    cut.ask(f"connect 0 {handles[1]}")
    for job in (cut, other):
        job.ask("accept 0")
        job.process.tell("exchange 60")
    way.cut()
    assert [job.answer()["result"] for job in (cut, other)] == [0, 0]


def with_field(handles, offset, value):
    both = bytearray.fromhex(handles)
    for start in (offset, offset + len(both) // 2):
        both[start : start + len(value)] = value
    return both.hex()


def test_a_server_that_cannot_be_reached_is_named(stack, key, servers):
    gone = between.new_server(stack, key)
    handles = proxies.start(stack, gone).ask("listen 0")["handles"]
    moving.kill(gone)
    job = proxies.start(stack, servers[0])
    assert job.ask(f"connect 0 {handles}")["result"] == SYSTEM_ERROR
    (line,) = job.finish().stderr.splitlines()
    assert f"cannot connect this rank's server to {gone.address}" in line and "YONDER_DISABLE=direct" in line


@pytest.mark.parametrize(
    ("offset", "result", "problem"),
    [
        (0, INVALID_USAGE, "another rank does not use Yonder's network"),
        (SECRET_AT - 16, SYSTEM_ERROR, "it does not know this program"),
        (SECRET_AT, SYSTEM_ERROR, "the other worker does not answer"),
    ],
)
def test_a_wrong_handle_opens_nothing(stack, servers, offset, result, problem):
    job = proxies.start(stack, servers[0])
    handles = job.ask("listen 0")["handles"]
    assert job.ask("connect 0 " + with_field(handles, offset, bytes(4)))["result"] == result
    assert problem in job.process.stderr()
    assert [job.ask(line)["result"] for line in (f"connect 0 {handles}", "accept 0", "exchange 1")] == [0] * 3
    assert job.ask(f"connect 0 {handles}")["result"] == SYSTEM_ERROR


def test_a_handle_opens_nothing_without_the_listeners_key(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, tenant("ann")))
    as_ann = copy.copy(node)
    as_ann.key = node.key_of("ann")
    owner, other = proxies.start(stack, node), proxies.start(stack, as_ann)
    handles = owner.ask("listen 0")["handles"]
    assert other.ask(f"connect 0 {handles}")["result"] == SYSTEM_ERROR
    assert "serves another key" in other.process.stderr()
    assert [owner.ask(line)["result"] for line in (f"connect 0 {handles}", "accept 0", "exchange 1")] == [0] * 3


@pytest.mark.parametrize(
    ("how", "problem"), [("pageable", "does not know"), ("outside", "does not know"), ("oversize", "more than")]
)
def test_misuse_is_an_error(stack, servers, how, problem):
    (job,) = ring(stack, servers[:1])
    assert job.ask(f"misuse {how}")["result"] == INVALID_USAGE
    assert problem in job.finish().stderr


def test_a_connected_job_is_swapped_but_not_moved(stack, key, servers):
    server = between.new_server(stack, key)
    jobs = ring(stack, [server, servers[1]])
    proxies.exchange(jobs, 5)
    assert "NCCL has connected it to another rank" in moving.move(server, servers[0])["reason"]
    (lease,) = moving.leases(server)
    assert swapping.command(server, "suspend", str(lease["lease"])).returncode == 0
    proxies.exchange(jobs, 12)


def test_a_rank_may_be_held_for_longer_than_a_silent_lane_lasts(stack, servers):
    early, late = ring(stack, servers)
    early.process.tell("exchange 12")
    time.sleep(6)
    assert (late.ask("exchange 12")["result"], early.answer()["result"]) == (0, 0)
