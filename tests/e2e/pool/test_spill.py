"""Leases that keep part of their memory on the server's host."""

import contextlib
import signal
import sys
from pathlib import Path

import pytest
from support import nvml, spilling, suites
from support.harness import ROOT, Server, run, wait_until
from support.pools import Node, RestartablePort
from support.routes import remote_route
from support.spilling import flags
from support.swapping import AMPLE, MIB, Holder, check_in_turn, leave_only


@pytest.fixture
def node(stack: contextlib.ExitStack, tmp_path: Path) -> Node:
    return stack.enter_context(Node(tmp_path, "", *AMPLE))


def test_a_graph_of_three_times_the_memory(node: Node) -> None:
    spilling.check_graph(node, 4, 2)


def test_the_program_has_memory_and_spill_and_no_more(node: Node) -> None:
    spilling.check_the_size(node)


def test_nvml_shows_memory_and_spill(node: Node) -> None:
    script = """
        nvmlInit()
        memory = nvmlDeviceGetMemoryInfo(nvmlDeviceGetHandleByIndex(0))
        print(memory.total >> 20, memory.free >> 20)
    """
    result = remote_route(node, flags=["--memory", "16M"]).run(nvml.python(script), {"YONDER_SPILL": "32M"})
    assert result.stdout == "48 48\n", result


def test_the_hot_part_comes_in(node: Node) -> None:
    spilling.check_the_hot_part_comes_in(node)


def test_an_array_comes_in_before_the_second_of_many_launches(stack: contextlib.ExitStack, node: Node) -> None:
    holder = Holder(stack, node, "eager", *flags(22, 60))
    holder.do("plain 20", "plain 4")
    assert holder.lease()["bytes_named_spilled"] >= 4 * MIB  # by the first, which has filled it
    assert spilling.named_spilled_by(holder, "by_kernel 1") == 0
    holder.do("check")


def named_spilled_in_two_phases(node: Node, name: str) -> int:
    with contextlib.ExitStack() as stack:
        holder = Holder(stack, node, name, *flags(22, 60))
        holder.do("plain 20")
        before = holder.lease()["bytes_named_spilled"]
        lines = ["plain 4", "by_kernel 1", "plain 4", "by_kernel 2"]
        holder.process.tell("\n".join(lines))
        assert wait_until(lambda: holder.process.stdout().count("seconds") == 1 + len(lines))
        named = int(holder.lease()["bytes_named_spilled"] - before)
        holder.finish()
        return named


def test_a_second_array_comes_in_right_after_the_first(node: Node) -> None:
    """Only the two launches that fill them name spilled bytes. A slow move is rightly followed by a rest, so a busy
    machine gets more tries."""
    assert any(named_spilled_in_two_phases(node, f"phases{attempt}") == 8 * MIB for attempt in range(5))


@pytest.mark.parametrize("spill", [200, 4000], ids=["equal blocks", "a shorter last block"])
def test_many_blocks_change_sides_and_keep_their_bytes(stack: contextlib.ExitStack, node: Node, spill: int) -> None:
    holder = Holder(stack, node, "many", *flags(150, spill))
    holder.do("plain 70", "plain 74", "plain 70")
    for index in (2, 1, 0):
        assert wait_until(lambda line=f"by_kernel {index}": spilling.named_spilled_by(holder, line) < MIB, 30)
        holder.do("check")
    assert holder.lease()["spill_bytes_moved"] >= 4 * 64 * MIB

    def charged() -> int:
        lease = holder.lease()
        return int(lease["memory_used"] + lease["memory_spilled"])

    assert wait_until(lambda: charged() == 216 * MIB)  # one block more while an exchange is under way
    holder.do("free", "free", "free")
    assert wait_until(lambda: charged() == 2 * MIB)


def test_new_memory_takes_the_room_of_what_has_just_been_freed(node: Node) -> None:
    script = """
import ctypes as c
cuda, context, address = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
for _ in range(50):
    assert cuda.cuMemAlloc_v2(c.byref(address), c.c_size_t(14 << 20)) == cuda.cuMemFree_v2(address) == 0
"""
    _, lease = spilling.run_and_describe(node, [sys.executable, "-c", script], flags(16, 1000))
    assert lease["most_spilled"] == 0, lease


def test_a_sweep_moves_nothing(stack: contextlib.ExitStack, node: Node) -> None:
    holder = Holder(stack, node, "sweeping", *flags(16, 32))
    holder.do("plain 14", *["plain 4"] * 6, *["check"] * 12, "work 0.3")
    lease = holder.lease()
    assert lease["bytes_named_spilled"] > 12 * 24 * MIB and lease["spill_bytes_moved"] == 0, lease


def test_nothing_moves_under_work_that_has_not_ended(stack: contextlib.ExitStack, node: Node) -> None:
    holder = Holder(stack, node, "blocked", *flags(8, 32))
    holder.do("plain 6", "plain 4", "block", "by_kernel 1", "by_kernel 1")
    assert holder.lease()["spill_bytes_moved"] == 0
    holder.do("unblock")
    assert wait_until(lambda: holder.lease()["spill_bytes_moved"] == 8 * MIB)
    holder.do("check")


