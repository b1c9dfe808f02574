"""Swapping and priorities on NVIDIA's driver."""

import contextlib
import re
import sys

import pytest
from support import suites, swapping
from support.harness import Server, wait_until
from support.routes import Dialogue, local_route, remote_route
from support.swapping import AMPLE, MIB, Holder

# The same products, directly and from a graph, for each line of input.
PRODUCTS = """
import json, sys, torch
torch.manual_seed(0)
weights = [torch.randn(2048, 2048, device="cuda") / 45 for _ in range(16)]
first = torch.randn(8, 2048, device="cuda")
def forward():
    y = first
    for weight in weights:
        y = y @ weight
    return y
forward()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed = forward()
for _ in sys.stdin:
    replayed.zero_()
    graph.replay()
    print(json.dumps({"direct": forward()[0, :8].tolist(), "replayed": replayed[0, :8].tolist()}), flush=True)
"""


def test_a_suspended_program_finds_its_memory_as_it_was(server):
    swapping.check_suspending(server, 256)


def test_random_programs_that_are_swapped_at_random_moments(server):
    swapping.check_while_swapped(server, "tcp", [[suites.program("random"), "100", "2", "200"]])


def test_pytorch_and_its_graphs_outlast_swaps(server):
    with remote_route(server).start([sys.executable, "-c", PRODUCTS]) as process:
        model = Dialogue("products", process, 120)
        expected = model.ask("")
        assert any(expected["direct"]) and any(expected["replayed"])
        for _ in range(2):
            (lease,) = swapping.status(server)["leases"]
            result = swapping.command(server, "suspend", str(lease["lease"]))
            (lease,) = swapping.status(server)["leases"]
            assert lease["memory_swapped"] >= 256 * MIB, (result, lease)
            assert model.ask("") == expected
        model.finish()


def test_long_suspended_programs_give_up_their_contexts_and_come_back(key):
    """The log has each of the driver's results and times. It is printed whatever happens."""
    flags = ["--device", "gpu", "--warm", "0", "--checkpoint-after", "0.1s", "--log", "debug", *AMPLE]
    with Server(key, *flags) as server, contextlib.ExitStack() as stack:
        stack.callback(lambda: print(server.process.stderr()))
        route = remote_route(server, flags=["--name", "products"])
        model = Dialogue("products", stack.enter_context(route.start([sys.executable, "-c", PRODUCTS])), 60)
        holder = Holder(stack, server, "holder")
        holder.timeout = 15

        def checkpoint(name):
            def lease():
                return next(each for each in swapping.status(server)["leases"] if each["program"] == name)

            print(name, swapping.command(server, "suspend", str(lease()["lease"])).stdout)
            wait_until(lambda: lease()["checkpointed"] or "keeps its context" in server.process.stderr(), 15)
            print(name, lease())
            assert (lease()["checkpointed"], lease()["memory_contexts"]) == (1, 0)

        holder.do("plain 1024", "pooled 6", "capture", "replay")
        checkpoint("holder")
        print("holder comes back:", holder.do("check"), holder.lease())
        holder.do("plain 64", "capture", "replay", "free", "check")
        checkpoint("holder")
        expected = model.ask("")
        assert any(expected["direct"]) and any(expected["replayed"])
        checkpoint("products")
        model.timeout = 15
        # Both come back at once, so one waits for the other's restore.
        holder.process.tell("check")
        assert model.ask("") == expected
        holder.succeed()
        holder.do("plain 4", "export", "managed 2", "check")
        for step in ("Checkpoint", "Restore"):
            saved = re.findall(rf"process (\d+) got 0 from cuCheckpointProcess{step}", server.process.stderr())
            assert sorted(saved.count(str(worker)) for worker in server.workers())[-2:] == [1, 2]
        checkpoint("products")
        model.finish()
        holder.finish()


@pytest.mark.parametrize("chunks", [1, 32])
def test_reservations_that_do_not_fit_together_are_all_there(key, chunks):
    """With many chunks, one comes back while the other leaves."""
    with Server(key, "--device", "gpu", *AMPLE) as server, contextlib.ExitStack() as stack:
        swapping.leave_only(stack, server, 4700 + 3 * swapping.CONTEXT_MIB)
        holders = []
        for name in ("first", "second"):
            holders.append(Holder(stack, server, name, "--memory", "4200M"))
            holders[-1].do(*[f"plain {4096 // chunks}"] * chunks)
        swapping.check_in_turn(holders, 2)


@pytest.mark.alone
def test_an_idle_lease_makes_room_on_a_card_that_is_full(key):
    with Server(key, "--device", "gpu", "--warm", "0", *AMPLE) as server, contextlib.ExitStack() as stack:
        first, second = (Holder(stack, server, name) for name in ("first", "second"))
        other = Dialogue("local", stack.enter_context(local_route("gpu").start([swapping.holder_program()])), 60)
        other.answer()
        for holder in (first, second):
            holder.do("plain 2", "check")
        assert other.ask("plain 2")["error"] == 0
        answer = other.ask(f"plain {other.ask('check')['free'] // MIB - 3072}")
        assert answer["error"] == 0, answer
        swapping.check_making_room(first, second, 2048)


def test_only_the_lower_leases_device_work_waits(server):
    swapping.check_yielding(server)
