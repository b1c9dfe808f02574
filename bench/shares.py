#!/usr/bin/env python3
"""Two saturating tenants with shares of 30 and 70 on one device: their split, what a lone one loses, and the joules."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from report import Target
from support import gpu
from support.harness import ROOT, YONDER, Server, keygen, run, scratch_folder
from support.routes import Dialogue, Route, local_route, remote_route
from support.toolchain import compile_program

KINDS = ["short", "long", "graphs"]
SHARES = [30, 70]
# A short kernel then takes about 50 us, and a long one about 10 ms.
ROUNDS = "20000" if gpu.present() else "100"
# The server learns the idle power from its second reading, and takes one a second.
IDLE_SECONDS = 2.5


def program() -> Path:
    return compile_program(ROOT / "bench/sharing/load.cu", "-O2")


def start(stack: contextlib.ExitStack, route: Route) -> Dialogue:
    tenant = Dialogue(route.name, stack.enter_context(route.start([program(), ROUNDS], stats=False)), 60)
    tenant.answer()
    return tenant


def rates(tenants: list[Dialogue], kind: str, seconds: float) -> list[float]:
    begin = time.monotonic() + 0.05
    for tenant in tenants:
        tenant.process.tell(f"{kind} {begin} {seconds}")
    return [tenant.answer()["rate"] for tenant in tenants]


def contests(server: Server, seconds: float) -> Iterator[Target]:
    with contextlib.ExitStack() as stack:
        tenants = [start(stack, remote_route(server, flags=["--share", str(share)])) for share in SHARES]
        for kind in KINDS:
            small, large = rates(tenants, kind, seconds)
            split = 100 * small / (small + large)
            print(f"{kind}: {split:.1f} and {100 - split:.1f}, together {small + large:.4g} rounds a second")
            yield Target(f"split, {kind}", abs(split - SHARES[0]), 5, "points from 30")
        for tenant in tenants:
            tenant.finish()


def joules(ledger: Path, counted: float) -> Target:
    rows = json.loads(run([YONDER, "usage", "--ledger", ledger, "--json"]).stdout)["rows"]
    recorded = sum(row["joules"] for row in rows)
    idle = sum(row["joules"] for row in rows if row["tenant"] == "(idle)")
    print(f"the ledger has {recorded - idle:.0f} J for the leases and {idle:.0f} J idle; the card has {counted:.0f} J")
    return Target("joules", 100 * abs(recorded / counted - 1), 5, "% from the card's counter")


def lone_tenant(server: Server, seconds: float) -> Iterator[Target]:
    with contextlib.ExitStack() as stack:
        both = [start(stack, remote_route(server, flags=["--share", str(SHARES[0])])), start(stack, local_route("gpu"))]
        for kind in KINDS:
            (alone,), (native,) = (rates([each], kind, seconds) for each in both)
            print(f"{kind}: alone {alone:.4g}, locally {native:.4g} rounds a second")
            yield Target(f"lone tenant, {kind}", 100 * (1 - alone / native), 2, "% lost")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of each contest")
    options = parser.parse_args()
    device, folder = "gpu" if gpu.present() else "cpu", scratch_folder()
    key, ledger = keygen(folder / "bench.key"), folder / "ledger.db"
    # The server reads the counter just before it says that it serves, and last as it stops. So does this, and loads
    # NVML beforehand.
    counter = gpu.joules if device == "gpu" else float
    counter()
    with Server(key, "--device", device, "--ledger", str(ledger)) as server:
        before = counter()
        time.sleep(IDLE_SECONDS)
        targets = list(contests(server, options.seconds))
    if device == "gpu":
        targets.append(joules(ledger, counter() - before))
        with Server(key, "--device", device) as server:
            targets += lone_tenant(server, options.seconds / 3)
    print(gpu.query("name") if device == "gpu" else "the CPU device", *targets, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
