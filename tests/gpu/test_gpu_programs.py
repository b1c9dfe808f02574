"""The CUDA programs of tests/programs, on NVIDIA's driver and through Yonder."""

import os

import pytest
from support import gpu, suites
from support.harness import Server, wait_until
from support.routes import local_route, remote_route


@pytest.mark.crowding
@pytest.mark.parametrize("suite", suites.SUITES + suites.SURVEYS)
def test_cases(routes, suite):
    suites.check_everywhere(routes, [suites.program(suite), "--share"], timeout=90)


@pytest.mark.parametrize("batch", range(2))
def test_random_programs(routes, batch):
    seeds = int(os.environ.get("YONDER_TEST_SEEDS", 3))
    first = int(os.environ.get("YONDER_TEST_FIRST_SEED", 100)) + batch * seeds
    suites.check_everywhere(routes, [suites.program("random"), str(first), str(seeds), "400"], timeout=45 + 5 * seeds)


def test_round_trips_grow_only_by_the_programs_waits(server):
    found = {kind: suites.extra_round_trips(remote_route(server), kind) for kind in suites.WAITS_IN_A_STEP}
    assert not any(found.values())


def test_a_page_of_a_large_managed_buffer_moves_alone(server):
    suites.check_managed_traffic(remote_route(server), mebibytes=1024)


def test_managed_memory_that_the_host_never_reads_stays_on_the_device(server):
    suites.check_paging_traffic(remote_route(server), mebibytes=256)


@pytest.mark.crowding
def test_host_memory_without_userfaultfd(server):
    suites.check_restricted(local_route("gpu"), remote_route(server), "userfaultfd")


def test_every_allocator_is_held_to_the_lease(server):
    suites.check_limits(server)


def test_the_devices_of_two_servers_are_one_machine(key):
    with suites.two_servers(key, "gpu") as both:
        suites.check_two_devices(both)


def test_a_client_has_no_gpu_of_its_own(server):
    if not gpu.hiding_prefix():
        pytest.skip("mount namespaces are not permitted here")
    escaped = remote_route(server).run(["env", "-u", "LD_LIBRARY_PATH", suites.program("steps"), "launches"])
    assert escaped.returncode != 0 and "ready" not in escaped.stdout
    files = remote_route(server).run(["find", "/dev/", "/proc/driver", "-maxdepth", "1", "-name", "nvidia*"])
    assert (files.returncode, files.stdout) == (0, ""), files


def test_visible_devices_at_the_client(routes):
    for route in routes[:2]:
        suites.check_visible_devices(route)


def test_visible_devices_at_the_server(key):
    name = gpu.query("uuid")
    with Server(key, "--device", "gpu", env={"CUDA_VISIBLE_DEVICES": name}) as server:
        for setting, devices in (("0", [name]), ("1", suites.NO_DEVICE)):
            seen = suites.probe(remote_route(server), CUDA_VISIBLE_DEVICES=setting)
            assert (seen["cuda"], seen["nvml"]) == (devices, [name])


@pytest.mark.alone
def test_one_of_four_clients_is_killed_and_its_memory_returns(key):
    def used():
        return int(gpu.query("memory.used"))

    with Server(key, "--device", "gpu", "--warm", "0") as server:
        idle = used()
        with suites.four_clients(remote_route(server), mebibytes=2048) as kill_one:
            busy = used()
            assert busy - idle >= 4 * 2048
            kill_one()
            assert wait_until(lambda: busy - used() >= 2048)
        assert wait_until(lambda: used() - idle < 64)
