"""Jobs that roam. The CPU device plays the GPU too, so the servers' configured power decides which is cheaper."""

import contextlib
import re
import sqlite3
import time

import pytest
from support import moving, roaming
from support.harness import wait_until
from support.roaming import Pair, journey_of, phases_program, repeat_until
from support.routes import Dialogue

# An idle job is far cheaper on the CPU device. With the second power there, a busy one is cheaper on the GPU.
GPU, FRUGAL, HUNGRY = "--idle-watts 100 --watts 100", "--idle-watts 0 --watts 1", "--idle-watts 0 --watts 150"
HEAD = ".version 7.0\n.target sm_75\n.address_size 64\n"
OBSTACLES = {
    "has instructions that the CPU device cannot run": """.entry extra() { .reg .b32 a; .reg .b64 b;
        wmma.load.a.sync.aligned.row.m16n16k16.f16 {a, a, a, a, a, a, a, a}, [b]; ret; }""",
    "has a loop that may wait for other work": """.entry extra(.param .u64 at) { .reg .b32 a; .reg .b64 b; .reg .pred p;
        ld.param.u64 b, [at]; again: ld.volatile.global.u32 a, [b]; setp.eq.u32 p, a, 0; @p bra again; ret; }""",
    "has variables, such as counter": ".visible .global .u32 counter;\n.entry extra() { ret; }",
}


@pytest.fixture
def pair(stack, tmp_path):
    pair = Pair(stack, tmp_path, GPU, FRUGAL)
    pair.teach()
    return pair


def go_away(pair, *flags):
    job = pair.start("--roam", *flags)
    job.ask("tiny 5")
    job.process.expect("has roamed to the CPU device")
    return job


def rows(ledger):
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        return database.execute("SELECT tenant, size, threads FROM kernels ORDER BY tenant, size").fetchall()


def test_a_job_with_phases_moves_both_ways_and_keeps_its_result(stack, tmp_path):
    roaming.check_both_ways(Pair(stack, tmp_path, GPU, HUNGRY))
    for ledger in ("gpu.db", "cpu.db"):
        assert rows(tmp_path / ledger) == [("admin", 7, 128), ("admin", 15, 32768)]


def test_a_return_that_waits_for_a_long_kernel_makes_leaving_again_no_dearer(stack, tmp_path):
    job = roaming.roam_both_ways(Pair(stack, tmp_path, GPU, HUNGRY), threads=1 << 18)
    repeat_until(job, "tiny 1", "has roamed to the CPU device", times=2)
    job.ask("check")
    before, after = job.finish().stderr.split("has roamed to the GPU")
    cost = re.compile(r"the (\d+) J that a move costs")
    assert cost.findall(after)[0] == cost.findall(before)[-1]


def test_a_call_that_needs_the_gpu_waits_until_that_has_room(pair):
    job = go_away(pair)
    with pair.gpu.admin.holding("--exclusive"):
        job.process.tell("ask")
        job.process.expect("cannot go back to a GPU yet")
        assert len(job.process.stdout().splitlines()) == len(job.answers)
    job.answer()
    job.process.expect("gone back to its GPU, since only that can answer its call cuMemGetInfo")
    job.ask("check")
    assert job.finish().stderr.count("cannot go back") == 1


def test_a_process_that_starts_meanwhile_sees_the_gpu(pair, stack):
    job = go_away(pair)
    (lease,) = pair.cpu.admin.leases()
    late = stack.enter_context(pair.cpu.admin.start("run", "--attach", str(lease["lease"]), phases_program()))
    assert Dialogue("late", late, 60).answer() == job.answers[0]
    job.process.expect("since another of its processes starts")
    job.ask("check")


def test_a_kernels_fault_on_the_cpu_device_reaches_the_program(pair):
    job = go_away(pair)
    assert job.ask("fault")["result"] == 700
    job.process.expect("a kernel has faulted")


def test_a_job_that_is_away_can_be_drained_and_still_goes_back(pair):
    job = go_away(pair)
    assert moving.move(pair.cpu, pair.start_cpu("other"))["state"] == "moved"
    job.ask("tiny 5")
    job.ask("ask")
    job.ask("check")
    assert wait_until(lambda: journey_of(job)[:2] == ["cpu", "gpu"])


def test_processes_that_are_left_behind_are_brought_back(pair, stack):
    script = '(echo tiny 5; exec sleep 60) | "$0" & read line'
    run = stack.enter_context(pair.user.start("run", "--roam", "sh", "-c", script, phases_program(), YONDER_LOG="info"))
    run.expect("has roamed to the CPU device")
    run.tell()
    run.expect("has roamed to the GPU")


def test_code_that_cannot_be_carried_keeps_a_job_on_its_gpu(pair, tmp_path):
    for reason in [*OBSTACLES, "holds something from cuMemAllocManaged"]:
        job = pair.start("--roam")
        (module := tmp_path / "extra.ptx").write_text(HEAD + OBSTACLES.get(reason, ""))
        job.ask(f"load {module}" if reason in OBSTACLES else "managed")
        job.ask("tiny 5")
        job.process.expect(f"this job stays on its GPU: .*{reason}")
        job.ask("check")
        assert not journey_of(job) and job.finish().stderr.count("stays on") == 1


def test_a_history_is_a_tenants_own_and_bounded_and_takes_the_flag(stack, tmp_path):
    pair = Pair(stack, tmp_path, GPU, FRUGAL)
    with contextlib.closing(sqlite3.connect(tmp_path / "cpu.db")) as database, database:
        old = [(tenant, number) for tenant in ("admin", "eve") for number in range(5000)]
        database.executemany("INSERT INTO kernels VALUES (?, 'old', ?, 0, 1, 1, 1, 0)", old)
    pair.teach()
    kept = rows(tmp_path / "cpu.db")
    assert (len(kept), kept[4095]) == (4096 + 5000, ("admin", 15, 32768))

    plain = pair.start()
    plain.ask("tiny 20")
    time.sleep(0.1)
    plain.finish()
    job = pair.start("--roam", user=pair.gpu.user("bob").of(pair.gpu, pair.cpu))
    repeat_until(job, "tiny 1", "launches kernels that")
    assert not journey_of(job) and job.finish().stderr.count("has not timed. Run it once with") == 1
    assert wait_until(lambda: {row[0] for row in rows(tmp_path / "gpu.db")} == {"bob"})


def test_a_run_that_cannot_roam_says_why_and_goes_on(stack, tmp_path):
    pair = Pair(stack, tmp_path, GPU, "")
    spilling = pair.user.attempt("run", "--roam", "--memory", "8M", "--spill", "8M", "true")
    assert spilling.returncode == 0 and "goes on without --roam" in spilling.stderr, spilling
    repeat_until(pair.start("--roam", user=pair.gpu.admin), "tiny 1", "no server of the CPU device answers")
