"""One workload, running locally and through Yonder side by side."""

import contextlib
import math
import statistics
import sys
from dataclasses import dataclass
from typing import Any

from support.harness import ROOT, Command, scratch_folder
from support.routes import Dialogue, Failure, Route
from support.toolchain import compile_program, toolkit


@dataclass(frozen=True)
class Workload:
    steps: int  # in one timed round
    # The relative difference allowed in results: none, unless the framework picks kernels by timing them or its
    # library adds in no fixed order.
    tolerance: float = 0
    delayed: bool = False  # whether it is also timed through the relay


# Those that are slowest to start come first.
WORKLOADS = {
    "compiled": Workload(25, 1e-3),
    "jax_train": Workload(50, 1e-2),
    "resnet": Workload(3, delayed=True),
    "gpt2_train": Workload(3, delayed=True),
    "gpt2_generate": Workload(2, delayed=True),
    "cupy": Workload(12, 1e-9),
    "matmul": Workload(5, delayed=True),
    "graph": Workload(125),
    "libraries": Workload(50),
}
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "2",
    "HF_HUB_OFFLINE": "1",
    "PYTHONHASHSEED": "0",  # so that Python is equally fast on each route
}
# XLA otherwise picks kernels by timing them, and some of those add in no fixed order.
DETERMINISTIC = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0"}


def framework_environment() -> dict[str, str]:
    """With empty caches, so that each process compiles its own kernels."""
    folder = scratch_folder()
    caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
    return {**ENVIRONMENT, **{cache: str(folder / cache) for cache in caches}}


def workload_command(name: str, device: str) -> Command:
    if name == "libraries":
        flags = ["-lcublas", "-lcufft", f"-Xlinker=-rpath={toolkit()}/lib64"]
        return [compile_program(ROOT / "bench/workloads/libraries.cu", *flags)]
    return [sys.executable, ROOT / "bench/workloads/frameworks.py", name, device]


class Trial(contextlib.ExitStack):
    """The first route is the local one. Leaving the trial kills whatever still runs."""

    def __init__(self, name: str, device: str, timeout: float) -> None:
        super().__init__()
        self.name = name
        self.device = device
        self.timeout = timeout
        self.dialogues: list[Dialogue] = []
        self.rounds: dict[str, list[float]] = {}
        self.players: dict[str, list[int]] = {}  # the route that played each of those rounds

    def start(self, routes: list[Route], count_last: bool = False) -> None:
        """Returns when the workload has warmed up on every route.

        With `count_last`, the last route keeps statistics for `finish`. That slows it, so it is not one to time.
        """
        command = workload_command(self.name, self.device)
        for number, route in enumerate(routes, 1):
            stats = count_last and number == len(routes)
            process = self.enter_context(route.start(command, framework_environment(), self.name, stats))
            self.dialogues.append(Dialogue(route.name, process, min(self.timeout, 20)))
        for dialogue in reversed(self.dialogues):
            dialogue.answer(self.timeout)

    def play(self, route: int, steps: int, label: str) -> None:
        self.rounds.setdefault(label, []).append(self.dialogues[route].ask(steps)["seconds"])
        self.players.setdefault(label, []).append(route)

    def seconds_by_process(self, label: str) -> list[float]:
        played = list(zip(self.players[label], self.rounds[label], strict=True))
        return [statistics.median(time for by, time in played if by == route) for route in set(self.players[label])]

    def seconds(self) -> dict[str, float]:
        """A machine's speed drifts, so each round is compared with the local round that ran next to it."""
        local = self.rounds["local"]
        return {
            label: statistics.median(local) * statistics.median(a / b for a, b in zip(times, local, strict=True))
            for label, times in self.rounds.items()
        }

    def compare(self) -> bool:
        """Whether the results are identical, as far as both routes have run. Raises if they are not even close."""
        expected, *others = ([x for answer in each.answers for x in answer["results"]] for each in self.dialogues)
        identical = True
        for dialogue, results in zip(self.dialogues[1:], others, strict=True):
            for index, (a, b) in enumerate(zip(expected, results, strict=False)):
                if not (math.isfinite(a) and math.isclose(a, b, rel_tol=WORKLOADS[self.name].tolerance)):
                    raise Failure(f"{dialogue.name}: result {index} of {len(expected)} is {b!r}, and locally {a!r}")
                identical = identical and a == b
        return identical

    def finish(self) -> dict[str, Any]:
        """Ends the programs, and returns the statistics of the last route's steps after the warm-up."""
        for dialogue in self.dialogues:
            dialogue.process.close_input()
        stats = [dialogue.finish().stats for dialogue in self.dialogues][-1]
        if not stats.get("calls") and self.device == "gpu":
            raise Failure("the remote run made no call through Yonder")
        steps = sum(answer["steps"] for answer in self.dialogues[-1].answers[1:])
        per_step: dict[str, Any] = {name: stats.get(name, 0) / steps for name in ("calls", "round_trips", "callbacks")}
        return {**per_step, "waited": {name: count / steps for name, count in stats.get("waited", {}).items()}}
