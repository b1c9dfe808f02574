"""Leases that give up their device memory, by hand or for each other."""

import contextlib
import signal
import sqlite3
from pathlib import Path

import pytest
from support import suites
from support.faulty_drivers import compile_wrapper, wrapper_environment
from support.harness import Server, scratch_folder, wait_until
from support.pools import Node, RestartablePort, tenant
from support.swapping import (
    AMPLE,
    MIB,
    OUT_OF_MEMORY,
    Holder,
    check_in_turn,
    check_making_room,
    check_suspending,
    check_while_swapped,
    leave_only,
    status,
)
from support.traces import Trace


@pytest.fixture
def small(stack, tmp_path):
    """A server whose device has 100 MiB."""
    node = stack.enter_context(Node(tmp_path, "", *AMPLE))
    leave_only(stack, node, 100)
    return node


def filled(stack, server, name, *flags):
    holder = Holder(stack, server, name, *flags)
    holder.do("plain 60")
    return holder


def test_a_suspended_program_finds_its_memory_as_it_was(own_server):
    check_suspending(own_server, 16)


def test_a_profile_shows_the_time_swapped_out(stack, own_server, tmp_path):
    holder = Holder(stack, own_server, "holder", "--profile", str(tmp_path / "trace.json"))
    holder.do("plain 4")
    assert wait_until(lambda: holder.suspend() and holder.lease()["swaps"], 30)
    holder.do("check")
    holder.finish()
    assert Trace(tmp_path / "trace.json").of("held", "swapped out")


@pytest.mark.parametrize(("transport", "seed"), [("tcp", "5"), ("shm", "6")])
def test_random_programs_that_are_swapped_at_random_moments(own_server, transport, seed):
    check_while_swapped(own_server, transport, [[suites.program("random"), seed, "1", "150"]])


def test_cases_that_are_swapped_at_random_moments(own_server):
    """These are the quick ones. tests/long has them all."""
    quick = ["processes", "graphs", "streams", "modules"]
    check_while_swapped(own_server, "tcp", [[suites.program(suite), "--share"] for suite in quick])


def test_status_metrics_and_the_ledger_show_a_swap(stack, tmp_path):
    ledger = tmp_path / "ledger.db"
    with Node(tmp_path, tenant("bob"), "--metrics", "127.0.0.1:0", "--ledger", ledger) as node:
        holder = filled(stack, node, "holder")
        assert "no lease 1" in node.user("bob").attempt("suspend", "1").stderr
        assert "62 MiB is in host memory, and 0 " in holder.suspend().stdout
        assert "62 MiB (62 MiB swapped)" in node.admin.do("status")
        metrics = node.metrics()
        assert (metrics['yonder_device_memory_swapped_bytes{device="0"}'], metrics["yonder_swaps_total"]) == (
            62 * MIB,
            1,
        )
        holder.finish()
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        assert database.execute("SELECT swaps, swapped_seconds > 0 FROM leases").fetchall() == [(1, 1)]


def test_an_idle_lease_is_suspended_after_the_stated_time(stack, tmp_path):
    node = stack.enter_context(Node(tmp_path, "[server]\nsuspend-after = 0.2s\n"))
    holder = filled(stack, node, "holder")
    assert wait_until(lambda: holder.swapped() == 62 * MIB)
    holder.do("check")
    assert 'suspend-after is "5"' in node.reload("[server]\nsuspend-after = 5\n")


@pytest.mark.parametrize(("size", "cause"), [("0", "swap-size is 0"), ("32M", "too little of its swap-size")])
def test_the_swap_size_bounds_suspending_and_admission(stack, tmp_path, size, cause):
    node = stack.enter_context(Node(tmp_path, "", "--swap-size", size))
    leave_only(stack, node, 100)
    holder = filled(stack, node, "holder", "--memory", "70M")
    assert cause in holder.suspend().stderr
    assert "30 MiB and a share of 99 free" in node.admin.refusal("--memory", "70M")


def test_reservations_that_do_not_fit_together_are_all_there(stack, small):
    holders = [filled(stack, small, name, "--memory", "70M") for name in ("first", "second")]
    check_in_turn(holders, 1)
    answer = holders[0].do("check")
    assert (answer["free"], answer["total"]) == (8 * MIB, 70 * MIB)
    assert holders[0].ask("plain 10")["error"] == OUT_OF_MEMORY
    holders[0].do("plain 8", "check")


def host_held(server):
    """In MiB, for each lease that holds any."""
    return {lease["program"]: lease["swap_held"] // MIB for lease in status(server)["leases"] if lease["swap_held"]}


def anonymous_mib(server):
    """What the workers really have. The CPU device's memory is shared, and so no part of it."""
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in server.workers()]
    return sum(int(text.partition("RssAnon:")[2].split()[0]) for text in texts) >> 10


def test_the_next_to_leave_hold_host_memory_and_one_that_is_back_frees_it(stack, tmp_path):
    """Three of the five fit on the device, and the swap-size holds four."""
    node = stack.enter_context(Node(tmp_path, "", "--swap-size", "116M"))
    leave_only(stack, node, 100)
    holders = []
    for number in range(5):
        holders.append(Holder(stack, node, str(number), "--memory", "30M"))
        holders[-1].do("plain 26")
        assert number > 2 or host_held(node) == {}
    for latest in holders:
        latest.do("check")
        assert sum(host_held(node).values()) <= 116
        expected = {each.name: 28 for each in holders if each is not latest}
        assert wait_until(lambda expected=expected: host_held(node) == expected), (latest.name, host_held(node))


