"""Processes' contexts: the room that is counted for them, and how long-suspended leases give them up."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest
from support import moving, older_driver
from support.faulty_drivers import faulty_server
from support.harness import Server, scratch_folder, wait_until
from support.pools import Node, RestartablePort
from support.swapping import (
    AMPLE,
    MIB,
    OUT_OF_MEMORY,
    Holder,
    check_in_turn,
    command,
    holder_program,
    leave_only,
    status,
)

GIB = 1 << 30
SOON = ("--checkpoint-after", "0.01s", "--log", "debug")
COUNTED = ("--context-memory", "10M")

# The tests' CUDA runtime would refuse an older driver.
WITHOUT_RUNTIME = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
context, address = ctypes.c_void_p(), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0)
assert not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4 << 20))
print("allocated", flush=True)
sys.stdin.read()
assert not cuda.cuMemsetD8_v2(address, 1, ctypes.c_size_t(4 << 20)) and not cuda.cuCtxSynchronize()
"""


def logs(server, text, count=1):
    return wait_until(lambda: server.process.stderr().count(text) >= count, 30)


def suspended(stack, server, *steps, flags=()):
    holder = Holder(stack, server, "holder", *flags)
    holder.do("plain 20", *steps)
    assert holder.suspend().returncode == 0
    return holder


def checkpointed(stack, server, *flags):
    holder = suspended(stack, server, flags=flags)
    holder.await_checkpoint()
    return holder


# ---- Room for contexts


def small(stack, tmp_path, *flags):
    """A server with 100 MiB beside the first lease and its context, where a context takes 10 MiB."""
    node = stack.enter_context(Node(tmp_path, "", *COUNTED, *flags))
    leave_only(stack, node, 110)
    return node


def test_reservations_leave_room_for_their_contexts(stack, tmp_path):
    node = small(stack, tmp_path, "--swap-size", "0")
    first = Holder(stack, node, "first", "--memory", "40M")
    assert "at best 40 MiB" in node.admin.refusal("--memory", "41M")
    second = Holder(stack, node, "second", "--memory", "40M")
    node.admin.refusal()
    for holder in (first, second):
        assert holder.do("plain 38", "check")["total"] == 40 * MIB
        assert holder.lease()["memory_contexts"] == 10 * MIB
    assert status(node)["devices"][0]["memory_contexts"] == 30 * MIB
    heading, row, *_ = node.admin.do("status").splitlines()
    assert row[: heading.index("CONTEXTS") + len("CONTEXTS")].endswith(" 30 MiB")


def test_one_lease_may_reserve_a_whole_device(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "", *COUNTED))
    memory = status(node)["devices"][0]["memory"]
    assert Holder(stack, node, "whole", "--memory", str(memory)).do("plain 4", "check")["total"] == memory


def test_each_process_of_a_lease_counts(stack, tmp_path):
    node = small(stack, tmp_path, "--swap-size", "0")
    script = 'exec 3<&0; "$0" <&3 & "$0" <&3; wait'
    stack.enter_context(node.start(["sh", "-c", script, holder_program()], flags=["--memory", "40M"], stats=False))
    assert wait_until(lambda: status(node)["devices"][0]["memory_contexts"] == 30 * MIB, 30)
    assert "at best 30 MiB" in node.admin.refusal("--memory", "31M")


def test_a_lease_with_no_reservation_spares_the_room_for_contexts(stack, tmp_path):
    node = small(stack, tmp_path, "--swap-size", "0")
    Holder(stack, node, "reserved", "--memory", "40M")
    other = Holder(stack, node, "other")
    assert other.ask("plain 40")["error"] == OUT_OF_MEMORY
    other.do("plain 38")


def test_growth_into_the_room_for_contexts_swaps_another_lease(stack, tmp_path):
    node = small(stack, tmp_path, *AMPLE)
    idle, growing = Holder(stack, node, "idle", "--memory", "40M"), Holder(stack, node, "growing")
    idle.do("plain 38")
    idle.await_idleness()
    growing.do("plain 46")
    check_in_turn([idle, growing], 1)


def test_reservations_that_fit_but_for_their_contexts_run_together_while_the_driver_has_room(stack, tmp_path):
    node = small(stack, tmp_path, *AMPLE)
    holders = []
    for name in ("first", "second"):
        holders.append(Holder(stack, node, name, "--memory", "46M"))
        holders[-1].do("plain 44")
    for holder in holders:
        holder.do("check")
    assert [holder.lease()["swaps"] for holder in holders] == [0, 0]


# ---- Checkpoints


