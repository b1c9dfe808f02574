"""Leases: what they reserve, who waits for them, the tenants' ceilings, and how they end."""

import contextlib
import json
import os
import signal
import sys

import pytest
from support import suites
from support.harness import ROOT, YONDER, run, sanitizer_environment, wait_until
from support.pools import MIB, REFUSED, Node, tenant

TENANTS = (
    tenant("ann")
    + tenant("bob")
    + tenant("few", gpus=1)
    + tenant("lean", memory="96M", default_memory="32M", share=40)
    + tenant("whole", memory="64M", exclusive="no")
)


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node"), TENANTS) as node:
        yield node


@pytest.fixture
def node(shared_node):
    yield shared_node
    assert wait_until(lambda: not shared_node.admin.leases()), "a lease has outlived its run"


@pytest.fixture
def ann(node):
    return node.user("ann")


@pytest.fixture
def bob(node):
    return node.user("bob")


def test_sizes_as_people_type_them(ann):
    for size in ("1G", "1 GiB", "1gb", "1024M", "1.0g", " 1 G "):
        with ann.holding("--memory", size):
            assert [lease["memory"] for lease in ann.leases()] == [1024 * MIB], size


@pytest.mark.parametrize(
    "flags", ["--memory 8", "--memory 1,5G", "--memory -1G", "--share 0", "--share 0.3", "--share 101", "--gpus 0"]
)
def test_an_amount_that_makes_no_sense(ann, flags):
    flag, value = flags.split()
    result = ann.attempt("run", flag, value, "true")
    assert result.returncode == 2 and f'{flag} is "{value}". Use ' in result.stderr, result


def test_a_run_sees_and_gets_only_the_memory_that_it_reserved(ann):
    seen = json.loads(ann.do("run", "--memory", "64M", sys.executable, ROOT / "tests/support/probe.py"))
    assert seen["memory"] == [64 * MIB]
    with ann.start("run", "--memory", "64M", suites.program("steps"), "launches", "48") as neighbour:
        neighbour.expect("ready")
        assert ann.attempt("run", "--memory", "64M", suites.program("steps"), "launches", "65").stdout.startswith(
            "error 2,"
        )
        neighbour.tell(3)
        assert "done 3" in neighbour.finish().stdout


def test_memory_is_reserved_only_once(ann, bob):
    device = ann.status()[0]["devices"][0]["memory"]
    with ann.holding("--memory", str(device - 32 * MIB)):
        assert "at best 32 MiB" in bob.refusal("--memory", "33M")
        bob.do("run", "--memory", "32M", "true")
        # One that reserves nothing keeps out of the others' memory too.
        assert bob.attempt("run", suites.program("steps"), "launches", "33").stdout.startswith("error 2,")


def test_shares_add_up_to_no_more_than_the_device(ann, bob):
    with ann.holding("--share", "70%"), bob.holding("--share", "30"):
        assert "a share of 0 free. Use --wait" in bob.refusal("--share", "1")


def test_an_exclusive_lease_is_alone(ann, bob):
    with ann.holding():
        assert "has 1 lease" in bob.refusal("--exclusive")
    with ann.holding("--exclusive"):
        assert "is leased exclusively" in bob.refusal()


@pytest.mark.parametrize("flags", ["--memory 900T", "--gpus 2", "--server {}/1"])
def test_what_can_never_be_had_is_refused_at_once_with_what_is_on_offer(node, ann, flags):
    message = ann.refusal("--wait", *flags.format(node.address).split())
    assert f"{node.address} has 1 x {ann.status()[0]['devices'][0]['name']} with " in message
    assert "Ask for less" in message


def test_the_queue_is_served_in_order_and_shows_each_position(ann, bob):
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(ann.holding("--exclusive"))
        first, quitter, last = (stack.enter_context(bob.queueing(place, "--exclusive")) for place in (1, 2, 3))
        assert [each["position"] for each in bob.status()[0]["queue"]] == [1, 2, 3]
        assert "queued 3" in bob.do("status") and "3 waiting" in ann.do("status")
        quitter.popen.send_signal(signal.SIGINT)
        assert quitter.finish().returncode == -signal.SIGINT
        last.expect("number 2 in the queue")
        holder.finish()
        first.expect("held")
        last.expect("number 1 in the queue")
        assert last.stdout() == ""
        assert first.finish().returncode == 0 and last.finish().stdout == "held\n"


def test_small_requests_do_not_starve_a_large_one(ann, bob):
    with ann.holding("--share", "20") as holder, bob.queueing(1, "--share", "90") as waiter:
        assert "and a queue" in ann.refusal("--share", "20")
        holder.finish()
        waiter.expect("held")


def test_a_ceiling_on_devices_keeps_only_its_own_tenant_waiting(node, ann):
    few = node.user("few")
    with few.holding() as holder:
        assert "allows this tenant at most 1 device" in few.refusal()
        with few.queueing(1, "--exclusive") as waiter:
            ann.do("run", "--share", "50", "true")
            holder.finish()
            waiter.expect("held")


