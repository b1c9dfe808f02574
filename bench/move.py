#!/usr/bin/env python3
"""How long a job stands still when it is moved between two servers on one card."""

import argparse
import contextlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from calls.timing import raw_tcp
from report import Target
from support import gpu, moving
from support.harness import keygen, scratch_folder
from support.routes import Failure
from support.swapping import MIB
from support.trial import DETERMINISTIC, framework_environment, workload_command

TRAININGS = ["resnet", "gpt2_train", "jax_train", "graph"]
# Runs a workload beside that many MiB of random bytes, which stand for a larger model's weights.
WITH_BALLAST = """import runpy, sys, torch
ballast = torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda").random_()
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def describe(name: str, outcome: dict[str, float]) -> None:
    size, seconds, pause = outcome["bytes"] / MIB, outcome["seconds"], outcome["pause_seconds"]
    print(
        f"{name}: {size:.0f} MiB in {seconds:.2f} s, {outcome['last_bytes'] / MIB:.0f} MiB in a pause of {pause:.3f} s"
    )


def plain(journey: moving.Journey, mebibytes: int) -> Iterator[Target]:
    """The program also measures its longest step, which covers every stop of the move."""
    job = moving.Stateful(journey.start([moving.moved_program()]), ["plain", "updated_graph"])
    job.do(f"fill {mebibytes}")
    job.process.tell(f"work {2 * journey.move()['seconds'] + 1}")
    describe("plain CUDA", journey.move())
    yield Target(f"the longest step with {mebibytes} MiB", job.answer()["seconds"], 0.5, "s")


def workload(journey: moving.Journey, name: str, mebibytes: int, rate: float) -> Iterator[Target]:
    command = workload_command(name, "gpu")
    if name not in TRAININGS:
        command = [command[0], "-c", WITH_BALLAST, str(mebibytes), *command[1:]]
    outcomes = moving.compare_through_moves(journey, "gpu", command, {**framework_environment(), **DETERMINISTIC})
    for outcome in outcomes:
        describe(name, outcome)
    if name in TRAININGS:
        beyond = max(each["pause_seconds"] - each["last_bytes"] / rate for each in outcomes)
        yield Target(f"{name}: the pause beyond its changed bytes at {rate / 1e9:.1f} GB/s", beyond, 1, "s")
    else:
        yield Target(
            f"{name} with {mebibytes} MiB: the pause", max(each["pause_seconds"] for each in outcomes), 0.5, "s"
        )


def measure(key: Path, part: str, mebibytes: int, rate: float) -> list[Target]:
    with contextlib.ExitStack() as stack:
        journey = moving.Journey(stack, key, "gpu" if gpu.present() else "cpu")
        return list(plain(journey, mebibytes) if part == "plain" else workload(journey, part, mebibytes, rate))


def main() -> int:
    everything = ["plain", "gpt2_generate", *TRAININGS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(everything)}; all but the first need a GPU")
    parser.add_argument("--mebibytes", type=int, default=16384 if gpu.present() else 256)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(everything):
        parser.error(f"there is no part {', '.join(unknown)}")
    key = keygen(scratch_folder() / "bench.key")
    parts = options.parts or (everything if gpu.present() else everything[:1])
    # A move has one connection.
    rate = 256 * MIB / raw_tcp(256, 1)["transfer"]
    targets: list[Target] = []
    failed = False
    for part in parts:
        try:
            targets += measure(key, part, options.mebibytes, rate)
        except (AssertionError, Failure):
            failed = True
            print(f"{part} failed: {traceback.format_exc()}")
    print(gpu.query("name") if gpu.present() else "the CPU device", *targets, sep="\n")
    return failed


if __name__ == "__main__":
    sys.exit(main())
