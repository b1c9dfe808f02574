#!/usr/bin/env python3
"""Runs a program on the local driver, and through Yonder over TCP, with its shortcuts off, and over shared memory.
Compares the exit status and every line of standard output."""

import argparse
import re
import sys

from support import gpu
from support.differ import all_routes, require_same, run_on
from support.harness import keygen, scratch_folder
from support.routes import Failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu" if gpu.present() else "cpu")
    parser.add_argument("--ignore", metavar="REGEX", type=re.compile, help="lines that may differ, such as timings")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
    parser.add_argument("command", nargs="+", metavar="WORD", help="the program and its arguments, after --")
    options = parser.parse_args()
    with all_routes(keygen(scratch_folder() / "differ.key"), options.device) as routes:
        try:
            results = run_on(routes, options.command, timeout=options.timeout)
            require_same(results, options.ignore)
        except (Failure, OSError) as failure:
            logs = (route.server.process.stderr()[-500:] for route in routes if route.server)
            print(failure, "the servers' logs:", *logs, sep="\n")
            return 1
    first = next(iter(results.values()))
    print(f"The same on {', '.join(results)}: {len(first.stdout.splitlines())} lines, exit status {first.returncode}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
