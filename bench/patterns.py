#!/usr/bin/env python3
"""Times the steps of workloads/patterns.cu locally and through Yonder, over TLS on loopback. It needs a GPU."""

import argparse
import contextlib
import sys
from pathlib import Path

from support.harness import ROOT, Command, Server, keygen, scratch_folder
from support.routes import Failure, Relay, Route, local_route, remote_route
from support.toolchain import compile_program, restricted

HOST_MEMORY = ["token_table", "managed_table", "idle_managed", "rewritten_managed", "large_managed"]
REGIONS = ["regions_300", "regions_3000"]
UPLOADS = ["plain_upload", "scanned_upload"]
ROUND_TRIPS = ["waited_inputs", "malloc_free", "malloc_async", "load_weights"]
ENGINES = ["overlapped_uploads", "overlapped_in_place"]


def program() -> Path:
    return compile_program(ROOT / "bench/workloads/patterns.cu", "-O2")


def microseconds(route: Route, name: str, prefix: Command = ()) -> float:
    with route.start([*prefix, program(), name], stats=False) as process:
        result = process.finish(30)
    if result.returncode:
        raise Failure(f"{name}, {route.name}: {result}")
    return float(result.stdout.split()[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=int, metavar="US", help="also with this added to the round trip")
    parser.add_argument(
        "--deny", action="append", default=[], choices=["kernel-faults", "userfaultfd"], help="also with less privilege"
    )
    parser.add_argument(
        "names", nargs="*", metavar="PATTERN", default=HOST_MEMORY + REGIONS + UPLOADS + ROUND_TRIPS + ENGINES
    )
    options = parser.parse_args()
    failed = False
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(keygen(scratch_folder() / "bench.key"), "--device", "gpu"))
        columns: dict[str, tuple[Route, Command]] = {
            "local": (local_route("gpu"), ()),
            "yonder": (remote_route(server), ()),
        }
        columns |= {f"no {what}": (remote_route(server), restricted(what)) for what in options.deny}
        if options.delay:
            relay = Relay(server, stack)
            relay.set_delay(options.delay)
            columns[f"+{options.delay} us"] = (relay.route, ())
        print(f"{'microseconds a step':20}", *(f"{title:>17}" for title in columns))
        for name in options.names:
            try:
                times = [microseconds(route, name, prefix) for route, prefix in columns.values()]
                print(f"{name:20}", *(f"{time:17,.0f}" for time in times), flush=True)
            except Failure as failure:
                print(failure, server.process.stderr()[-500:], flush=True)
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
