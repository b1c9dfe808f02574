"""Prints the figures of run.py, and holds them against the project's targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from builds import compare
from calls.timing import CALLS, COPIES

Figures = dict[str, Any]
STEP_TARGETS = {
    "gpt2_generate": {"remote": 0.90, "+100 us": 1.10},
    "resnet": {"remote": 1.12, "+1000 us": 1.20},
    "gpt2_train": {"remote": 1.05, "+100 us": 1.10, "+1000 us": 1.20},
    "matmul": {"remote": 1.05, "+100 us": 1.10},
}
MICROSECONDS_FOR_A_WAIT = 25


@dataclass
class Target:
    name: str
    measured: float
    limit: float
    unit: str
    at_least: bool = False

    def __str__(self) -> str:
        met = self.measured >= self.limit if self.at_least else self.measured <= self.limit
        bound = f"{'>=' if self.at_least else '<='} {self.limit:.4g}"
        return f"{'met' if met else 'MISSED':8}{self.name:38}{self.measured:9.3f} {bound:9} {self.unit}"


def step_targets(workloads: Figures) -> Iterator[Target]:
    for name, figures in workloads.items():
        seconds = figures["seconds"]
        for label, limit in STEP_TARGETS.get(name, {}).items():
            if label in seconds:
                yield Target(f"{name}, {label}", seconds[label] / seconds["local"], limit, "x local")
        if name in ("jax_train", "graph") and "per_step" in figures:
            # Each step ends in one wait.
            limit = MICROSECONDS_FOR_A_WAIT * (1 + figures["per_step"]["callbacks"])
            yield Target(name, (seconds["remote"] - seconds["local"]) * 1e6, limit, "us added")


def call_targets(figures: Figures) -> Iterator[Target]:
    calls, raw, mebibytes = figures["calls"], figures["raw_tcp"], figures["mebibytes"]
    local, tcp = calls["local"], calls.get("tcp", {})
    for name, limit in (("launch_calling_thread", 0.25), ("launch_sustained", 1.05), ("first_kernel", 0.5)):
        if name in tcp and name in local:
            yield Target(name, tcp[name] / local[name], limit, "x local")
    waits: dict[str, float] = dict.fromkeys(
        ["graph_replay_and_wait", "launch_and_host_function"], MICROSECONDS_FOR_A_WAIT
    )
    waits["launch_and_wait"] = raw["polling"] * 1e6 + 10
    for name in waits.keys() & tcp.keys():
        yield Target(name, (tcp[name] - local[name]) * 1e6, waits[name], "us added")
    for route, share in (("tcp", 70), ("no-encrypt", 85)):
        for name in (name for name in COPIES if name in calls.get(route, {})):
            yield Target(f"{name}, {route}", 100 * raw["transfer"] / calls[route][name], share, "% of raw TCP", True)
    for name in ("up_pinned", "down_pinned") if "shm" in calls else ():
        yield Target(f"{name}, shm", 100 * local[name] / calls["shm"][name], 90, "% of local", True)
    if "client_idle" in tcp:
        yield from (Target(f"idle {end}", 100 * tcp[f"{end}_idle"], 1, "% of a core") for end in ("client", "worker"))
        # The program owns a pinned and a pageable buffer. The local process is measured before it has either.
        yield Target("client's memory", tcp["client_peak_mib"] - 2 * mebibytes, 64, "MiB beyond the program's")
        yield Target("worker's memory", tcp["worker_peak_mib"] - local["start_peak_mib"], 256, "MiB over local")


def print_workloads(figures: Figures) -> None:
    labels = ["remote", *figures["against"], *(f"+{delay} us" for delay in figures["delays"])]
    ratios = "".join(f"{label:>10}" for label in labels)
    print(f"\n{'one step of':15}{'results':10}{'local ms':>10}{ratios}{'calls':>8}{'trips':>7}  waited")
    for name, workload in figures["workloads"].items():
        seconds, counts = workload["seconds"], workload.get("per_step")
        ratios = "".join(f"{seconds[x] / seconds['local']:9.3f}x" if x in seconds else " " * 10 for x in labels)
        row = f"{name:15}{workload.get('results', 'DIFFER'):10}{seconds['local'] * 1e3:10.3f}{ratios}"
        if counts:
            waited = sorted(counts["waited"].items(), key=lambda pair: -pair[1])[:5]
            row += f"{counts['calls']:8.0f}{counts['round_trips']:7.2f}  "
            row += ", ".join(f"{call} {count:.3g}" for call, count in waited)
        print(row)
    for other in figures["against"]:
        print(f"\nthis build's time over that of {other}")
        for name, workload in figures["workloads"].items():
            print(f"{name:15}{compare(workload['processes']['remote'], workload['processes'][other])}")


def print_calls(figures: Figures) -> None:
    calls, raw, gigabytes = figures["calls"], figures["raw_tcp"], (figures["mebibytes"] << 20) / 1e9
    print(f"\n{'':30}" + "".join(f"{route:>12}" for route in calls))
    for name in [*CALLS, "first_kernel", *COPIES]:
        cells = (
            "" if name not in row else f"{gigabytes / row[name] if name in COPIES else row[name] * 1e6:.2f}"
            for row in calls.values()
        )
        print(f"{name + (', GB/s' if name in COPIES else ', us'):30}" + "".join(f"{cell:>12}" for cell in cells))
    print(
        f"raw TCP: a round trip {raw['polling'] * 1e6:.1f} us polling and {raw['blocking'] * 1e6:.1f} us blocking;"
        f" {gigabytes / raw['transfer']:.2f} GB/s on 8 connections"
    )


def print_report(figures: Figures) -> None:
    targets = list(step_targets(figures["workloads"]))
    if figures["workloads"]:
        print_workloads(figures)
    if "local" in figures["calls"] and "raw_tcp" in figures:
        print_calls(figures)
        targets += call_targets(figures)
    print("", *targets, sep="\n")