def test_a_long_suspended_lease_gives_up_its_context_and_comes_back(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "", *AMPLE, *SOON, *COUNTED, "--metrics", "127.0.0.1:0"))
    holder = checkpointed(stack, node)
    names = ["yonder_device_memory_contexts_bytes", "yonder_device_checkpoints_held_bytes"]
    assert [node.metrics()[name + '{device="0"}'] for name in names] == [0, GIB]
    assert "holder (checkpointed)" in node.admin.do("status")
    holder.do("check", "pooled 6", "capture", "replay")
    assert [holder.lease()[name] for name in ("checkpointed", "memory_contexts", "checkpoints_held")] == [
        0,
        10 * MIB,
        0,
    ]
    holder.suspend()
    holder.await_checkpoint()
    assert node.metrics()["yonder_checkpoints_total"] == 2
    holder.finish()


def test_the_room_of_a_checkpointed_context_is_lent(stack, tmp_path):
    node = small(stack, tmp_path, *AMPLE, *SOON)
    first = Holder(stack, node, "first", "--memory", "40M")
    first.do("plain 38")
    node.admin.refusal("--memory", "88M")
    first.suspend()
    first.await_checkpoint()
    second = Holder(stack, node, "second", "--memory", "88M")
    second.do("plain 86")
    first.do("check")
    assert second.swapped() > 0
    second.do("check")


def test_a_context_stays_until_its_time(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "[server]\ncheckpoint-after = 1h\n", *AMPLE))
    holder = suspended(stack, node)
    holder.await_idleness()
    assert not holder.lease()["checkpointed"]
    node.reload("[server]\ncheckpoint-after = 1s\n")
    holder.await_checkpoint()
    node.reload("[server]\ncheckpoint-after = off\n")
    holder.do("check")


def test_only_processes_that_began_with_checkpoints_on_make_one(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "", "--log", "info", *AMPLE))
    earlier = suspended(stack, node)
    node.reload("[server]\ncheckpoint-after = 0.01s\n")
    assert logs(node, "since it began while checkpoint-after was off")
    later = Holder(stack, node, "later")
    later.do("plain 20")
    later.suspend()
    later.await_checkpoint()
    assert not earlier.lease()["checkpointed"]
    earlier.do("check")


def test_the_swap_size_bounds_checkpoints(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "", "--swap-size", "1100M", *SOON))
    first = checkpointed(stack, node)
    second = Holder(stack, node, "second")
    second.do("plain 20")
    second.suspend()
    second.await_idleness()
    assert second.swapped() and not second.lease()["checkpointed"]
    third = Holder(stack, node, "third")
    third.do("plain 40")
    assert "too little of its swap-size" in third.suspend().stderr
    first.do("check")
    second.await_checkpoint()


@pytest.mark.parametrize(
    ("steps", "flags", "reason", "after"),
    [
        (["managed 2", "free"], [], "it has used managed memory", "check"),
        (["plain 4", "export"], [], "it has used memory or events that processes can share", "check"),
        (["spin", "stop"], [], "it has mirrored memory", "check"),
        (["capture"], [], "it is capturing a graph", "replay"),
        ([], ["--memory", "64M", "--spill", "64M"], "it may spill", "check"),
    ],
)
def test_what_is_not_known_to_be_carried_keeps_its_context(stack, tmp_path, steps, flags, reason, after):
    node = stack.enter_context(Node(tmp_path, "", *AMPLE, *SOON))
    holder = suspended(stack, node, *steps, flags=flags)
    assert logs(node, f"keeps its context, since {reason}"), node.process.stderr()
    holder.do(after)
    assert "cuCheckpointProcess" not in node.process.stderr()


def test_a_driver_with_no_checkpoint_keeps_contexts(stack, key):
    server = stack.enter_context(older_driver.server(key, 12040, *AMPLE, *SOON))
    process = stack.enter_context(server.start([sys.executable, "-c", WITHOUT_RUNTIME], stats=False))
    process.expect("allocated")
    assert command(server, "suspend", "1").returncode == 0
    assert logs(server, "since the driver has no checkpoint")
    assert process.finish().returncode == 0


