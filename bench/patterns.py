#!/usr/bin/env python3
"""Times the steps of workloads/patterns.cu locally and through Yonder, over TLS on loopback. It needs a GPU."""

import argparse
import contextlib
import random
import statistics
import sys
from pathlib import Path

import builds
from support.harness import ROOT, Command, Server, keygen, scratch_folder
from support.routes import Failure, Relay, Route, local_route, remote_route
from support.toolchain import compile_program, restricted

HOST_MEMORY = ["token_table", "managed_table", "idle_managed", "rewritten_managed", "large_managed"]
REGIONS = ["regions_300", "regions_3000"]
UPLOADS = ["plain_upload", "scanned_upload"]
ROUND_TRIPS = ["waited_inputs", "malloc_free", "malloc_async", "load_weights"]
ENGINES = ["overlapped_uploads", "overlapped_in_place"]

Columns = dict[str, tuple[Route, Command]]  # by title: a route, and what goes before the program's name


def program() -> Path:
    return compile_program(ROOT / "bench/workloads/patterns.cu", "-O2")


def microseconds(route: Route, name: str, prefix: Command = ()) -> float:
    with route.start([*prefix, program(), name], stats=False) as process:
        result = process.finish(30)
    if result.returncode:
        raise Failure(f"{name}, {route.name}: {result}")
    return float(result.stdout.split()[1])


def time_pattern(name: str, columns: Columns, processes: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {title: [] for title in columns}
    order, chance = list(columns), random.Random(0)
    for _ in range(processes):
        for title in order:
            route, prefix = columns[title]
            times[title].append(microseconds(route, name, prefix))
        chance.shuffle(order)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=int, metavar="US", help="also with this added to the round trip")
    parser.add_argument(
        "--deny", action="append", default=[], choices=["kernel-faults", "userfaultfd"], help="also with less privilege"
    )
    parser.add_argument(
        "names", nargs="*", metavar="PATTERN", default=HOST_MEMORY + REGIONS + UPLOADS + ROUND_TRIPS + ENGINES
    )
    builds.add_options(parser, most_processes=100)
    options = parser.parse_args()
    failed = False
    with contextlib.ExitStack() as stack:
        key, flags = keygen(scratch_folder() / "bench.key"), ["--device", "gpu"]
        server = stack.enter_context(Server(key, *flags))
        others = builds.other_routes(options.against, stack, key, flags)
        columns: Columns = {
            "local": (local_route("gpu"), ()),
            "yonder": (remote_route(server), ()),
        }
        columns |= {title: (route, ()) for title, route in others.items()}
        columns |= {f"no {what}": (remote_route(server), restricted(what)) for what in options.deny}
        if options.delay:
            relay = Relay(server, stack)
            relay.set_delay(options.delay)
            columns[f"+{options.delay} us"] = (relay.route, ())
        print(f"{'microseconds a step':20}", *(f"{title:>17}" for title in columns))
        for name in options.names:
            try:
                times = time_pattern(name, columns, options.processes)
                print(f"{name:20}", *(f"{statistics.median(each):17,.0f}" for each in times.values()), flush=True)
                for other in others:
                    print(f"  this build's time over that of {other}: {builds.compare(times['yonder'], times[other])}")
            except Failure as failure:
                print(failure, server.process.stderr()[-500:], flush=True)
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
