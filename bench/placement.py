#!/usr/bin/env python3
"""How long placement takes in a large pool. The servers are real, on loopback, and take the CPU device for a GPU."""

import argparse
import contextlib
import re
import resource
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from report import Target
from support.harness import YONDER, Server, cpu_driver_environment, keygen, run, scratch_folder

POLICIES = ["spread", "pack", "local-first", "time", "energy"]


def place(servers: list[Server], policy: str, job: int) -> tuple[int, float]:
    """The servers asked, and the milliseconds from reading the list to the choice."""
    env = {"YONDER_SERVERS": ",".join(server.address for server in servers), "YONDER_KEY": str(servers[0].key)}
    result = run([YONDER, "run", "--dry-run", "--policy", policy, "--name", f"job {job}", "true"], env)
    found = re.search(r"Asked (\d+) of \d+ servers in (\S+) ms", result.stdout)
    if not found:
        raise RuntimeError(f"no server was chosen: {result}")
    return int(found[1]), float(found[2])


def spent_ms() -> float:
    """The processor time of the children that have ended."""
    return 1e3 * sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(servers: list[Server], policies: list[str], note: str, repeats: int) -> Iterator[Target]:
    for policy in policies:
        before = spent_ms()
        asked, times = zip(*(place(servers, policy, job) for job in range(repeats)), strict=True)
        name, median = f"{policy}, {len(servers)} servers{note}", statistics.median(times)
        print(
            f"{name}: asked at most {max(asked)}; median {median:.1f} ms, slowest {max(times):.1f} ms;"
            f" the whole command takes {(spent_ms() - before) / repeats:.1f} ms of processor time"
        )
        yield Target(name, median, 50, "ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=1000, help="each takes about 2 MiB")
    parser.add_argument("--repeats", type=int, default=31)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    key, env = keygen(scratch_folder() / "bench.key"), cpu_driver_environment()
    with contextlib.ExitStack() as stack:

        def start(_: int) -> Server:
            return stack.enter_context(Server(key, "--device", "gpu", "--warm", "0", env=env))

        with ThreadPoolExecutor(4) as pool:
            servers = list(pool.map(start, range(options.servers)))
        targets = [*measure(servers[:16], ["spread", "time"], "", options.repeats)]
        targets += measure(servers, POLICIES, "", options.repeats)
        for server in servers[1::10]:
            server.process.kill()
        targets += measure(servers, ["spread", "time"], ", a tenth down", options.repeats)
    print(*targets, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
