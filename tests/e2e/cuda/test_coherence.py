"""Mirrored memory with each level of privilege, and what it moves. test_programs.py has full privilege."""

import re
import resource
from pathlib import Path

import pytest
from support import suites
from support.harness import YONDER, Server, run
from support.routes import local_route, remote_route
from support.swapping import Holder
from support.toolchain import restricted

RESTRICTIONS = ["kernel-faults", "userfaultfd"]
IDLE_PAGES = "a_write_to_pages_that_had_fallen_idle"


@pytest.mark.parametrize("denied", RESTRICTIONS)
def test_less_privilege_gives_the_same_values(server, denied):
    suites.check_restricted(local_route("cpu"), remote_route(server), denied)


def test_what_is_denied_is_counted(server):
    command = [suites.program("coherence"), IDLE_PAGES]
    full, user, none = (
        remote_route(server).run([*prefix, *command]).stats for prefix in [[], *map(restricted, RESTRICTIONS)]
    )
    if not full["shortcuts"]["paging"]:
        pytest.skip("this machine or user has no userfaultfd for system calls")
    assert (full["shortcuts"]["tracking"], full["shortcuts"]["paging"]) == (1, 1)
    assert (user["shortcuts"]["tracking"], user["shortcuts"]["paging"]) == (2, 0)
    assert (none["shortcuts"]["tracking"], none["shortcuts"]["paging"]) == (0, 0)
    assert none["untracked_bytes"] == 3 * user["untracked_bytes"] == 18 << 20


def test_a_word_that_both_sides_change_is_named(server):
    result = remote_route(server).run([suites.program("coherence"), "both_sides_change_a_word"])
    word = int(result.stdout.split()[0], 16)
    named = int(result.stderr.split("both changed the memory at ")[1].split()[0], 16)
    assert result.returncode == 0 and word <= named < word + 4, result


def test_threads_are_stopped_only_if_one_could_be_polling(server):
    alone, polled = (
        remote_route(server).run([suites.program("coherence"), case])
        for case in ("a_system_call_and_a_host_function_are_first_to_read_managed_memory", suites.POLLING_CASE)
    )
    assert alone.stats["pauses"] == 0 and polled.stats["pauses"] > 0, (alone.stats, polled.stats)


def test_a_line_says_when_threads_cannot_be_stopped(server):
    result = remote_route(server).run([*restricted("ptrace"), suites.program("coherence"), suites.POLLING_CASE])
    assert result.stderr.count("cannot stop the program's threads with ptrace") == 1, result


def test_managed_memory_that_the_host_never_reads_stays_on_the_device(server):
    suites.check_paging_traffic(remote_route(server), mebibytes=16)


@pytest.mark.parametrize(
    ("denied", "words"), [("userfaultfd", "each launch compares all"), ("ptrace", "ptrace is denied")]
)
def test_doctor_says_what_less_privilege_costs(denied, words):
    # LeakSanitizer needs ptrace itself.
    result = run([*restricted(denied), YONDER, "doctor", "--device", "cpu"], {"ASAN_OPTIONS": "detect_leaks=0"})
    assert result.returncode == 0 and words in result.stdout, result


def test_explain_names_memory_that_is_compared_in_full(server):
    route = remote_route(server, flags=["--explain"])
    with route.start([*restricted("userfaultfd"), suites.program("steps"), "managed", "64"]) as process:
        process.tell(20)
        result = process.finish()
    assert "Each launch compared 64 MiB in full" in result.stderr, result


def test_a_capture_does_not_keep_pinned_memory_shared(server):
    case = "the_first_registered_buffer_is_seen_in_a_capture_that_began_behind_work"
    result = remote_route(server, "shm").run([suites.program("coherence"), case])
    assert (result.returncode, result.stderr) == (0, ""), result


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY, reason="a hard stack limit")
@pytest.mark.parametrize("stack_limit", ["8388608", "unlimited"])
def test_a_worker_leaves_the_addresses_of_a_clients_allocations_free(stack, key, stack_limit):
    server = Server(key, "--device", "cpu", "--warm", "0", prefix=["prlimit", f"--stack={stack_limit}:"])
    Holder(stack, stack.enter_context(server), "holder").do("managed 2", "check")
    (worker,) = server.workers()
    # The kernel's own mappings, such as the stack, have names in brackets.
    ends = re.findall(r"^\w+-(\w+) r[^\[\n]*$", Path(f"/proc/{worker}/maps").read_text(), re.MULTILINE)
    assert max(int(end, 16) for end in ends) < 110 << 40
