"""Rings of tests/programs/proxy.cu, and the checks that the CPU device's tests and the GPU's both make with them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from support.harness import ROOT, Server
from support.routes import Dialogue, remote_route
from support.toolchain import compile_program

SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = 2, 5, 6  # NCCL's


def proxy_program() -> Path:
    return compile_program(ROOT / "tests/programs/proxy.cu", "-std=c++17")


def start(stack: contextlib.ExitStack, server: Server, transport: str = "tcp", **env: str) -> Dialogue:
    """Its first answer has the number of the plug-in's adapters."""
    job = Dialogue("proxy", stack.enter_context(remote_route(server, transport).start([proxy_program()], env)), 60)
    job.answer()
    return job


def join(ranks: Sequence[tuple[Dialogue, int]]) -> None:
    """Connects each rank, given as a job and its device, to the next."""
    handles = [job.ask(f"listen {device}")["handles"] for job, device in ranks]
    for (job, device), handle in zip(ranks, [*handles[1:], handles[0]], strict=True):
        assert job.ask(f"connect {device} {handle}")["result"] == 0, job.process.stderr()
    for job, device in ranks:
        assert job.ask(f"accept {device}")["result"] == 0, job.process.stderr()


def ring(jobs: Sequence[Dialogue]) -> Sequence[Dialogue]:
    join([(job, 0) for job in jobs])
    return jobs


def exchange(jobs: Sequence[Dialogue], steps: int) -> None:
    for job in jobs:
        job.process.tell(f"exchange {steps}")
    for job in jobs:
        assert job.answer()["result"] == 0, job.process.stderr()


def share_through_client(job: Dialogue) -> float:
    """Ends the job. Returns all that its links have carried, as a part of what its first rank has received."""
    payload = job.ask("close")["bytes"]
    result = job.finish()
    assert result.stderr == "", result
    return float((result.stats["bytes_sent"] + result.stats["bytes_received"]) / payload)
