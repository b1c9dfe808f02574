#!/usr/bin/env python3
"""Times the kubelet's plug-in of `make portable`, against a real API server and a server of the CPU device.

It needs root and `scripts/setup --kubernetes`. The calls come from grpcio, and the claims are allocated by this script.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from support.cluster import API, NODE, Cluster
from support.harness import BUILD, scratch_folder
from support.kubelet import Plugin, allocated_claim
from support.pools import Node, User, tenant

CLAIMS, ROUNDS = 200, 3


def usage(pid: str) -> dict[str, int]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    sizes = {name: int(status[name].split()[0]) for name in ("VmRSS", "VmHWM", "Threads")}
    return {**sizes, "files": files}


def measure(plugin: Any, admin: Any, claims: list[dict[str, Any]]) -> bool:
    outer = plugin.process.popen.pid
    pid = Path(f"/proc/{outer}/task/{outer}/children").read_text().split()[0]
    times = []
    for claim in claims[:50]:
        start = time.perf_counter()
        assert plugin.prepare(claim) == ""
        times.append((time.perf_counter() - start) * 1000)
        plugin.unprepare(claim)
    print(f"one Prepare, of {len(times)}: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")
    before, leaked = usage(pid), False
    with ThreadPoolExecutor(CLAIMS) as pool:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            assert set(pool.map(plugin.prepare, claims)) == {""}
            seconds, held = time.perf_counter() - start, len(admin.leases())
            list(pool.map(plugin.unprepare, claims))
            time.sleep(0.2)
            now = usage(pid)
            left = [len(admin.leases()), len(plugin.leftovers()), *(now[n] - before[n] for n in ("files", "Threads"))]
            leaked = leaked or any(left)
            print(f"{held} claims at once in {seconds:.2f} s; left over:", end=" ")
            print("{} leases, {} files, {} descriptors, {} threads;".format(*left), f"{now['VmRSS'] / 1024:.1f} MiB")
    print(f"peak resident memory: {usage(pid)['VmHWM'] / 1024:.1f} MiB")
    return leaked


def main() -> int:
    with Cluster() as cluster, Node(scratch_folder(), tenant("lab"), host=NODE, prefix=cluster.prefix) as node:
        cluster.kubectl("create", "namespace", "lab")
        wanted = [allocated_claim(f"c{i}", node.address, memory="1Mi") for i in range(CLAIMS)]
        cluster.create(*wanted)
        cluster.create(*wanted, verb=("replace", "--subresource=status"))
        cluster.write("token", cluster.token)
        program = Path(f"{BUILD}-portable/bin/yonder-kubernetes")
        with Plugin(node.folder, cluster.folder, (API, 443), prefix=cluster.prefix, program=program) as plugin:
            claims = cluster.get("resourceclaims", "--namespace=lab")["items"]
            return measure(plugin, User(node.key, node.address, cluster.prefix), claims)


if __name__ == "__main__":
    sys.exit(main())
