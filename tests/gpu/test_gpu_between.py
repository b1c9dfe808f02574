"""Copies between two servers on one card. test_gpu_programs.py has their shapes and order."""

import pytest
from support import between, moving
from support.harness import Server


@pytest.fixture
def servers(stack, key):
    return [stack.enter_context(Server(key, "--device", "gpu")) for _ in range(2)]


@pytest.fixture
def job(stack, servers):
    return between.start(stack, servers[0], [each.address for each in servers])


@pytest.mark.parametrize("mebibytes", [256, 2048])
def test_the_client_carries_under_a_hundredth_of_the_payload(job, mebibytes):
    """The larger copy has more steps than a stream's queue holds."""
    assert between.share_through_client(job, mebibytes, 4) < 0.01


def test_copies_flow_both_ways_while_a_lease_moves(stack, key, servers, job):
    job.ask("flow 1")
    assert moving.move(servers[0], stack.enter_context(Server(key, "--device", "gpu")))["state"] == "moved"
    moving.kill(servers[0])
    job.ask("copy 64 4")
    job.ask("stop")
    assert job.finish().stderr == ""
