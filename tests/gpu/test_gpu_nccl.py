"""NCCL between two servers on one card. test_gpu_nccl_peers.py has the ranks of one server."""

import pytest
from support import proxies, torchrun
from support.harness import Server
from support.routes import local_route

COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "send_receive", "graph"]
MODELS = ["ddp", "fsdp", "tensor_parallel"]


@pytest.fixture
def servers(stack, key):
    return [stack.enter_context(Server(key, "--device", "gpu")) for _ in range(2)]


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_the_plug_in_feeds_a_kernel_that_polls(stack, servers, transport):
    jobs = proxies.ring([proxies.start(stack, server, transport) for server in servers])
    proxies.exchange(jobs, 70)
    assert max(map(proxies.share_through_client, jobs)) < 0.01


def test_torchrun_gives_the_local_results_and_a_lost_rank_fails_the_other(stack, servers):
    local = torchrun.Ranks(stack, local_route("gpu"), "--one-gpu", *MODELS)
    remote = torchrun.Ranks(stack, torchrun.across(servers), *COLLECTIVES, *MODELS, "lost_rank")
    ended = remote.finish(55)
    results = remote.results()
    print(results)
    for rank in (0, 1):
        for part in COLLECTIVES:
            assert results.get((part, rank)) == [True] * 3, f"{part}: {ended}\n{remote.log()[-2500:]}"
    assert "via NET/Yonder" in remote.log() and "via NET/Socket" not in remote.log()

    assert local.finish(20).returncode == 0, local.finish(0)
    assert len(local.results()) == 2 * len(MODELS)
    for (part, rank), losses in local.results().items():
        assert results.get((part, rank)) == losses and losses[-1] < losses[0], f"{part}: {ended}"

    lost = results.get(("lost_rank", 0))
    assert lost and "That rank or its server has gone" in lost["error"] + ended.stderr and lost["seconds"] < 10, ended
