"""One lease comes back while another is still leaving. The driver stops the second part way."""

import os
import signal

import pytest
from support.faulty_drivers import faulty_server
from support.harness import scratch_folder, wait_until
from support.swapping import AMPLE, MIB, Holder, check_in_turn, leave_only, status

DEVICE_MIB, CHUNK_MIB = 400, 64


@pytest.fixture
def stall():
    return scratch_folder() / "stalled"


@pytest.fixture
def stalling(stack, key, stall):
    server = stack.enter_context(faulty_server(key, "stalling_driver", stall.parent, "--context-memory", "0", *AMPLE))
    leave_only(stack, server, DEVICE_MIB)
    return server


def filled(stack, server, name, chunks, *flags):
    holder = Holder(stack, server, name, "--memory", f"{chunks * CHUNK_MIB + 16}M", *flags)
    holder.do(*[f"plain {CHUNK_MIB}"] * chunks)
    return holder


def occupied_mib(server):
    leases = status(server)["leases"]
    return sum(each["memory_used"] - each["memory_swapped"] + each["swap_prefetched"] for each in leases) // MIB


def cross(stack, server, stall):
    """Returns two holders in the midst of changing places."""
    coming = filled(stack, server, "coming", 5)
    before = set(server.workers())
    going = filled(stack, server, "going", 5)
    (going.worker,) = set(server.workers()) - before
    assert wait_until(lambda: coming.lease()["swaps"] == 1)
    stall.touch()
    stack.callback(stall.unlink, missing_ok=True)
    coming.process.tell("check")
    assert wait_until(lambda: coming.lease()["swap_prefetched"] // MIB > 3 * CHUNK_MIB), status(server)
    assert going.swapped() // MIB == 2 * CHUNK_MIB + 2 and coming.lease()["awaits_memory"]
    assert DEVICE_MIB - CHUNK_MIB < occupied_mib(server) <= DEVICE_MIB
    return coming, going


def test_a_lease_fills_the_room_as_another_leaves_it(stack, stalling, stall):
    coming, going = cross(stack, stalling, stall)
    stall.unlink()
    coming.succeed()
    assert coming.lease()["swap_prefetched"] == 0 and wait_until(lambda: going.lease()["swaps"] == 1)
    check_in_turn([going, coming], 2)


def test_a_lease_goes_on_once_enough_of_another_has_left(stack, stalling, stall):
    small, large = filled(stack, stalling, "small", 2), filled(stack, stalling, "large", 5)
    assert wait_until(lambda: small.lease()["swaps"] == 1)
    stall.touch()
    stack.callback(stall.unlink, missing_ok=True)
    small.do("check")
    assert large.lease()["swapping_out"] and large.lease()["memory_swappable"] >= 3 * CHUNK_MIB * MIB
    stall.unlink()
    assert wait_until(lambda: large.lease()["swaps"] == 1)
    large.do("check")


def test_what_is_prefetched_gives_way_to_a_higher_priority(stack, stalling, stall):
    urgent = filled(stack, stalling, "urgent", 3, "--priority", "high")
    assert urgent.suspend().returncode == 0
    coming, going = cross(stack, stalling, stall)
    urgent.do("check")
    assert coming.lease()["swap_prefetched"] < CHUNK_MIB * MIB and occupied_mib(stalling) <= DEVICE_MIB
    stall.unlink()
    coming.succeed()
    going.do("check")
    urgent.do("check")


def test_a_lease_comes_back_whole_if_the_one_that_leaves_is_killed(stack, stalling, stall):
    coming, going = cross(stack, stalling, stall)
    os.kill(going.worker, signal.SIGKILL)
    coming.succeed()
    coming.do("check")
