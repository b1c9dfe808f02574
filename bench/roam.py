#!/usr/bin/env python3
"""The time and energy of a job with phases of tiny and large kernels: on the GPU, on the CPU device, and roaming.

A run's joules are those of its leases, and each device's idle power for as long as the run has held it. With no GPU the
CPU device plays one, which only tries the script.
"""

import argparse
import contextlib
import sys
import time
from dataclasses import dataclass

from support import gpu, roaming
from support.harness import scratch_folder
from support.pools import Node

MODES = {"GPU only": ["--device", "gpu"], "CPU only": ["--device", "cpu"], "--roam": ["--roam"]}
READING_SECONDS = 2.5  # by when a server has read and recorded a lease's last energy


@dataclass
class Energy:
    joules: float = 0
    estimated: float = 0  # the part that comes from configured watts


def usage_of(server: Node) -> tuple[float, float]:
    row = server.admin.usage().get("admin", {})
    return row.get("lease_seconds", 0), row.get("joules") or 0


def measure(pair: roaming.Pair, flags: list[str], script: list[str], threads: int) -> tuple[float, Energy, int, int]:
    """Returns the seconds, the energy, the number of moves and the result."""
    servers = [pair.gpu, pair.cpu]
    before, start = [usage_of(server) for server in servers], time.monotonic()
    job = pair.start(*flags, threads=threads)
    job.timeout = 3600
    result = [job.ask(line)["result"] for line in script][-1]
    job.finish()
    seconds, energy = time.monotonic() - start, Energy()
    time.sleep(READING_SECONDS)
    for server, (held_before, joules_before) in zip(servers, before, strict=True):
        (held, joules), device = usage_of(server), server.admin.status()[0]["devices"][0]
        spent = joules - joules_before + (held - held_before) * device["idle_watts"]
        energy.joules += spent
        energy.estimated += spent if device["energy_source"] == "estimate" else 0
    return seconds, energy, len(roaming.journey_of(job)), result


def main() -> int:
    is_real = gpu.present()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phases", type=int, default=2, help="of each kind")
    parser.add_argument("--tiny", type=int, default=6000 if is_real else 1200, help="launches in a phase")
    parser.add_argument("--large", type=int, default=20 if is_real else 200, help="launches in a phase")
    parser.add_argument("--threads", type=int, default=1 << 22 if is_real else 1 << 15, help="in a large launch")
    parser.add_argument("--gpu", default="--watts 400" if is_real else "--idle-watts 100 --watts 100", help="its flags")
    parser.add_argument("--cpu", default="--idle-watts 0 --watts 250", help="the flags of the CPU device's server")
    options = parser.parse_args()
    script = [*[f"large {options.large}", f"tiny {options.tiny}"] * options.phases, "check"]
    print(f"{gpu.query('name') if is_real else 'the CPU device as a GPU'}: {options.gpu}; CPU device: {options.cpu}")
    results = set()
    with contextlib.ExitStack() as stack:
        pair = roaming.Pair(stack, scratch_folder(), options.gpu, options.cpu, is_real)
        pair.teach(options.threads)
        time.sleep(2 * READING_SECONDS)  # in which the GPU's server learns its idle power
        for name, flags in MODES.items():
            seconds, energy, moves, result = measure(pair, flags, script, options.threads)
            results.add(result)
            if name == "--roam" and moves < 2:
                print("The job has not roamed both ways. Lengthen its phases.")
            print(
                f"{name:9}{seconds:7.1f} s {energy.joules:7.0f} J, of which {energy.estimated:.0f} J are estimated; "
                f"{moves} moves; result {result}"
            )
    return len(results) != 1


if __name__ == "__main__":
    sys.exit(main())
