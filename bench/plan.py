#!/usr/bin/env python3
"""Times `yonder plan` on made-up jobs, which come by day more than by night. It needs no GPU."""

import argparse
import json
import math
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

from support.harness import YONDER, environment, scratch_folder
from support.outputs import output_file

DAY = 86400
YEAR = 365 * DAY
# The comment tells these jobs from a real table with the same columns, which --keep must not replace.
OPENING = "# Made up by bench/plan.py\nstart,seconds,gpus,busy_percent,memory\n"


def rows(count: int, seconds: float) -> Iterator[str]:
    """Half the jobs run under 20 minutes, and one in ten has several GPUs."""
    rng = random.Random(1)
    now = 0.0
    yield OPENING
    for _ in range(count):
        now += rng.expovariate(count / seconds * (1 + 0.6 * math.sin(2 * math.pi * now / DAY)))
        length = min(rng.lognormvariate(math.log(1200), 1.5), 2 * DAY)
        (gpus,) = rng.choices([1, 2, 4, 8], [90, 5, 4, 1])
        yield f"{now:.0f},{length + 1:.0f},{gpus},{100 * rng.betavariate(0.8, 2):.0f},{rng.choice([4, 8, 16, 32])}G\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to yonder plan.")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=YEAR / DAY, help="over which they start")
    made_up = output_file("a file of made-up jobs", lambda start: start.startswith(OPENING.encode()))
    parser.add_argument("--keep", type=made_up, metavar="FILE", help="write the jobs here")
    options, flags = parser.parse_known_args()
    path = options.keep or scratch_folder() / "jobs.csv"
    with path.open("w") as file:
        file.writelines(rows(options.jobs, options.days * DAY))
    start = time.monotonic()
    result = subprocess.run([YONDER, "plan", "--json", *flags, path], env=environment(), stdout=subprocess.PIPE)
    seconds, usage = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode == 0:
        plan = json.loads(result.stdout)["plan"]
        print(f"{plan['jobs']} jobs, {plan['baseline']['gpus']} nodes, {len(plan['pools'])} sizes of pool")
        work = usage.ru_utime + usage.ru_stime
        print(f"{seconds:.1f} s on {os.cpu_count()} cores, {work:.1f} s of CPU time, {usage.ru_maxrss >> 10} MiB")
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
