"""One of two PyTorch ranks under torchrun. For each part named, each rank prints a line of JSON."""

import argparse
import faulthandler
import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

RANK = int(os.environ["RANK"])
PATIENCE = timedelta(seconds=30)
COUNTS = [1 << 8, 20_001, 1 << 22]  # NCCL has one protocol for the first, and another for the last
TIMED_STEPS = 8
LOST_S = 12  # after which a rank that waits for a lost one says where, and ends


def settle(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def ramp(count: int, rank: int, device: torch.device) -> torch.Tensor:
    """Whole numbers, so that sums are exact."""
    return (torch.arange(count, device=device) % 8191 * (rank + 1) + rank).float()


def all_reduce(device: torch.device) -> list[bool]:
    values = [ramp(count, RANK, device) for count in COUNTS]
    for each in values:
        dist.all_reduce(each)
    return [torch.equal(each, ramp(len(each), 0, device) + ramp(len(each), 1, device)) for each in values]


def all_gather(device: torch.device) -> list[bool]:
    def is_right(count: int) -> bool:
        gathered = torch.empty(2 * count, device=device)
        dist.all_gather_into_tensor(gathered, ramp(count, RANK, device))
        return torch.equal(gathered, torch.cat([ramp(count, rank, device) for rank in (0, 1)]))

    return [is_right(count) for count in COUNTS]


def reduce_scatter(device: torch.device) -> list[bool]:
    def is_right(count: int) -> bool:
        share = torch.empty(count, device=device)
        dist.reduce_scatter_tensor(share, ramp(2 * count, RANK, device))
        return torch.equal(share, (ramp(2 * count, 0, device) + ramp(2 * count, 1, device)).chunk(2)[RANK])

    return [is_right(count) for count in COUNTS]


def send_receive(device: torch.device) -> list[bool]:
    def is_right(count: int) -> bool:
        theirs = torch.empty(count, device=device)
        both = [dist.P2POp(dist.isend, ramp(count, RANK, device), 1 - RANK), dist.P2POp(dist.irecv, theirs, 1 - RANK)]
        for request in dist.batch_isend_irecv(both):
            request.wait()
        return torch.equal(theirs, ramp(count, 1 - RANK, device))

    return [is_right(count) for count in COUNTS]


def graph(device: torch.device) -> list[bool]:
    values = torch.zeros(1 << 20, device=device)
    dist.all_reduce(values)
    settle(device)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, capture_error_mode="thread_local"):
        dist.all_reduce(values)
    results = []
    for step in range(3):
        values.copy_(ramp(len(values), RANK + step, device))
        captured.replay()
        results.append(torch.equal(values, ramp(len(values), step, device) + ramp(len(values), step + 1, device)))
    return results


def new_model(device: torch.device) -> nn.Sequential:
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256)).to(device)


def train(model: nn.Module, seed: int, device: torch.device) -> list[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    inputs = torch.randn(32, 256, generator=torch.Generator().manual_seed(seed)).to(device)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def ddp(device: torch.device) -> list[float]:
    return train(nn.parallel.DistributedDataParallel(new_model(device)), RANK, device)


def fsdp(device: torch.device) -> list[float]:
    from torch.distributed.fsdp import fully_shard

    model, mesh = new_model(device), dist.DeviceMesh.from_group(dist.group.WORLD, device.type)
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return train(model, RANK, device)


def tensor_parallel(device: torch.device) -> list[float]:
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.DeviceMesh.from_group(dist.group.WORLD, device.type)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return train(parallelize_module(new_model(device), mesh, plan), 0, device)


def timing(device: torch.device) -> dict[str, Any]:
    """Milliseconds for an all-reduce. The run's statistics cover only the timed steps of the larger size."""
    figures: dict[str, Any] = {}
    for size in (1 << 10, 16 << 20):
        values, times = torch.empty(size // 4, device=device), []
        for step in range(1 + TIMED_STEPS):
            if step == 1 and device.type == "cuda":
                torch.cuda.profiler.start()
            values.fill_(RANK + 1)
            settle(device)
            start = time.perf_counter()
            dist.all_reduce(values)
            settle(device)
            times.append(1e3 * (time.perf_counter() - start))
        if device.type == "cuda":
            torch.cuda.profiler.stop()
        assert values.min().item() == values.max().item() == 3
        figures[str(size)] = {"first": times[0], "best": min(times[1:]), "median": statistics.median(times[1:])}
    return {"milliseconds": figures, "payload": TIMED_STEPS * size}


def lost_rank(device: torch.device) -> dict[str, Any]:
    """Rank 1 is killed while rank 0's kernel waits for it. This must be the last part."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun sends it to the rank that is left
    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"  # so that the error is raised here, and does not end the process
    group, values = dist.new_group(timeout=PATIENCE), torch.ones(1 << 20).to(device)
    dist.all_reduce(values, group=group)
    settle(device)
    if RANK == 1:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    start, error = time.monotonic(), ""
    faulthandler.dump_traceback_later(LOST_S, exit=True)
    try:
        # PyTorch looks for errors only in `wait`, which a call without async_op leaves out.
        dist.all_reduce(values, group=group, async_op=True).wait()
    except RuntimeError as raised:
        error = str(raised)
    settle(device)
    return {"error": error, "seconds": time.monotonic() - start}


PARTS: list[Callable[[torch.device], object]] = [all_reduce, all_gather, reduce_scatter, send_receive, graph]
PARTS += [ddp, fsdp, tensor_parallel, timing, lost_rank]


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--one-gpu", action="store_true", help="share it, which NCCL allows between two hosts")
    parser.add_argument("--gloo", action="store_true", help="use no GPU, to try this program out")
    given = parser.parse_args()
    if given.one_gpu:
        os.environ.update(NCCL_HOSTID=f"rank{RANK}", LOCAL_RANK="0")
    device = torch.device("cpu" if given.gloo else f"cuda:{os.environ['LOCAL_RANK']}")
    if given.gloo:
        dist.init_process_group("gloo", timeout=PATIENCE)
    else:
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", timeout=PATIENCE, device_id=device)
    for name in given.parts:
        sys.stdout.write(json.dumps({"part": name, "rank": RANK, "result": parts[name](device)}) + "\n")
        sys.stdout.flush()
    if "lost_rank" in given.parts:
        os._exit(0)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
