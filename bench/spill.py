#!/usr/bin/env python3
"""How long examples/graph.cu takes when it needs 1.25, 2 and 3 times its lease's memory, and spills the rest."""

import argparse
import sys

from report import Target
from support import gpu, spilling
from support.harness import Server, keygen, scratch_folder
from support.swapping import AMPLE, MIB

RATIOS = (1.25, 2, 3)
# For each vertex the example has 256 bytes of edges, and at most three ranks of 8 bytes.
FOOTPRINT = 1 + 3 * 8 / 256


def time_graph(server: Server, options: argparse.Namespace, name: str, lease_flags: list[str]) -> float:
    """The time is the example's own, for ranking and searching. It includes the moving of blocks."""
    command = spilling.graph(options.mebibytes, options.rounds)
    result, lease = spilling.run_and_describe(server, command, lease_flags, timeout=3600)
    assert "graph: correct" in result.stdout, result
    seconds = float(result.stdout.partition(" s on the device")[0].split()[-1])
    print(
        f"{name:18}{seconds:9.3f}{lease['most_spilled'] // MIB:14}"
        f"{100 * lease['bytes_named_spilled'] / max(lease['bytes_named'], 1):20.1f}"
        f"{lease['spill_bytes_moved'] // MIB:12}{lease['spill_moving_seconds']:11.3f}"
    )
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=2048 if gpu.present() else 128, help="of the graph's edges")
    parser.add_argument("--rounds", type=int, default=20 if gpu.present() else 10, help="of PageRank")
    options = parser.parse_args()
    if options.mebibytes < 8 or options.rounds < 1:
        parser.error("there must be 8 MiB or more, and a round or more")
    device = "gpu" if gpu.present() else "cpu"
    # Allocations are rounded up, to 2 MiB at worst, and there are about 70.
    ample = 2 * options.mebibytes + 140
    print(gpu.query("name") if device == "gpu" else "the CPU device, on which spilled memory is no slower")
    print(f"{'':18}{'seconds':>9}{'spilled, MiB':>14}{'named on the host, %':>21}{'moved, MiB':>11}{'moving, s':>11}")
    times = {}
    with Server(keygen(scratch_folder() / "bench.key"), "--device", device, *AMPLE) as server:
        enough = time_graph(server, options, "enough memory", ["--memory", f"{ample}M"])
        for ratio in RATIOS:
            memory = 2 * round(options.mebibytes * FOOTPRINT / ratio / 2)
            times[ratio] = time_graph(server, options, f"{ratio} x its memory", spilling.flags(memory, ample - memory))
    print(Target("the graph at 1.25 x its memory", times[1.25] / max(enough, 0.001), 2, "x with enough"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
