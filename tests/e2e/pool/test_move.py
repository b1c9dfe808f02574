"""Leases that move to another server while their programs run."""

import os
import signal
import sys
import time

import pytest
from support import moving, suites, swapping
from support.harness import YONDER, Process, Server, wait_until
from support.moving import CARRIED, Journey, Stateful, moved_program
from support.pools import Node, tenant
from support.routes import Dialogue
from support.swapping import MIB, Holder


@pytest.fixture
def journey(stack, key):
    return Journey(stack, key)


def stateful(journey, *kinds, **keywords):
    return Stateful(journey.start([moved_program()], **keywords), kinds)


# ---- What is carried


@pytest.mark.parametrize(("transport", "disabled"), [("tcp", ""), ("tcp", "all"), ("shm", "sharing")])
def test_every_kind_of_state_is_carried(journey, transport, disabled):
    moving.check_carried(journey, CARRIED + moving.CARRIED_APART, transport, YONDER_DISABLE=disabled)


@pytest.mark.parametrize("kind", moving.OTHER_HEAPS)
def test_a_heap_is_carried_in_each_state(journey, kind):
    moving.check_carried(journey, [kind])


def test_a_heap_is_sent_only_if_it_has_blocks(stack, key):
    def bytes_sent(kind: str) -> int:
        journey = Journey(stack, key)
        stateful(journey, kind)
        return journey.move()["bytes"]

    unused = bytes_sent("unused_heap")
    assert bytes_sent("empty_heap") < unused + 50000
    assert unused + 300000 < bytes_sent("heap") < unused + 4 * MIB  # most of its 8 MiB are zeros


def test_random_programs_that_are_swapped_and_moved_at_random_moments(journey):
    assert any(
        moving.run_while_moved(journey, [suites.program("random"), str(seed), "2", "100"], seed)["moved"]
        for seed in range(1, 40, 2)
    )


def test_cases_that_are_swapped_and_moved_at_random_moments(journey):
    """These are the quick ones. tests/long has them all."""
    for suite in ("processes", "graphs", "streams"):
        moving.run_while_moved(journey, [suites.program(suite), "--share"], 1)


def test_the_journal_does_not_grow_with_the_running_time(journey):
    job = stateful(journey)
    job.do("churn 3")
    short = journey.move()["bytes"]
    job.do("churn 100")
    assert journey.move()["bytes"] == short
    job.do("churn 3")


def test_memory_is_sent_once_and_zeros_never(journey):
    job = stateful(journey, "copies")
    empty = journey.move()["bytes"]
    job.do("fill 48")
    assert empty < 5 * MIB and 48 * MIB <= journey.move()["bytes"] - empty < 49 * MIB


def test_a_suspended_lease_and_one_that_spills_move_too(stack, key):
    journey = Journey(stack, key, "cpu", *swapping.AMPLE)
    holder = Holder(stack, journey.server, "holder", "--memory", "16M", "--spill", "64M")
    holder.do("plain 40", "check")
    assert "is suspended" in holder.suspend().stdout
    journey.move()
    holder.server = journey.server
    assert holder.do("check")["total"] == 80 * MIB and holder.lease()["memory_spilled"] >= 24 * MIB


# ---- Who follows


def test_all_processes_move_and_later_ones_find_the_lease(journey, tmp_path):
    os.mkfifo(fifo := tmp_path / "input")
    script = f'''"$1" <{fifo} & exec 3>{fifo}; echo make plain >&3
        "$1"; echo step >&3; exec 3>&-
        wait $! && echo step | "$1"'''
    process = journey.start(["sh", "-c", script, "sh", moved_program()])
    process.tell("make variables")
    assert wait_until(lambda: process.stdout().count("seconds") == 4)
    journey.move()
    assert moving.leases(journey.server)[0]["workers"] == 2
    journey.move()
    process.tell("step")
    result = process.finish()
    assert (result.returncode, result.stdout.count("seconds"), result.stderr) == (0, 8, ""), result
    assert wait_until(lambda: not moving.leases(journey.server))


def test_processes_keep_their_ipc_handles(journey, tmp_path):
    moving.check_ipc(journey, tmp_path)


def test_what_short_lived_processes_write_to_shared_memory_is_kept(journey):
    case = "ipc_handles_of_small_and_large_allocations_count_their_opens"
    moving.run_while_moved(
        journey, ["sh", "-c", f'for i in 1 2 3 4 5 6; do "$0" {case} || exit; done', suites.program("processes")], 1
    )