@pytest.mark.parametrize("line", ["check", "work 1000"])
def test_host_memory_of_several_pieces_is_really_freed(stack, tmp_path, line):
    node = stack.enter_context(Node(tmp_path, "", "--swap-size", "400M"))
    holder = Holder(stack, node, "holder", "--memory", "500M")
    holder.do("plain 300")
    assert holder.suspend().returncode == 0 and host_held(node) == {"holder": 302}
    before = anonymous_mib(node)
    holder.process.tell(line)
    assert wait_until(lambda: host_held(node) == {})
    assert anonymous_mib(node) < before - 280


def test_host_memory_that_is_kept_follows_the_size_of_each_swap(stack, own_server):
    holder = Holder(stack, own_server, "holder")
    for steps in (["plain 40"], ["plain 270"], ["free"], ["free", "plain 6"]):
        holder.do(*steps)
        assert holder.suspend().returncode == 0
        lease = holder.lease()
        assert lease["memory_swapped"] - 64 * MIB <= lease["swap_held"] <= lease["memory_swapped"], lease
        holder.do("check")
        assert holder.lease()["swap_held"] == lease["swap_held"]


def test_busy_leases_take_turns(stack, small):
    holders = [filled(stack, small, name, "--memory", "70M") for name in ("first", "second")]
    before = holders[1].lease()["swaps"]
    holders[1].process.tell("work 1000")
    assert wait_until(lambda: holders[1].lease()["idle_seconds"] < 0.1)
    holders[0].do("check")
    assert wait_until(lambda: holders[0].swapped() > 0 and holders[1].swapped() == 0)
    assert holders[1].lease()["swaps"] > before


def test_a_lease_with_no_reservation_grows_into_idle_memory(stack, small):
    check_making_room(Holder(stack, small, "first"), Holder(stack, small, "second"), 60)


def test_room_is_made_when_it_is_the_driver_that_has_none(stack, key):
    env = wrapper_environment(compile_wrapper("crowded_driver"), scratch_folder())
    server = stack.enter_context(Server(key, "--device", "gpu", *AMPLE, env=env))
    check_making_room(Holder(stack, server, "first"), Holder(stack, server, "second"), 60)


@pytest.mark.parametrize("steps", [["managed 60"], ["plain 60", "export"], []])
def test_memory_that_cannot_be_swapped_is_not_lent(stack, small, steps):
    holder = Holder(stack, small, "holder", "--memory", "70M")
    holder.do("check", *steps)
    assert "30 MiB and a share of 99 free" in small.admin.refusal("--memory", "70M")


def test_work_that_does_not_end_keeps_its_memory(stack, small):
    holder = filled(stack, small, "holder", "--memory", "70M")
    holder.do("block")
    assert wait_until(lambda: holder.lease()["memory_swappable"] == 0)
    small.admin.refusal("--memory", "70M")
    with small.admin.start("suspend", str(holder.lease()["lease"])) as suspend:
        assert wait_until(lambda: holder.lease()["swapping_out"])
        assert holder.lease()["swaps"] == 0
        holder.do("unblock")
        assert suspend.finish().returncode == 0
    holder.do("check")


@pytest.mark.parametrize("flags", [["--share", "10"], ["--exclusive"]])
def test_a_share_or_an_exclusive_lease_is_never_swapped_for_another(stack, tmp_path, flags):
    node = stack.enter_context(Node(tmp_path, "", *AMPLE))
    filled(stack, node, "holder", "--memory", "70M", *flags)
    node.admin.refusal("--memory", str(status(node)["devices"][0]["memory"] - 30 * MIB))


def test_no_part_of_a_run_on_several_servers_is_swapped(stack, small, tmp_path):
    other = stack.enter_context(Node(tmp_path, "", *AMPLE))
    holder = filled(
        stack, small, "ranks", "--server", f"{small.address},{other.address}", "--gpus", "2", "--memory", "70M"
    )
    if not holder.lease()["memory_used"]:
        holder.server = other
    assert "devices on other servers" in holder.suspend().stderr
    rest = status(holder.server)["devices"][0]
    holder.server.admin.refusal("--memory", str(rest["memory"] - rest["memory_reserved"] + 10 * MIB))


def test_a_younger_lease_waits_rather_than_keep_an_older_one_out(stack, small):
    older = filled(stack, small, "older", "--memory", "70M")
    younger = Holder(stack, small, "younger", "--memory", "70M")
    younger.do("managed 20", "plain 20")
    younger.process.tell("managed 20")
    assert wait_until(lambda: younger.lease()["awaits_memory"])
    older.do("check", "plain 8")
    assert younger.lease()["awaits_memory"] and younger.swapped() > 0
    older.finish()
    younger.succeed()
    younger.do("check")


def test_swapped_leases_outlast_their_server(stack, tmp_path, key):
    port = stack.enter_context(RestartablePort(tmp_path, key))
    port.start(*AMPLE)
    server = Server.__new__(Server)
    server.address, server.key, server.process = port.user.servers, key, port.server
    leave_only(stack, server, 100)
    first, second = (filled(stack, server, name, "--memory", "70M", "--priority", "low") for name in ("1", "2"))
    port.stop(signal.SIGKILL)
    second.do("check")
    first.process.tell("check")
    assert "adopted 3 leases" in port.start(*AMPLE)
    first.succeed()
    assert second.swapped() > 0 and second.lease()["priority"] == "low"
    check_in_turn([second, first], 1)
    second.finish()

    assert first.suspend().returncode == 0
    port.stop(signal.SIGKILL)
    first.do("check")
    port.start(*AMPLE)
    assert first.swapped() == 0
