#!/usr/bin/env python3
"""The time of an all-reduce between two ranks on two servers of one card, beside that of two local ranks on it."""

import argparse
import contextlib
import sys
from typing import Any

from report import Target
from support import gpu, torchrun
from support.harness import Server, keygen, scratch_folder
from support.routes import Failure, Route, local_route


def measure(route: Route, *flags: str) -> tuple[dict[str, Any], float]:
    """Returns rank 0's milliseconds by size, and what the clients' links have carried, as a part of the payload."""
    with contextlib.ExitStack() as stack:
        ranks = torchrun.Ranks(stack, route, "timing", *flags)
        result = ranks.finish(45)
    if result.returncode != 0:
        raise Failure(f"{route.name}: {result}\n{ranks.log()[-2500:]}")
    figures = ranks.results()["timing", 0]
    carried = result.stats.get("bytes_sent", 0) + result.stats.get("bytes_received", 0)
    for size, times in figures["milliseconds"].items():
        print(f"{route.name:6}{int(size):9} bytes:", ", ".join(f"{name} {time:.2f} ms" for name, time in times.items()))
    return figures["milliseconds"], carried / (2 * figures["payload"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=["tcp", "shm"], default="tcp")
    parser.add_argument("--rehearse", action="store_true", help="with Gloo and no GPU, to try this program out")
    given = parser.parse_args()
    key, flags = keygen(scratch_folder() / "bench.key"), ["--gloo"] if given.rehearse else []
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(key, "--device", "cpu" if flags else "gpu")) for _ in range(2)]
        local, _ = measure(local_route("gpu"), "--one-gpu", *flags)
        remote, share = measure(torchrun.across(servers, given.transport), *flags)
    print("no GPU" if flags else gpu.query("name"))
    for size in local:
        print(Target(f"all-reduce of {size} bytes", remote[size]["best"] / local[size]["best"], 2, "x local"))
    print(Target("the clients' links", 100 * share, 1, "% of the payload at 16 MiB"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
