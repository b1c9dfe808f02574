"""The cost of single calls and copies (micro.cu), of starting, of memory and of idling, beside raw TCP."""

import contextlib
import json
import re
import statistics
import time
from pathlib import Path
from typing import Any

from support.harness import ROOT, run
from support.routes import Dialogue, Failure, Route
from support.toolchain import compile_program

CALLS = [
    "launch_sustained",
    "launch_calling_thread",
    "launch_and_wait",
    "graph_replay_and_wait",
    "launch_and_host_function",
]
COPIES = ["up_pinned", "down_pinned", "up_pageable", "down_pageable"]
SETTLE_SECONDS, IDLE_SECONDS, WARMING_SECONDS = 0.2, 1, 0.8


def programs() -> tuple[Path, Path]:
    return compile_program(ROOT / "bench/calls/micro.cu", "-O2"), compile_program(ROOT / "bench/calls/tcp.c")


def peak_mebibytes(pid: int) -> float:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else float("nan")


def cpu_seconds(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) names, which is far finer than the ticks in /proc.
    return time.clock_gettime(~pid << 3 | 2)


def footprint(route: Route, pid: int) -> dict[str, float]:
    """Peak memory, and the share of a core used while the program does nothing."""
    assert route.server
    # Of the server's workers, the one that did the work has used the most time.
    pids = {"client": pid, "worker": max(route.server.workers(), key=cpu_seconds)}
    time.sleep(SETTLE_SECONDS)
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    time.sleep(IDLE_SECONDS)
    idle = {f"{name}_idle": (cpu_seconds(pid) - before[name]) / IDLE_SECONDS for name, pid in pids.items()}
    return {**idle, **{f"{name}_peak_mib": peak_mebibytes(pid) for name, pid in pids.items()}}


def first_kernel(route: Route, timeout: float) -> dict[str, float]:
    """From the start of the command, which includes `yonder run`. The GPU is not hidden, since that takes longer."""
    command, times = [programs()[0]], []
    for _ in range(3):
        time.sleep(WARMING_SECONDS if route.server else 0)
        started = time.monotonic()
        process = (
            route.server.start(command, route.env, stats=False, flags=route.flags)
            if route.server
            else route.start(command)
        )
        with process:
            dialogue = Dialogue(route.name, process, timeout)
            times.append(dialogue.answer()["clock"] - started)
            dialogue.finish()
    return {"first_kernel": statistics.median(times)}


def medians(samples: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


class Measurer:
    """micro.cu on one route. It checks its results. Counting calls costs time, so published figures have no `stats`."""

    def __init__(self, route: Route, mebibytes: int, timeout: float, stats: bool, stack: contextlib.ExitStack) -> None:
        self.route = route
        process = stack.enter_context(route.start([programs()[0], str(mebibytes)], stats=stats))
        self.dialogue = Dialogue(route.name, process, timeout)
        self.pid = self.dialogue.answer()["pid"]
        self.start = {"start_peak_mib": peak_mebibytes(self.pid)}
        self.rounds: list[dict[str, float]] = []

    def play(self) -> None:
        self.rounds.append({name: self.dialogue.ask(name)["seconds"] for name in CALLS + COPIES})

    def finish(self, with_footprint: bool) -> dict[str, float]:
        figures = {**self.start, **medians(self.rounds)}
        if with_footprint:
            self.dialogue.ask("deep_queue")
            figures.update(footprint(self.route, self.pid))
        self.dialogue.finish()
        return figures


def raw_tcp(mebibytes: int, connections: int = 8) -> dict[str, Any]:
    result = run([programs()[1], str(mebibytes), str(connections)])
    if result.returncode != 0:
        raise Failure(f"raw TCP: {result}")
    return json.loads(result.stdout)
