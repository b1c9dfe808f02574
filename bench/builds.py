"""Comparing this build with others: the options, their servers, and how sure a difference is."""

import argparse
import contextlib
import math
import statistics
from pathlib import Path

from support.harness import Server, scratch_folder
from support.routes import Route, remote_route

TAKEN_NAMES = ["", "local", "remote", "relayed", "yonder", "tcp", "no-encrypt", "shm"]


def other_build(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    yonder = Path(folder, "bin/yonder")
    if name in TAKEN_NAMES or not yonder.is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a new name, '=' and a folder with bin/yonder")
    return name, yonder.resolve()


def add_options(parser: argparse.ArgumentParser, most_processes: int) -> None:
    parser.add_argument(
        "--against", type=other_build, action="append", default=[], metavar="NAME=BUILD", help="also time that build"
    )
    parser.add_argument(
        "--processes",
        type=int,
        choices=range(1, most_processes + 1),
        default=1,
        metavar="N",
        help="on each route, since each process has a speed of its own",
    )


def other_routes(
    builds: list[tuple[str, Path]], stack: contextlib.ExitStack, key: Path, flags: list[str], transport: str = "tcp"
) -> dict[str, Route]:
    routes = {}
    for name, yonder in builds:
        server = stack.enter_context(Server(key, *flags, "--cache-dir", str(scratch_folder()), yonder=yonder))
        routes[name] = remote_route(server, transport).varied(name)
    return routes


def compare(ours: list[float], theirs: list[float]) -> str:
    """The ratio of the geometric means of two builds' times, one for each process, with its standard error."""
    logarithms = [[math.log(time) for time in times] for times in (ours, theirs)]
    ratio = math.exp(statistics.mean(logarithms[0]) - statistics.mean(logarithms[1]))
    if len(ours) == 1:
        return f"{ratio:.3f}"
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in logarithms))
    return f"{ratio:.3f} +- {ratio * error:.3f}"
