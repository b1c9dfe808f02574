"""One program with devices on two servers."""

import pytest
from support import suites
from support.routes import remote_route


@pytest.fixture(scope="module")
def both(key):
    with suites.two_servers(key, "cpu") as servers:
        yield servers


def test_the_devices_are_one_machine(both):
    suites.check_two_devices(both)


@pytest.mark.parametrize(("setting", "count"), [(None, 2), ("1,0", 2), ("1", 1), ("0,2,1", 1)])
def test_visible_devices_count_across_servers(both, setting, count):
    seen = suites.probe(remote_route(both), **({"CUDA_VISIBLE_DEVICES": setting} if setting else {}))
    assert (len(seen["cuda"]), len(seen["nvml"])) == (count, 2)


@pytest.mark.parametrize("setting", ["1", "1,0"])
def test_the_second_server_does_all_that_the_first_does(both, setting):
    route = remote_route(both).varied("second", CUDA_VISIBLE_DEVICES=setting)
    suites.check_everywhere([route], [suites.program("graphs"), "--share"], timeout=120)
