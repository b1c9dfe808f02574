"""Copies between two servers, and the checks that the CPU device's tests and the GPU's both make."""

import contextlib
import copy
from collections.abc import Sequence
from pathlib import Path

from support.harness import ROOT, Server
from support.routes import Dialogue, remote_route
from support.toolchain import compile_program

MIB = 1 << 20


def between_program() -> Path:
    return compile_program(ROOT / "tests/programs/between.cu", "-std=c++17")


def start(stack: contextlib.ExitStack, server: Server, addresses: Sequence[str], **env: str) -> Dialogue:
    """Runs tests/programs/between.cu over TCP, with the key of `server` and the first device at each address."""
    both = copy.copy(server)
    both.address = ",".join(f"{address}/0" for address in addresses)
    job = Dialogue("between", stack.enter_context(remote_route(both).start([between_program()], env)), 60)
    job.answer()
    return job


def share_through_client(job: Dialogue, mebibytes: int, count: int) -> float:
    """Makes the copies and ends the job. Returns all that its links have carried, as a part of their payload."""
    job.ask(f"copy {mebibytes} {count}")
    stats = job.finish().stats
    return float((stats["bytes_sent"] + stats["bytes_received"]) / (mebibytes * MIB * count))


def new_server(stack: contextlib.ExitStack, key: Path) -> Server:
    return stack.enter_context(Server(key, "--device", "cpu", "--warm", "0"))
