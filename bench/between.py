#!/usr/bin/env python3
"""The rate of a copy between two servers on one card, beside that of an upload in the same run."""

import argparse
import contextlib
import sys

from report import Target
from support import between, gpu
from support.harness import Server, keygen, scratch_folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=256)
    mebibytes = parser.parse_args().mebibytes
    key, device = keygen(scratch_folder() / "bench.key"), "gpu" if gpu.present() else "cpu"
    shares = {}
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(key, "--device", device)) for _ in range(2)]
        for way, disabled in (("direct", ""), ("through the client", "direct")):
            job = between.start(stack, servers[0], [each.address for each in servers], YONDER_DISABLE=disabled)
            rates = job.ask(f"rate {mebibytes}")
            job.finish()
            print(f"{way}: {rates['between'] / 1e9:.2f} GB/s, and an upload {rates['upload'] / 1e9:.2f} GB/s")
            shares[way] = 100 * rates["between"] / rates["upload"]
    target = Target(f"{mebibytes} MiB between servers", shares["direct"], 80, "% of an upload", at_least=True)
    print(gpu.query("name") if gpu.present() else "the CPU device", target, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
