"""The mix of `experiment.py --swap`: equal jobs whose memory sums to twice the card's."""

import contextlib
import json
import re
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from report import Figures
from support import swapping
from support.harness import Process, Server, keygen, scratch_folder
from support.routes import Failure, remote_route
from support.swapping import MIB
from support.toolchain import compile_program

# The swap-size must cover the excess, a context for each job and the two largest jobs. On a card of 80 GiB that is
# near its least, 116 GiB, with this many jobs.
JOBS = 16
BUSY_PART = 0.1
# Of the host's memory, for each job's processes.
PROCESS_MIB = 400
REHEARSAL_CARD_MIB = 256


def host_mebibytes() -> int:
    """What this machine has available, or its container's limit if that is less."""
    found = re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
    available = int(found[1]) >> 10 if found else 0
    with contextlib.suppress(OSError, ValueError):
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()) // MIB)
    return available


@dataclass(frozen=True)
class Sizes:
    """In MiB. A job allocates `job`, and reserves a little more."""

    card: int
    job: int
    reservation: int
    swap: int
    host: int  # for swapping and for the jobs' processes

    @staticmethod
    def of(card: int, rehearsing: bool) -> "Sizes":
        job = 2 * card // JOBS
        slack, context, process = (4, 0, 0) if rehearsing else (64, swapping.CONTEXT_MIB, PROCESS_MIB)
        swap = JOBS * (job + slack + context) - card + 2 * (job + slack)
        return Sizes(card, job, job + slack, swap, swap + JOBS * process)

    def check_host(self, available: int) -> None:
        if self.host > available:
            raise Failure(
                f"jobs of twice this card's {self.card / 1024:.1f} GiB need {self.host / 1024:.1f} GiB of host "
                f"memory, and {available / 1024:.1f} are available. Free some, or cut the card down with --card."
            )


class Mix:
    def __init__(self, flags: list[str], transport: str, rehearsing: bool, card: int | None = None) -> None:
        """With `card`, the device is cut down to that many MiB."""
        self.flags = ["--device", "cpu" if rehearsing else "gpu", *flags]
        self.transport = transport
        self.key = keygen(scratch_folder() / "bench.key")
        self.program = compile_program(Path(__file__).with_name("resident.cu"), "-O2")
        with Server(self.key, *self.flags) as server:
            devices = swapping.status(server)["devices"]
        if len(devices) != 1:
            raise Failure(f"the server has {len(devices)} devices. Choose one with CUDA_VISIBLE_DEVICES=0.")
        self.whole = devices[0]["memory"] // MIB
        self.sizes = Sizes.of(min(card or (REHEARSAL_CARD_MIB if rehearsing else self.whole), self.whole), rehearsing)
        self.sizes.check_host(host_mebibytes())
        self.passes, self.pause_seconds = 5, 0.0

    @contextlib.contextmanager
    def server(self, swaps: bool) -> Iterator[Server]:
        flags = [*self.flags, "--swap-size", f"{self.sizes.swap if swaps else 0}M", "--metrics", "127.0.0.1:0"]
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(Server(self.key, *flags))
            if self.sizes.card < self.whole:
                swapping.leave_only(stack, server, self.sizes.card)
            yield server

    def start(self, server: Server, number: int) -> Process:
        route = remote_route(server, self.transport, ["--wait", "--memory", f"{self.sizes.reservation}M"])
        arguments = (self.sizes.job, self.passes, self.pause_seconds, number)
        return route.start([self.program, *map(str, arguments)], stats=False)

    def run(self, server: Server, count: int, timeout: float) -> Figures:
        """Submits the jobs at once. Each checks all its memory, and fails if a word is wrong."""
        start, jobs = time.monotonic(), []
        with contextlib.ExitStack() as stack:
            for process in [stack.enter_context(self.start(server, number)) for number in range(count)]:
                result = process.finish(start + timeout - time.monotonic())
                if result.returncode != 0:
                    raise Failure(f"a job: {result}\n-- the server's log\n{server.process.stderr()[-1000:]}")
                jobs.append(json.loads(result.stdout))
        return {"start": start, "jobs": jobs}

    def size_jobs(self, server: Server, seconds: float, timeout: float) -> None:
        """Makes each take about that long alone."""
        (job,) = self.run(server, 1, timeout)["jobs"]
        self.passes = max(round(seconds * BUSY_PART / 2 / job["pass_seconds"]), 1)
        self.pause_seconds = seconds * (1 - BUSY_PART)


def count_swaps(server: Server) -> int:
    url = server.process.expect(r"metrics are at (\S+)")[1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as answer:
        return int(re.findall(r"(?m)^yonder_swaps_total (\d+)", answer.read().decode())[0])
