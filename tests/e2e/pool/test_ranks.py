"""What NCCL is told of its host, and how the server treats its ranks. tests/latest has the same with NCCL itself."""

import copy
import os
import sys
from collections import namedtuple

import pytest
from support import twins
from support.harness import BUILD, Server, scratch_folder, wait_until
from support.pools import Node, tenant
from support.swapping import AMPLE, Holder, check_in_turn, holder_program, leave_only

# The library is loaded last, and then asks for a function as NCCL does.
ASK = f"""
import ctypes, os, sys
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not driver.cuCtxSetCurrent(context)
nccl = ctypes.CDLL("{BUILD}/tests/support/libnccl_questions.so")
assert not driver.cuGetProcAddress(b"cuInit", ctypes.byref(context), 12000, ctypes.c_uint64(0))
assert not nccl.ncclCommInitRank(sys.argv[1].encode())
assert sys.argv[2:] or not sys.stdin.read()
"""
Answers = namedtuple("Answers", "variable peers namespace")


@pytest.fixture
def ask(stack):
    """The answers of a run that goes on until the test ends."""

    def ask(server, device=0, variable="NCCL_HOSTID", **env):
        chosen = copy.copy(server)
        chosen.address += f"/{device}"
        process = stack.enter_context(chosen.start([sys.executable, "-c", ASK, variable], env))
        return Answers(*process.expect(r"answers (\S+) (\S+) (\S+)\n").groups())

    return ask


def rank(stack, server, name, *flags):
    """A holder in a lease whose NCCL has chosen a transport."""
    first = [sys.executable, "-c", ASK, "NCCL_P2P_USE_CUDA_MEMCPY", "leave"]
    return Holder(stack, server, name, *flags, program=["sh", "-ec", '"$@"; exec "$0"', holder_program(), *first])


def test_peers_of_one_server_have_one_host_and_each_gpu_once(stack, key, ask):
    server, other = (stack.enter_context(twins.server(key, "cpu")) for _ in range(2))
    first, second, again, elsewhere = ask(server, 0), ask(server, 1), ask(server, 0), ask(other, 1)
    assert first[:2] == second[:2] and first.namespace != second.namespace
    assert len({each.variable for each in (first, again, elsewhere)}) == 3
    assert len({each.peers for each in (first, again, elsewhere)}) == 3


def test_gpus_that_are_no_peers_have_two_hosts(stack, key, ask):
    server = stack.enter_context(twins.server(key, "cpu", TWINS_APART="1"))
    first, second = ask(server, 0), ask(server, 1)
    assert first.variable != second.variable and first.peers != second.peers


def test_the_users_variables_win(own_server, ask):
    assert ask(own_server, NCCL_HOSTID="mine").variable == "mine"
    assert ask(own_server, variable="NCCL_NVLS_ENABLE").variable == "0"
    assert ask(own_server, variable="NCCL_NVLS_ENABLE", NCCL_CUMEM_ENABLE="1").variable == "unset"
    kept = ask(own_server, YONDER_KEEP_NCCL="1")
    assert kept == ("unset", str(os.stat("/dev/shm").st_dev), os.readlink("/proc/self/ns/pid"))


@pytest.mark.parametrize("peers", ["on another server", "in another lease"])
def test_a_rank_goes_on_beside_a_higher_priority_that_never_rests(stack, key, own_server, peers):
    if peers == "in another lease":
        low = rank(stack, own_server, "low", "--priority", "low")
    else:
        both = copy.copy(own_server)
        both.address += f"/0,{stack.enter_context(Server(key, '--device', 'cpu')).address}/0"
        low = Holder(stack, both, "low", "--priority", "low")
    low.do("plain 4", "check")
    high = Holder(stack, own_server, "high", "--priority", "high")
    high.do("spin")
    assert wait_until(lambda: high.lease()["gpu_seconds"] > 0.1)
    # It is held, and yet it ends. The checks before that one fall into a respite.
    assert wait_until(lambda: low.do("check")["seconds"] > 0.5)
    high.do("stop")


def test_a_rank_lends_no_memory(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, tenant("bob"), *AMPLE))
    leave_only(stack, node, 100)
    holder = rank(stack, node, "rank", "--memory", "70M")
    holder.do("plain 60")
    holder.await_idleness()
    assert "whose NCCL has other ranks" in holder.suspend().stderr
    assert "Use --wait" in node.user("bob").refusal("--memory", "70M")


def late_rank(stack, node, name):
    """Returns a holder of 60 MiB, and a function that has NCCL choose a transport in its lease."""
    signal = scratch_folder() / "connect"
    os.mkfifo(signal)
    ask = [sys.executable, "-c", ASK, "NCCL_P2P_USE_CUDA_MEMCPY", "leave"]
    script = f'(read line < {signal}; "$@") & exec "$0"'
    holder = Holder(stack, node, name, "--memory", "70M", program=["sh", "-c", script, holder_program(), *ask])
    holder.do("plain 60")
    return holder, lambda: signal.write_text("\n")


def test_a_rank_takes_turns_with_other_leases_but_not_with_another_rank(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "", *AMPLE))
    leave_only(stack, node, 100)
    (first, connect_first), (second, connect_second) = (late_rank(stack, node, name) for name in ("first", "second"))
    connect_first()
    first.process.expect("answers ")
    check_in_turn([first, second], 2)
    # The swap-size could hold both, so only a rank frees its host memory.
    first.do("check")
    assert first.lease()["swap_held"] == 0 and second.lease()["swap_held"] > 0
    connect_second()
    second.process.expect("has ended lease \\d+: its NCCL rank does not fit on the device beside other ranks")
    first.do("check")
