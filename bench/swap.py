#!/usr/bin/env python3
"""How fast a lease is swapped, how soon a swapped one answers, and what priorities give a model beside a batch job."""

import argparse
import contextlib
import statistics
import sys
import time
import traceback
from collections.abc import Iterator

from report import Target
from support import gpu, swapping
from support.harness import ROOT, Server, keygen, scratch_folder
from support.routes import Dialogue, Failure, local_route, remote_route
from support.swapping import MIB, Holder

PARTS = ["rate", "turns", "priority"]


def rate(server: Server, options: argparse.Namespace) -> Iterator[Target]:
    """The times are the worker's own, and include unmapping and mapping."""
    with contextlib.ExitStack() as stack:
        # The CUDA runtime reaches the CPU device only through the client.
        route = local_route("gpu") if gpu.present() else remote_route(server, "shm")
        local = Dialogue("local", stack.enter_context(route.start([swapping.holder_program()])), 60)
        holder = Holder(stack, server, "swapped")
        local.answer()
        pinned = local.ask(f"copy {min(options.mebibytes, 1024)}")
        holder.do(f"plain {options.mebibytes}")
        rates: dict[str, list[float]] = {"out": [], "in": []}
        for _ in range(4):
            result = holder.suspend()
            size = holder.swapped()
            assert size, result
            holder.do("check")
            lease = holder.lease()
            for way, seen in rates.items():
                seen.append(size / lease[f"last_swap_{way}_seconds"])
    for way, (first, *later) in rates.items():
        print(
            f"swapping {size // MIB} MiB {way}: {first / 1e9:.1f} GB/s at first, then",
            *(f"{each / 1e9:.1f}" for each in later),
            f"against {pinned[way] / 1e9:.1f} for a pinned copy",
        )
        yield Target(f"swapping {way}", 100 * statistics.median(later) / pinned[way], 80, "% of a pinned copy", True)


def turns(server: Server, options: argparse.Namespace) -> Iterator[Target]:
    """Asks processes in turn, on a device that is cut down to hold half of them. On a GPU they are PyTorch's."""
    count, slack = options.processes, options.mebibytes // 32 + 4
    each = options.mebibytes + slack
    contexts = (count + 1) * swapping.CONTEXT_MIB if gpu.present() else 0
    program = [sys.executable, str(ROOT / "bench/sharing/weights.py"), "cuda"] if gpu.present() else []
    with contextlib.ExitStack() as stack:
        room = count // 2 * each + count * slack + contexts
        if room < swapping.status(server)["devices"][0]["memory"] // MIB:
            swapping.leave_only(stack, server, room)
        holders = []
        for number in range(count):
            holders.append(Holder(stack, server, f"holder {number}", "--memory", f"{each}M", program=program))
            holders[-1].do(f"plain {options.mebibytes}")
        for number, pause in enumerate([options.pause[0], *options.pause]):
            answers = []
            for holder in holders:
                time.sleep(pause)
                answers.append((holder.swapped() > 0, holder.do("check")["seconds"]))
            name = f"{pause:g} s apart" if number else "at first"
            print(f"{name}:", *(f"{seconds:.3f} s{'' if was_out else ' (resident)'}" for was_out, seconds in answers))
            if number:
                slowest = max(seconds for _, seconds in answers)
                yield Target(f"an answer of {count} x {options.mebibytes} MiB, {name}", slowest, 1, "s")
        leases = [holder.lease() for holder in holders]
    print(f"a device of {room} MiB")
    for way in ("out", "in"):
        print(f"each one's last swap {way}:", *(f"{lease[f'last_swap_{way}_seconds']:.3f} s" for lease in leases))


def priority(server: Server, options: argparse.Namespace) -> Iterator[Target]:
    if not gpu.present():
        return
    script = [sys.executable, str(ROOT / "bench/sharing/neighbours.py")]
    with contextlib.ExitStack() as stack:

        def start(role: str, level: str) -> Dialogue:
            route = remote_route(server, flags=["--priority", level])
            return Dialogue(role, stack.enter_context(route.start([*script, role], stats=False)), 60)

        chat, batch = start("chat", "high"), start("batch", "low")
        chat.answer()
        batch.answer()
        full = batch.ask("0 0.7")["rate"]
        alone = chat.ask("0 1.5")
        begin = time.monotonic() + 0.05
        chat.process.tell(f"{begin} 2.5")
        left = batch.ask(f"{begin} 2.5")["rate"]
        beside = chat.answer()
    for name, figures in (("alone", alone), ("beside the batch job", beside)):
        print(f"a token {name}: median {figures['median'] * 1e3:.2f} ms, 99th percentile {figures['p99'] * 1e3:.2f} ms")
    print(f"the batch job: {full:.0f} products a second while the model rests, {left:.0f} beside it")
    yield Target("a token, median", beside["median"] / alone["median"], 1.15, "x alone")
    yield Target("a token, 99th percentile", beside["p99"] / alone["median"], 2.5, "x the median alone")
    yield Target("the batch job", 100 * left / full / (1 - alone["busy"]), 85, "% of the time that is left", True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--mebibytes", type=int, default=4096 if gpu.present() else 64, help="that each process holds")
    parser.add_argument("--processes", type=int, default=2, help="that are asked in turn")
    parser.add_argument(
        "--pause", type=float, nargs="+", default=[0], metavar="SECONDS", help="before each is asked, for a round each"
    )
    parser.add_argument("--swap-size", default="16T", help="the server's; pinned memory is kept if this holds all")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS) or options.processes < 2 or options.mebibytes < 1:
        parser.error(f"the parts are {', '.join(PARTS)}, and there must be 2 processes or more, with 1 MiB or more")
    if not all(0 <= pause <= 3600 for pause in options.pause):
        parser.error("a pause must be from 0 to 3600 seconds")
    device, key = "gpu" if gpu.present() else "cpu", keygen(scratch_folder() / "bench.key")
    targets: list[Target] = []
    failed = False
    for part in options.parts or PARTS:
        with Server(key, "--device", device, "--swap-size", options.swap_size) as server:
            try:
                targets += {"rate": rate, "turns": turns, "priority": priority}[part](server, options)
            except (AssertionError, Failure):
                failed = True
                print(f"{part} failed: {traceback.format_exc()}-- server\n{server.process.stderr()}")
    print(gpu.query("name") if device == "gpu" else "the CPU device", *targets, sep="\n")
    return failed


if __name__ == "__main__":
    sys.exit(main())
