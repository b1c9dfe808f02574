"""Spilling on NVIDIA's driver."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import spilling, suites
from support.harness import Result, Server
from support.routes import local_route, remote_route
from support.swapping import AMPLE, MIB, Holder

# Weights, gradients and Adam's two moments take 256 MiB each.
TRAINING = """
import json, torch
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
layers = [part for _ in range(16) for part in (torch.nn.Linear(2048, 2048), torch.nn.LayerNorm(2048), torch.nn.GELU())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
inputs, wanted = (torch.randn(256, 2048).cuda() for _ in range(2))
losses = []
for _ in range(6):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), wanted)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps(losses))
"""
TRAIN = ["env", "CUBLAS_WORKSPACE_CONFIG=:4096:8", sys.executable, "-c", TRAINING]


@pytest.fixture
def server(key: Path) -> Iterator[Server]:
    with Server(key, "--device", "gpu", *AMPLE) as private:
        yield private


def losses_of(result: Result) -> list[float]:
    assert result.returncode == 0, result
    losses: list[float] = json.loads(result.stdout.splitlines()[0])
    return losses


def test_a_graph_of_three_times_the_memory(server: Server) -> None:
    spilling.check_graph(server, 128, 10)


def test_the_program_has_memory_and_spill_and_no_more(server: Server) -> None:
    spilling.check_the_size(server)


def test_the_hot_part_comes_in(server: Server) -> None:
    spilling.check_the_hot_part_comes_in(server)


def test_spilled_memory_is_shared_between_processes(server: Server) -> None:
    spilling.check_sharing(server, suites.program("processes"))


@pytest.mark.parametrize(("transport", "seed"), [("tcp", 2), ("shm", 11)])
def test_random_programs(server: Server, transport: str, seed: int) -> None:
    """The mirror's second context takes 260 MiB of the lease once a kernel polls, which leaves it 4."""
    spilling.check_random_programs(server, suites.program("random"), transport, seed, 264)


def test_a_suspended_program_keeps_both_parts(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        holder = Holder(stack, server, "holder", *spilling.flags(256, 512))
        holder.do("plain 600")
        assert "is suspended" in holder.suspend().stdout
        lease = holder.lease()
        assert lease["memory_swapped"] + lease["memory_spilled"] == 602 * MIB, lease
        holder.do("check")
        holder.finish()


def test_a_training_step_that_does_not_fit_gives_the_local_loss(server: Server) -> None:
    local = losses_of(local_route("gpu").run(TRAIN, timeout=200))
    assert local[-1] < local[0]
    refused = remote_route(server, flags=["--memory", "512M"]).run(TRAIN, timeout=200)
    assert refused.returncode != 0 and "out of memory" in refused.stderr, refused
    result, lease = spilling.run_and_describe(server, TRAIN, spilling.flags(512, 2048))
    assert losses_of(result) == local and lease["most_spilled"] >= 512 * MIB, lease