def test_nvml_follows_the_lease(journey):
    script = """import ctypes, json, sys
nvml, device, name = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.create_string_buffer(96)
assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
for _ in sys.stdin:
    print(json.dumps({"error": nvml.nvmlDeviceGetName(device, name, 96)}), flush=True)
"""
    monitor = Dialogue("monitor", journey.start([sys.executable, "-c", script]), 30)
    assert monitor.ask("") == {"error": 0}
    journey.move()
    assert monitor.ask("") == {"error": 0} and monitor.finish().stderr == ""


def test_a_process_with_a_lease_of_its_own_moves(stack, journey):
    job = Stateful(stack.enter_context(Process([moved_program()], journey.server.client_environment())), ["plain"])
    journey.move()
    job.do("step")
    job.finish()
    assert wait_until(lambda: not moving.leases(journey.server))


def test_the_watchdog_reports_a_killed_job_to_the_new_server(journey):
    job = stateful(journey, "plain")
    journey.move()
    job.process.kill()
    assert wait_until(lambda: not moving.leases(journey.server))


def test_a_process_that_knows_only_the_old_server_is_sent_on(journey):
    holder = journey.start(["sh", "-c", "echo $YONDER_LEASE; read line"])
    lease = holder.expect(r"(\w+@\S+)\n")[1]
    holder.popen.send_signal(signal.SIGSTOP)
    with Process([YONDER, "move", "1", "--to", journey.next.address], journey.server.client_environment()):
        assert wait_until(lambda: not moving.leases(journey.server))
        env = {**journey.server.client_environment(), "YONDER_LEASE": lease}
        with Process([moved_program()], env) as late:
            Stateful(late, ["plain"])
            assert moving.leases(journey.next)[0]["workers"] == 1


def test_one_server_of_two_is_replaced(stack, key):
    first, second = Journey(stack, key), Journey(stack, key)
    flags = ["--server", f"{first.server.address}/0,{second.server.address}/0"]
    script = 'echo started; read line; "$@"; echo "status $?"; read line'
    process = first.start(["sh", "-c", script, "sh", suites.program("devices"), "--share"], flags=flags)
    process.expect("started")
    with moving.disturbing(second, 1):
        process.tell()
        assert process.expect(r"status (\d+)", 120)[1] == "0", process.stdout()


# ---- What leaves a job where it is


def test_what_cannot_be_carried_is_named(journey):
    job = stateful(journey, "plain", "shared_pages", transport="shm")
    assert "shares pinned" in journey.try_move()["reason"]
    job.do("step")
    assert job.finish().stderr == "" and wait_until(lambda: not moving.leases(journey.next))


def test_memory_whose_graph_cannot_be_disabled_stays_until_it_is_freed(journey):
    moving.check_memory_that_stays_until_freed(journey)


def test_memory_that_another_lease_has_opened_stays(journey, tmp_path):
    env = {"HANDLES": str(tmp_path / "handles")}
    exporter, importer = (stateful(journey, kind, env=env) for kind in ("export", "import"))
    result = swapping.command(journey.server, "move", "1", "--to", journey.next.address)
    assert "another lease of its tenant may have opened" in result.stderr, result
    exporter.do("step")
    importer.do("step")


@pytest.mark.parametrize(("begin", "end"), [("spin", "stop"), ("block", "unblock"), ("capture", "replay")])
def test_a_move_waits_for_a_break_in_the_work(stack, journey, begin, end):
    holder = Holder(stack, journey.server, "holder", "--transport", "tcp")
    holder.do("plain 4", begin)
    assert "no break" in journey.try_move("--patience", "0.2s")["reason"]
    holder.do(end)
    journey.move()
    holder.do("check")


def start_move(stack, source, target):
    command = [YONDER, "move", "1", "--server", source.address, "--to", target.address, "--key", source.key]
    move = stack.enter_context(Process(command))
    assert wait_until(lambda: moving.leases(target) and moving.leases(target)[0]["memory_used"] > 4 * MIB)
    return move


@pytest.mark.parametrize("victim", ["machine", "worker", "lease"])
def test_a_target_that_fails_on_the_way_costs_the_job_nothing(stack, journey, victim):
    holder = Holder(stack, journey.server, "holder")
    holder.do("plain 4", "block")
    move = start_move(stack, journey.server, target := journey.next)
    if victim == "machine":
        moving.kill(target)
    elif victim == "worker":
        os.kill(*target.workers(), signal.SIGKILL)
    else:
        swapping.command(target, "kill", "1")
    holder.do("unblock")
    result = move.finish()
    assert result.returncode == 1 and "lease 1 stays on" in result.stderr, result
    holder.do("check")
    assert holder.finish().stderr == ""