def test_ceilings_on_memory_and_share_cover_all_of_a_tenants_leases(node):
    lean = node.user("lean")
    assert "at most 96 MiB. Ask for less" in lean.refusal("--wait", "--memory", "97M")
    for flags in (["--share", "41"], ["--exclusive"]):
        assert "at most a share of 40. Ask for less" in lean.refusal("--wait", *flags)
    with lean.holding("--share", "30"), lean.holding():
        assert [lease["memory"] for lease in lean.leases()] == [32 * MIB] * 2
        assert "Use --wait" in lean.refusal("--memory", "33M") and "Use --wait" in lean.refusal("--share", "11")
        lean.do("run", "--share", "10", "true")


def test_a_ceiling_holds_for_a_program_that_does_without_yonder_run(node):
    env = {**node.client_environment(), "YONDER_KEY": str(node.key_of("whole"))}
    for mebibytes, output in (("60", "ready"), ("65", "error 2,")):
        assert run([suites.program("steps"), "launches", mebibytes], env).stdout.startswith(output)
        assert wait_until(lambda: not node.admin.leases())
    assert "does not allow this tenant --exclusive" in node.user("whole").refusal("--exclusive")


def test_one_lease_covers_every_process_of_a_run(ann):
    steps = suites.program("steps")
    script = f'exec 3<&0; "{steps}" launches 8 <&3 & "{YONDER}" run "{steps}" launches 16; wait'
    with ann.start("run", "--exclusive", "sh", "-c", script) as job:
        job.expect(r"(?s)ready.*ready")
        (lease,) = ann.leases()
        assert (lease["workers"], lease["memory_used"]) == (2, 24 * MIB)
        assert job.finish().returncode == 0


def test_the_next_run_can_have_all_that_the_last_one_held(ann):
    for _ in range(4):
        ann.do("run", "--exclusive", suites.program("steps"), "launches")


@pytest.mark.parametrize("victim", ["the program", "yonder run", "the process group", "the worker"])
def test_a_lease_ends_however_its_run_dies(node, ann, bob, victim):
    with ann.start("run", "--exclusive", suites.program("steps"), "launches") as job:
        program = int(job.expect(r"ready (\d+)\n")[1])
        with bob.queueing(1, "--exclusive") as waiter:
            job.tell(1000000000)
            victims = {"the program": [program], "yonder run": [job.popen.pid], "the process group": [-job.popen.pid]}
            for pid in victims.get(victim, node.workers()):
                os.kill(pid, signal.SIGKILL)
            waiter.expect("held")
            assert job.finish().returncode != 0


def test_a_process_that_outlives_the_program_keeps_the_lease(ann, tmp_path):
    os.mkfifo(tmp_path / "go")
    script = f'(read line < "{tmp_path}/go"; echo 2 | "{suites.program("steps")}" launches) &'
    with ann.start("run", "--exclusive", "sh", "-c", script) as job:
        assert job.finish().returncode == 0
        assert len(ann.leases()) == 1
        (tmp_path / "go").write_text("\n")
        assert wait_until(lambda: "done 2" in job.stdout()), job.stderr()
        assert wait_until(lambda: not ann.leases())


def test_a_lease_that_has_ended_cannot_be_used_again(ann):
    lease = ann.do("run", "printenv", "YONDER_LEASE").strip()
    result = ann.attempt("run", suites.program("steps"), "launches", YONDER_LEASE=lease)
    assert result.returncode == 3 and "no longer holds this run's lease" in result.stderr, result


def test_yonder_lease_prints_an_environment_and_holds_it_until_its_input_ends(ann, bob):
    with ann.start("lease", "--exclusive") as holder:
        holder.expect("YONDER_LEASE=.*\n")
        env = dict(line.split("=", 1) for line in holder.stdout().splitlines())
        assert "ready" in run([suites.program("steps"), "launches"], {**sanitizer_environment(), **env}).stdout
        assert bob.attempt("lease").returncode == REFUSED
        assert holder.finish().returncode == 0
    bob.do("lease", "--exclusive")


def test_a_request_that_has_been_turned_away_is_not_granted_later(tmp_path):
    with Node(tmp_path, tenant("ann")) as first, Node(tmp_path, tenant("ann")) as second:
        user = first.user("ann").of(first, second)
        with second.admin.holding("--exclusive"), contextlib.ExitStack() as stack:
            with first.admin.holding("--exclusive"):
                stack.enter_context(user.queueing(1, "--exclusive"))
                first.reload(tenant("ann", exclusive="no"))
            first.reload(tenant("ann"))
            servers = first.admin.of(first, second).status()
            assert [(len(server["leases"]), server["waiting"]) for server in servers] == [(0, 0), (1, 1)]


def test_a_grant_that_a_waiter_never_read_ends_with_the_waiter(ann, bob):
    with ann.holding("--exclusive") as holder, bob.queueing(1, "--exclusive") as waiter:
        waiter.popen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, waiter.popen.pid, os.WSTOPPED)
        holder.finish()
        assert len(bob.leases()) == 1
        waiter.kill()
        assert wait_until(lambda: not bob.leases())
