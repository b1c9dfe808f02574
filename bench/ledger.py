#!/usr/bin/env python3
"""How much a usage report over a large ledger delays admission. It needs no GPU.

While one server computes the report, runs take a lease from it and from an idle server with an empty ledger, in turn.
"""

import argparse
import statistics
import subprocess
import sys
import time

from report import Target
from support.harness import YONDER, Process, Server, environment, keygen, scratch_folder
from support.ledgers import make_ledger


def command(server: Server, name: str, *words: str) -> list[str]:
    return [str(YONDER), name, "--server", server.address, "--key", str(server.key), *words]


def admit(server: Server) -> float:
    """The milliseconds of a whole run: an offer with the job's history from the ledger, a lease and its release."""
    start = time.monotonic()
    if subprocess.run(command(server, "run", "--policy", "time", "true"), env=environment()).returncode != 0:
        raise RuntimeError("a run was refused")
    return 1e3 * (time.monotonic() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=4_000_000, help="each takes about 200 bytes of disk")
    options = parser.parse_args()
    folder = scratch_folder()
    key = keygen(folder / "bench.key")
    make_ledger(folder / "large.db", key, options.leases)
    flags = ["--device", "cpu", "--warm", "0", "--ledger"]
    with Server(key, *flags, f"{folder}/large.db") as large, Server(key, *flags, f"{folder}/empty.db") as empty:
        busy: list[float] = []
        idle: list[float] = []
        start = time.monotonic()
        with Process(command(large, "usage", "--by", "day")) as report:
            while not busy or report.popen.poll() is None:
                busy.append(admit(large))
                idle.append(admit(empty))
                time.sleep(0.05)
            if (result := report.finish()).returncode != 0:
                raise RuntimeError(f"the report failed: {result}")
    print(f"The report over {options.leases} leases took {time.monotonic() - start:.1f} s.")
    for name, times in (("reporting", busy), ("idle", idle)):
        print(
            f"{name} server: {len(times)} runs, median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms"
        )
    print(Target("delay to the median run", statistics.median(busy) - statistics.median(idle), 50, "ms"))
    print(Target("delay to the slowest run", max(busy) - max(idle), 50, "ms"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