def test_a_source_server_that_dies_leaves_its_worker_running(stack, key, tmp_path):
    journey = Journey(stack, key)
    (state := tmp_path / "state").mkdir(mode=0o700)
    source = stack.enter_context(Server(key, "--device", "cpu", "--warm", "0", "--state-dir", state))
    holder = Holder(stack, source, "holder")
    holder.do("plain 4", "block")
    move = start_move(stack, source, journey.server)
    source.process.popen.kill()
    assert "shows where lease 1 is" in move.finish().stderr
    holder.do("unblock", "check")
    assert wait_until(lambda: not moving.leases(journey.server))
    holder.process.popen.kill()


# ---- The pool


@pytest.fixture
def nodes(stack, tmp_path):
    def start(config, *flags):
        return stack.enter_context(Node(tmp_path, config, "--metrics", "127.0.0.1:0", *flags))

    return start


def test_the_target_admits_the_job_as_its_tenants(stack, nodes):
    source = nodes(tenant("ann") + tenant("bob"))
    strange, tight, roomy = nodes(""), nodes(tenant("ann", memory="32M")), nodes(tenant("ann"))
    flags = ["--memory", "64M", "--share", "30", "--priority", "low", "--name", "training"]
    job = Stateful(stack.enter_context(source.user("ann").start("run", *flags, moved_program())), ["plain"])
    assert "no lease 1" in source.user("bob").attempt("move", "1", "--to", roomy.address).stderr
    for target, reason in ((strange, 'of tenant "ann"'), (tight, "at most 32 MiB"), (source, "no other server")):
        result = source.admin.attempt("move", "1", "--to", target.address)
        assert result.returncode == 1 and reason in result.stderr, result
    assert f"is now lease 1 on {roomy.address}" in source.admin.do(
        "move", "1", "--to", f"{tight.address},{roomy.address}"
    )
    (lease,) = roomy.admin.leases()
    kept = {"tenant": "ann", "memory": 64 * MIB, "share": 30, "priority": "low", "program": "training"}
    assert {name: lease[name] for name in kept} == kept
    job.do("step")
    metrics = source.metrics()
    assert (metrics["yonder_moves_total"], metrics["yonder_move_failures_total"]) == (1, 3)


def test_the_ledgers_add_up_to_the_job(stack, nodes):
    first, second = nodes(""), nodes("")
    began = time.monotonic()
    holder = Holder(stack, first, "holder")
    holder.do("plain 8", "block")
    granted = time.monotonic()
    move = start_move(stack, first, second)
    time.sleep(1)
    holder.do("unblock")
    assert move.finish().returncode == 0
    holder.do("check")
    ending = time.monotonic()
    holder.finish()
    pool = first.admin.of(first, second)
    assert wait_until(lambda: not pool.leases())
    seconds = pool.usage()["admin"]["lease_seconds"]
    assert ending - granted - 0.3 < seconds < time.monotonic() - began + 0.3


def test_a_drain_empties_a_server_into_the_pool(stack, nodes):
    source, first, second = nodes(""), nodes(""), nodes("")
    start = source.admin.start
    jobs = [
        Stateful(stack.enter_context(start("run", "--transport", "tcp", moved_program())), ["plain"]) for _ in range(2)
    ]
    stuck = Stateful(stack.enter_context(start("run", moved_program())), ["memory_left_by_host_graph"])
    pool = source.admin.of(source, first, second)
    result = pool.attempt("drain", "--server", source.address, "--move")
    assert result.returncode == 1 and result.stdout.count("is now lease") == 2 and "lease 3 stays" in result.stderr
    assert [len(moving.leases(node)) for node in (source, first, second)] == [1, 1, 1]
    stuck.finish()
    pool.do("drain", "--server", source.address, "--move", "--wait")
    moving.kill(source)
    for job in jobs:
        job.do("step")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["move", "1"], "--to"),
        (["move", "1", "--to", "127.0.0.1:1/0"], "whole servers"),
        (["move", "1", "--to", "127.0.0.1:1", "--patience", "5"], "--patience"),
        (["drain", "--to", "127.0.0.1:1"], "go with --move"),
    ],
)
def test_mistakes_in_the_command_are_named(server, words, message):
    result = swapping.command(server, *words)
    assert result.returncode == 2 and message in result.stderr, result
