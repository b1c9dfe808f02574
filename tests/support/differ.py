"""Runs one program on several routes, and compares the results."""

import contextlib
import difflib
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from support.harness import Command, Environment, Result, Server
from support.routes import Failure, Route, local_route, remote_route

MOST_LINES = 600


@contextlib.contextmanager
def all_routes(key: Path, device: str) -> Iterator[list[Route]]:
    """Each route has a server of its own, since leases on one server would slow each other down."""
    with contextlib.ExitStack() as stack:
        tcp, plain, shm = (stack.enter_context(Server(key, "--device", device, "--warm", "0")) for _ in range(3))
        remote = [
            remote_route(tcp),
            remote_route(plain).varied("no-shortcuts", YONDER_DISABLE="all"),
            remote_route(shm, "shm"),
        ]
        # The CUDA runtime cannot start on the CPU device without the client's private tables.
        yield [local_route(device), *remote] if device == "gpu" else remote


def run_on(
    routes: list[Route], command: Command, env: Callable[[], Environment] = dict, timeout: float = 60
) -> dict[str, Result]:
    """Runs the command on all routes at once."""
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        processes = {route.name: stack.enter_context(route.start(command, env())) for route in routes}
        for process in processes.values():
            process.close_input()
        return {name: process.finish(deadline - time.monotonic()) for name, process in processes.items()}


def require_same(results: dict[str, Result], ignore: str | None = None) -> None:
    """Raises unless each result equals the first. Lines that match `ignore` are left out."""

    def lines(result: Result) -> list[str]:
        kept = [line for line in result.stdout.splitlines() if not (ignore and re.search(ignore, line))]
        return [*kept, "(timed out)" if result.timed_out else f"(exit status {result.returncode})"]

    (first, expected), *others = results.items()
    complaints = [f"{first}: {expected}"] if expected.timed_out else []
    told: set[str] = set()
    for name, result in others:
        changes = difflib.unified_diff(lines(expected), lines(result), first, name, n=0, lineterm="")
        if changed := [line[:200] for line in changes if not line.startswith("@@")]:
            # What an earlier route got wrong in the same way is not repeated.
            complaints += [line for line in changed if line not in told][:MOST_LINES]
            complaints += [f"stderr of {name}:", result.stderr[-1500:]] if result.stderr else []
            told.update(changed)
    if complaints:
        raise Failure("\n".join(complaints))
