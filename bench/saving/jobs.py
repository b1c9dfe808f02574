"""The jobs of experiment.py. Each goes back and forth between a CPU phase and a burst of real work with the GPU.

On a cluster each job has a node of its own, whose cores no other job takes. So here a CPU phase is a pause.
"""

import abc
import contextlib
import hashlib
import random
import time
from dataclasses import dataclass
from pathlib import Path

from support.harness import BUILD, ROOT, Command, scratch_folder
from support.routes import Failure, Route
from support.toolchain import compile_program
from support.trial import Trial

# Of a job. Copy 0 runs on the local GPU, and the others through Yonder.
COPIES = 3
BURST_SECONDS = 0.4


class Kind(abc.ABC):
    holds_gpu_open: bool  # in its CPU phases

    def __init__(self, name: str, routes: list[Route], rehearsing: bool) -> None:
        self.name = name
        self.routes = routes
        self.rehearsing = rehearsing

    @abc.abstractmethod
    def prepare(self, stack: contextlib.ExitStack, timeout: float) -> None:
        """Does what a long job does only once."""

    @abc.abstractmethod
    def burst(self, copy: int) -> None: ...

    @abc.abstractmethod
    def check(self) -> None:
        """Raises unless each copy's results are those of the local one."""

    def time_burst(self) -> float:
        start = time.monotonic()
        self.burst(0)
        return time.monotonic() - start


class Framework(Kind):
    """One of workloads.py. A burst is some of its steps."""

    holds_gpu_open = True

    def __init__(self, name: str, routes: list[Route], rehearsing: bool, workload: str) -> None:
        super().__init__(name, routes, rehearsing)
        self.workload = workload
        self.steps = 0

    def prepare(self, stack: contextlib.ExitStack, timeout: float) -> None:
        self.trial = stack.enter_context(Trial(self.workload, "cpu" if self.rehearsing else "gpu", timeout))
        self.trial.start(self.routes)

    def time_burst(self) -> float:
        step = self.trial.dialogues[0].ask(3)["seconds"]
        self.steps = max(round(BURST_SECONDS / step), 1)
        return self.steps * step

    def burst(self, copy: int) -> None:
        self.trial.dialogues[copy].ask(self.steps)

    def check(self) -> None:
        self.trial.compare()


class Program(Kind):
    """A burst is a whole run, which writes a file."""

    holds_gpu_open = False

    @abc.abstractmethod
    def command(self, output: Path) -> Command: ...

    def prepare(self, stack: contextlib.ExitStack, timeout: float) -> None:
        self.outputs = [scratch_folder() / "output" for _ in self.routes]
        for copy in 0, 1:
            self.burst(copy)

    def burst(self, copy: int) -> None:
        with self.routes[copy].start(self.command(self.outputs[copy]), label=self.name, stats=False) as process:
            result = process.finish(300 if self.rehearsing else 30)
        if result.returncode != 0:
            raise Failure(f"{self.name}, {self.routes[copy].name}: {result}")

    def check(self) -> None:
        if len({hashlib.sha256(path.read_bytes()).digest() for path in self.outputs if path.exists()}) != 1:
            raise Failure(f"{self.name}: the output through Yonder is not the local one")


class Flow(Program):
    def prepare(self, stack: contextlib.ExitStack, timeout: float) -> None:
        self.program = compile_program(ROOT / "examples/flow.cu", "-O2")
        super().prepare(stack, timeout)

    def command(self, output: Path) -> Command:
        return [self.program, output, "5" if self.rehearsing else "200000"]


class Readfix(Program):
    def prepare(self, stack: contextlib.ExitStack, timeout: float) -> None:
        """Reads of 100 bases from a random genome, at 30x, each with one base drawn again."""
        rng = random.Random(1)
        genome = "".join(rng.choices("ACGT", k=1000 if self.rehearsing else 3_000_000))
        self.reads = scratch_folder() / "reads.fq"
        with self.reads.open("w") as file:
            for index in range(len(genome) * 30 // 100):
                bits = rng.getrandbits(48)
                start, wrong = (bits >> 16) % (len(genome) - 100), (bits >> 2) % 100
                bases = f"{genome[start : start + wrong]}{'ACGT'[bits % 4]}{genome[start + wrong + 1 : start + 100]}"
                file.write(f"@{index}\n{bases}\n+\n{'5' * 100}\n")
        super().prepare(stack, timeout)

    def command(self, output: Path) -> Command:
        return [BUILD / "bin/readfix", "--filter", "2M" if self.rehearsing else "1G", "-o", output, self.reads]


@dataclass(frozen=True)
class Job:
    kind: Kind
    bursts: int
    pause_seconds: float  # in all

    def run(self, copy: int) -> float:
        """Returns the moment of its end. Each copy divides the same pause differently."""
        rng = random.Random(f"{self.kind.name} {copy}")
        weights = [rng.uniform(0.1, 1) for _ in range(self.bursts + 1)]
        for index, weight in enumerate(weights):
            if index:
                self.kind.burst(copy)
            time.sleep(self.pause_seconds * weight / sum(weights))
        return time.monotonic()


def size_job(kind: Kind, seconds: float, cpu_part: float) -> Job:
    burst = kind.time_burst()
    bursts = max(round(seconds * (1 - cpu_part) / burst), 1)
    return Job(kind, bursts, max(seconds - bursts * burst, 0))