def test_an_exported_allocation_stays_where_it_lies(stack: contextlib.ExitStack, node: Node) -> None:
    holder = Holder(stack, node, "exporter", *flags(12, 32))
    holder.do("plain 8", "plain 6", "export", "plain 4", "by_kernel 1")
    spilling.check_coming_in(holder, "by_kernel 2")
    assert spilling.named_spilled_by(holder, "by_kernel 1") >= 16 * 4 * MIB
    holder.do("check")


def test_spilled_memory_is_shared_between_processes(node: Node) -> None:
    spilling.check_sharing(node, suites.program("processes"))


def test_a_lease_that_does_not_spill_opens_spilled_memory(node: Node) -> None:
    program = [sys.executable, Path(__file__).with_name("ipc_handles.py")]
    with node.admin.start("run", *flags(1, 8), *program) as owner:
        handle = owner.expect(r"handle (\w+)\n")[1]
        assert [lease["memory_spilled"] for lease in node.admin.leases()] == [2 * MIB]
        assert node.admin.do("run", *program, handle) == "holds 42\n"


def test_a_call_that_a_helper_runs_gets_room_too(node: Node) -> None:
    script = """
import ctypes as c
cuda, context, address, value = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64(), c.c_int()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(c.byref(address), c.c_size_t(16 << 20)) == 0
assert cuda.cuMemsetD32_v2(address, 42, c.c_size_t(4 << 20)) == 0
heap_size, last = 2, c.c_uint64(address.value + (16 << 20) - 4)
print([cuda.cuCtxSetLimit(heap_size, c.c_size_t(size << 20)) for size in (18, 10)])
print(cuda.cuMemcpyDtoH_v2(c.byref(value), last, c.c_size_t(4)), value.value)
"""
    result, lease = spilling.run_and_describe(node, [sys.executable, "-c", script], flags(16, 32))
    assert result.stdout.startswith("[2, 0]\n0 42\n") and lease["spill_bytes_moved"] == 10 * MIB, (result, lease)


@pytest.mark.parametrize(("transport", "seed"), [("tcp", 2), ("shm", 11)])
def test_random_programs(node: Node, transport: str, seed: int) -> None:
    spilling.check_random_programs(node, suites.program("random"), transport, seed)


def test_only_the_part_on_the_device_is_swapped(stack: contextlib.ExitStack, node: Node) -> None:
    leave_only(stack, node, 40)
    first = Holder(stack, node, "first", *flags(30, 40))
    first.do("plain 50", "plain 4")
    assert "30 MiB is in host memory" in first.suspend().stdout
    assert "30 MiB (30 MiB swapped) + 26 MiB spilled" in node.admin.do("status")
    first.do("check")
    second = Holder(stack, node, "second", *flags(30, 40))
    second.do("plain 50")
    spilling.check_coming_in(first, "by_copy 1")
    check_in_turn([second, first], 1)


def test_a_spill_counts_against_the_swap_size(stack: contextlib.ExitStack, tmp_path: Path) -> None:
    node = stack.enter_context(Node(tmp_path, "", "--swap-size", "100M"))
    assert "swap-size of 100 MiB, and this spill takes 104 MiB" in node.admin.refusal(*flags(16, 100))
    other = Holder(stack, node, "other")
    other.do("plain 40")
    with node.admin.holding(*flags(16, 60)):
        assert "too little of its swap-size left to spill 40 MiB" in node.admin.refusal(*flags(16, 40))
        assert "too little of its swap-size" in other.suspend().stderr
        waiter = stack.enter_context(node.admin.queueing(1, *flags(16, 40)))
    waiter.expect("held")


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["--spill", "1G"], "with --memory"), (["--memory", "1G", "--spill", "2T"], "from 1M to 1T")],
)
def test_a_spill_that_makes_no_sense_is_refused(server: Server, words: list[str], advice: str) -> None:
    result = remote_route(server, flags=words).run(["true"])
    assert result.returncode != 0 and advice in result.stderr, result


def test_the_benchmark_can_be_rehearsed() -> None:
    result = run([sys.executable, ROOT / "bench/spill.py", "--mebibytes", "8", "--rounds", "1"], timeout=200)
    assert result.returncode == 0 and result.stdout.count("x its memory") == 4, result


def test_a_spill_outlasts_its_server(stack: contextlib.ExitStack, tmp_path: Path, key: Path) -> None:
    port = stack.enter_context(RestartablePort(tmp_path, key))
    port.start("--swap-size", "100M")
    server = Server.__new__(Server)
    server.address, server.key, server.process = port.user.servers, key, port.server
    holder = Holder(stack, server, "holder", *flags(16, 60))
    holder.do("plain 30")
    port.stop(signal.SIGKILL)
    port.start("--swap-size", "100M")
    holder.do("plain 10", "check")
    assert (holder.lease()["spill"], holder.lease()["memory_spilled"]) == (60 * MIB, 26 * MIB)
    assert "too little of its swap-size" in port.user.refusal(*flags(16, 40))
