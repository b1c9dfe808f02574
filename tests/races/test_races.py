"""Client, worker and CPU device under ThreadSanitizer: `make test-races`.

Only over TCP. The sanitizer sees one process, and takes a socket, but not a shared ring, for something that orders.
"""

import contextlib

import pytest
from support import moving, proxies, suites
from support.harness import Server, sanitizer_environment
from support.routes import remote_route

THREADED_COPIES = [
    "threads_copy_at_once",
    "a_small_copy_does_not_overtake_a_large_one",
    "a_chain_through_pinned_memory_crosses_streams",
    "a_pinned_source_is_free_once_its_event_is_done",
]
# Polled flags are left out: the sanitizer slows the writing of two words so much that a kernel sees between them.
MIRRORING = [
    "inside_a_structure_passed_by_value",
    "streams_wait_for_and_write_words_of_host_memory",
    "a_copy_reads_what_the_host_wrote_before_it_released_the_stream",
    "memory_that_is_registered_again_has_its_new_contents",
]
RUNS = {"streams": [], "graphs": [], "errors": [], "modules": [], "host_memory": MIRRORING, "copies": THREADED_COPIES}


def check(server, suite, cases):
    assert "libtsan" in sanitizer_environment()["LD_PRELOAD"]
    result = remote_route(server).run([suites.program(suite), "--share", *cases], timeout=180)
    logs = result.stderr + server.process.stderr()
    assert "ThreadSanitizer" not in logs, logs
    assert result.returncode == 0, result


@pytest.mark.parametrize("suite", RUNS)
def test_one_server(key, suite):
    with Server(key, "--device", "cpu") as server:
        check(server, suite, RUNS[suite])


def test_two_servers(key):
    with suites.two_servers(key, "cpu") as both:
        check(both, "devices", [])


@pytest.mark.parametrize("scene", ["everything", "flood"])
def test_a_profile(key, tmp_path, scene):
    with Server(key, "--device", "cpu") as server:
        result = remote_route(server, flags=["--profile", tmp_path / "trace.json"]).run(
            [suites.program("profiled"), scene]
        )
        logs = result.stderr + server.process.stderr()
    assert "ThreadSanitizer" not in logs, logs
    assert result.returncode == 0, result


def test_moves(key):
    with contextlib.ExitStack() as stack:
        moving.check_carried(moving.Journey(stack, key), moving.CARRIED)


def test_nccls_network(key):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(key, "--device", "cpu")) for _ in range(2)]
        jobs = proxies.ring([proxies.start(stack, server) for server in servers])
        proxies.exchange(jobs, 12)
        for job in jobs:
            job.ask("close")
        logs = "".join([*(job.finish().stderr for job in jobs), *(server.process.stderr() for server in servers)])
    assert "ThreadSanitizer" not in logs, logs
