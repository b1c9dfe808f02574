"""Many clients at once and one after another, which must leave nothing behind in a server."""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import suites
from support.harness import BUILD, Process, Server, run, sanitizer_environment, wait_until

MIB = 1 << 20
TRANSPORTS = ["tcp", "shm"]


def memory(server):
    status = Path(f"/proc/{server.process.popen.pid}/status").read_text()
    return sum(int(size) for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)) << 10


def resources(server, folder):
    process = Path(f"/proc/{server.process.popen.pid}")
    return {
        "descriptors": len(os.listdir(process / "fd")),
        "accounts": (process / "maps").read_text().count("yonder-account"),
        "workers": server.workers(),
        "records": os.listdir(folder / "state"),
    }


def crowd(server, count):
    """Returns the server's memory with half the clients, and with all."""
    sizes = []
    with contextlib.ExitStack() as stack:
        clients = []
        for goal in (count // 2, count):
            while len(clients) < goal:
                env = {**server.client_environment(), "YONDER_TRANSPORT": TRANSPORTS[len(clients) % 2]}
                clients.append(stack.enter_context(Process([suites.program("steps"), "launches"], env)))
                clients[-1].expect("ready", 120)
            sizes.append(memory(server))
        assert len(server.workers()) == count
        for client in clients:
            client.tell(2)
        for number, client in enumerate(clients):
            client.expect("done 2", 300)
            if number % 4 < 2:
                assert client.finish().returncode == 0
    return sizes


def cycle(server, count):
    def once(number):
        env = {"YONDER_TRANSPORT": TRANSPORTS[number % 2]}
        if number % 25:
            result = run([BUILD / "tests/support/echo_client", "ping"], {**server.client_environment(), **env})
        else:
            result = server.run([suites.program("steps"), "launches"], env)
        assert result.returncode == 0 and result.stdout.startswith("ready"), result

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(once, range(count)))


def soak(folder, key, clients, cycles):
    flags = ["--device", "cpu", "--warm", "0", "--ledger", folder / "ledger.db", "--state-dir", folder / "state"]
    # The crowd has no watchdog, so the workers of clients that are killed over TCP last for the grace period.
    with Server(key, *flags, "--grace", "5") as server:
        empty = resources(server, folder)

        def settle():
            wait_until(lambda: resources(server, folder) == empty, 60)
            assert resources(server, folder) == empty
            return memory(server)

        # Many cycles leave free memory in the heap, which would hide what the first half of the crowd takes.
        cycle(server, 4)
        start = settle()
        half, full = crowd(server, clients)
        cycle(server, cycles // 10)
        before = settle()
        cycle(server, cycles)
        after = settle()
        print(f"KiB: {start >> 10} idle, {half >> 10} and {full >> 10} with {clients // 2} and {clients} clients,")
        print(f"{before >> 10} before and {after >> 10} after {cycles} cycles; {empty}")
        # The sanitizer holds on to freed memory, and looks for leaks itself as the server ends.
        if not sanitizer_environment():
            assert full - half <= 1.5 * (half - start) + MIB
            assert after - before <= 3 * MIB  # of which the ledger's cache of pages may take 2
        server.process.popen.terminate()
        assert server.process.finish().returncode == 0