@pytest.mark.parametrize("way", ["killed", "ended"])
def test_nothing_is_left_of_a_checkpointed_lease(stack, tmp_path, way):
    node = stack.enter_context(Node(tmp_path, "", *AMPLE, *SOON))
    holder = checkpointed(stack, node)
    (worker,) = node.workers()
    (gauge,) = (pid for each in Path(f"/proc/{worker}/task").glob("*/children") for pid in each.read_text().split())
    if way == "killed":
        os.kill(holder.lease()["claimed_owner"]["pid"], signal.SIGTERM)
    else:
        node.admin.do("kill", str(holder.lease()["lease"]))
    assert wait_until(lambda: not status(node)["leases"] and not node.workers(), 30)

    def has_ended():
        with contextlib.suppress(OSError):
            return not Path(f"/proc/{gauge}/cmdline").read_bytes()
        return True

    assert wait_until(has_ended)
    assert status(node)["devices"][0]["checkpoints_held"] == 0


def test_a_checkpointed_lease_moves(stack, key):
    source, target = (stack.enter_context(Server(key, "--device", "cpu", *AMPLE, *SOON)) for _ in range(2))
    holder = checkpointed(stack, source)
    assert moving.move(source, target)["state"] == "moved"
    holder.server = target
    holder.do("check")
    holder.suspend()
    holder.await_checkpoint()
    holder.do("check")


def test_a_checkpointed_lease_waits_for_the_next_server(stack, tmp_path, key):
    port = stack.enter_context(RestartablePort(tmp_path, key))
    port.start(*AMPLE, *SOON)
    server = Server.__new__(Server)
    server.address, server.key, server.process = port.user.servers, key, port.server
    holder = checkpointed(stack, server)
    port.stop(signal.SIGKILL)
    port.start(*AMPLE)
    assert (holder.lease()["checkpointed"], holder.lease()["checkpoints_held"]) == (1, GIB)
    port.stop(signal.SIGKILL)
    holder.process.tell("check")
    assert logs(server, "for its context, and finds")
    assert "has its context back" not in server.process.stderr()
    port.start(*AMPLE)
    holder.succeed()


# ---- A driver whose checkpoints go wrong


@pytest.fixture
def faults():
    """The folder in which tests/support/mocks/fragile_driver.c looks."""
    return scratch_folder()


@pytest.fixture
def fragile(stack, key, faults):
    return stack.enter_context(faulty_server(key, "fragile_driver", faults, *AMPLE, *SOON))


@pytest.mark.parametrize(("fault", "reason"), [("one-way", "a trial"), ("refusing", "a trial"), ("blind", "NVML")])
def test_a_job_is_not_the_first_to_try_a_checkpoint(stack, fragile, faults, fault, reason):
    (faults / fault).touch()
    holder = suspended(stack, fragile)
    assert logs(fragile, f"keeps its context, since {reason}"), fragile.process.stderr()
    assert holder.lease()["checkpoints_held"] == 0
    holder.do("check")
    assert f"process {fragile.workers()[0]} calls" not in fragile.process.stderr()


def test_a_job_outlasts_a_refused_checkpoint(stack, fragile, faults):
    holder = checkpointed(stack, fragile)
    holder.do("check")
    (faults / "refusing").touch()
    for reason in ("refuses the checkpoint", "has refused a checkpoint before"):
        holder.suspend()
        assert logs(fragile, reason), fragile.process.stderr()
        holder.do("check")


@pytest.mark.parametrize(("fault", "message"), [("full", "to be free for its context"), ("blind", "NVML does not say")])
def test_a_context_waits_for_room_that_is_known_to_be_free(stack, fragile, faults, fault, message):
    holder = checkpointed(stack, fragile)
    (faults / fault).touch()
    holder.process.tell("check")
    assert logs(fragile, message)
    Holder(stack, fragile, "other").do("plain 4")
    assert holder.lease()["checkpointed"]
    (faults / fault).unlink()
    holder.succeed()


def test_others_take_no_memory_while_a_context_comes_back(stack, fragile, faults):
    holder = checkpointed(stack, fragile)
    other = Holder(stack, fragile, "other", "--memory", "200M", "--share", "10")
    before = other.do("plain 4") and other.lease()
    (faults / "slow").touch()
    holder.process.tell("check")
    assert logs(fragile, "calls cuCheckpointProcessRestore", 2)
    other.do("check")
    other.process.tell("plain 100")
    other.await_idleness()
    assert other.lease()["memory_used"] == before["memory_used"]
    (faults / "slow").unlink()
    holder.succeed()
    other.succeed()


def test_a_checkpoint_that_is_larger_than_offered_is_taken_back(stack, fragile, faults):
    (faults / "large").touch()
    holder = suspended(stack, fragile)
    assert logs(fragile, "has its context back"), fragile.process.stderr()
    assert wait_until(lambda: holder.swapped() == 0)
    holder.suspend()
    holder.await_checkpoint()
    assert holder.lease()["checkpoints_held"] > 1.25 * GIB
    holder.do("check")
