"""Jobs that roam between a GPU and the CPU device, for the tests on both and for bench/roam.py."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

from support.harness import ROOT
from support.pools import Node, User, tenant
from support.routes import Dialogue
from support.toolchain import compile_program


def phases_program() -> Path:
    return compile_program(ROOT / "bench/workloads/phases.cu", "-lcuda")


class Pair:
    """A server of a GPU and one of the CPU device. Unless the GPU `is_real`, the CPU device plays it."""

    def __init__(
        self, stack: contextlib.ExitStack, folder: Path, gpu_flags: str, cpu_flags: str, is_real: bool = False
    ) -> None:
        self.stack, self.folder, self.cpu_flags, self.is_real = stack, folder, cpu_flags.split(), is_real
        # On a single core it is another model than the one that plays the GPU, with fewer multiprocessors.
        self.cpu_prefix = [] if is_real else ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        self.gpu = self._start_server("gpu", ["--device", "gpu", *gpu_flags.split()], [], not is_real)
        self.cpu = self.start_cpu("cpu")
        self.user = self.gpu.admin.of(self.gpu, self.cpu)

    def _start_server(self, name: str, flags: list[str], prefix: list[str], plays_gpu: bool) -> Node:
        ledger = ["--ledger", self.folder / f"{name}.db"]
        node = Node(self.folder, tenant("bob"), *ledger, *flags, gpu=plays_gpu, prefix=prefix)
        self.stack.enter_context(node)
        return node

    def start_cpu(self, name: str) -> Node:
        return self._start_server(name, self.cpu_flags, self.cpu_prefix, False)

    def start(self, *flags: str, threads: int = 1 << 15, user: User | None = None) -> Dialogue:
        process = (user or self.user).start("run", *flags, "--", phases_program(), str(threads), YONDER_LOG="info")
        job = Dialogue("phases", self.stack.enter_context(process), 300)
        job.answer()
        return job

    def teach(self, threads: int = 1 << 15) -> None:
        """Gives the CPU device's server a history of the kernel."""
        job = self.start("--roam", "--device", "cpu", threads=threads)
        job.ask("tiny 20")
        job.ask("large 2")
        time.sleep(0.2)  # in which the worker gathers the last times
        job.finish()


def journey_of(job: Dialogue) -> list[str]:
    """Where the job has roamed to, in order."""
    lines = job.process.stderr().splitlines()
    return ["gpu" if "to the GPU" in line else "cpu" for line in lines if "has roamed to" in line]


def repeat_until(job: Dialogue, command: str, text: str, pause: float = 0.1, times: int = 1) -> None:
    """Has the job do that until its standard error has the text. The pause outweighs a tiny launch on any machine."""
    deadline = time.monotonic() + 60
    while job.process.stderr().count(text) < times:
        assert time.monotonic() < deadline, (text, job.process.stderr())
        job.ask(command)
        time.sleep(pause)


def roam_both_ways(pair: Pair, threads: int) -> Dialogue:
    pair.teach(threads)
    job = pair.start("--roam", threads=threads)
    job.ask("large 2")
    repeat_until(job, "tiny 1", "has roamed to the CPU device")
    job.ask("check")
    if not pair.is_real:
        # The device that plays the GPU is no faster, but its history can say so.
        with contextlib.closing(sqlite3.connect(pair.folder / "gpu.db")) as ledger, ledger:
            ledger.execute("UPDATE kernels SET seconds = 1e-5")
    repeat_until(job, "large 4", "has roamed to the GPU", pause=0)
    return job


def check_both_ways(pair: Pair, threads: int = 1 << 15) -> None:
    job = roam_both_ways(pair, threads)
    job.ask("large 1")
    job.ask("check")
    assert journey_of(job)[:2] == ["cpu", "gpu"]
    stderr = job.finish().stderr
    assert "gone back" not in stderr and "stays" not in stderr, stderr
