"""The checks of spilling that the CPU device's tests and the GPU's both make, and the graph that is also timed."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support.harness import ROOT, YONDER, Command, Result, Server, wait_until
from support.routes import remote_route
from support.swapping import MIB, OUT_OF_MEMORY, Holder
from support.toolchain import compile_program

WAYS = ["by_kernel", "by_graph", "by_node", "by_copy"]


def flags(memory: int, spill: int) -> list[str]:
    """Both are in MiB."""
    return ["--memory", f"{memory}M", "--spill", f"{spill}M"]


def run_and_describe(
    server: Server, command: Command, lease_flags: Sequence[str], transport: str = "tcp", timeout: float = 200
) -> tuple[Result, dict[str, Any]]:
    """Runs a program that must succeed, and returns its lease as it was afterwards. It must be the server's latest."""
    script = 'yonder=$1; shift; "$@" && echo "-- status" && "$yonder" status --json'
    route = remote_route(server, transport, lease_flags)
    result = route.run(["sh", "-c", script, "sh", YONDER, *command], timeout=timeout)
    assert result.returncode == 0, (result, server.process.stderr())
    leases = json.loads(result.stdout.partition("-- status")[2])["servers"][0]["leases"]
    return result, max(leases, key=lambda lease: int(lease["lease"]))


def graph(mebibytes: int, rounds: int) -> Command:
    return [compile_program(ROOT / "examples/graph.cu", "-O2"), str(mebibytes), str(rounds)]


def check_graph(server: Server, memory: int, rounds: int) -> None:
    """The edges alone take three times the lease's memory."""
    command = graph(3 * memory, rounds)
    refused = remote_route(server, flags=["--memory", f"{memory}M"]).run(command)
    assert refused.returncode == 1 and "out of memory" in refused.stderr, refused
    result, lease = run_and_describe(server, command, [*flags(memory, 4 * memory), "--explain"])
    assert "graph: correct" in result.stdout and "Up to " in result.stderr, result
    assert lease["most_spilled"] >= 2 * memory * MIB and lease["memory_spilled"] == 0, lease
    assert 0 < lease["bytes_named_spilled"] < lease["bytes_named"], lease


def named_spilled_by(holder: Holder, line: str) -> int:
    before = holder.lease()
    holder.do(line)
    after = holder.lease()
    assert after["bytes_named"] - before["bytes_named"] >= 16 * MIB, (line, before, after)
    return int(after["bytes_named_spilled"] - before["bytes_named_spilled"])


def check_coming_in(holder: Holder, line: str) -> None:
    """What the line uses is spilled at first. In the end it names no spilled byte but the holder's own counter."""
    assert named_spilled_by(holder, line) >= 4 * MIB, line
    assert wait_until(lambda: named_spilled_by(holder, line) < MIB, 30), (line, holder.lease())


def check_the_hot_part_comes_in(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        holder = Holder(stack, server, "hot", *flags(22, 60))
        holder.do("plain 20", *["plain 4"] * len(WAYS), "plain 16")
        for index, way in enumerate(WAYS, 1):
            check_coming_in(holder, f"{way} {index}")
        check_coming_in(holder, f"by_end {len(WAYS) + 1}")
        lease = holder.lease()
        assert (lease["memory_used"], lease["memory_spilled"]) == (22 * MIB, 32 * MIB), lease
        holder.do("check")
        holder.finish()


def check_the_size(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        holder = Holder(stack, server, "sized", *flags(16, 32))
        answer = holder.do("plain 40", "check")
        assert (answer["free"], answer["total"]) == (6 * MIB, 48 * MIB)
        assert holder.ask("plain 8")["error"] == OUT_OF_MEMORY
        assert holder.do("plain 6", "check")["free"] == 0
        assert holder.do("free", "free")["free"] == 46 * MIB
        assert wait_until(lambda: holder.lease()["memory_spilled"] == 0)
        # What cannot spill gets the room of what can, but no more than the reservation.
        holder.do("plain 30", "managed 10", "check")
        assert holder.ask("managed 8")["error"] == OUT_OF_MEMORY
        assert holder.do("check")["free"] == 6 * MIB
        holder.finish()


def check_random_programs(server: Server, program: Path, transport: str, seed: int, mebibytes: int = 4) -> None:
    """The seed's managed memory must fit in the lease's MiB. Its other memory then has to leave for that."""
    command: Command = [program, str(seed), "1", "150"]
    result, lease = run_and_describe(server, command, flags(mebibytes, 400), transport)
    assert re.search("(?m)^ok ", result.stdout) and lease["bytes_named_spilled"] and lease["spill_bytes_moved"], lease


def check_sharing(server: Server, program: Path) -> None:
    """The program is tests/programs/processes.cu."""
    cases = [
        "ipc_handles_of_small_and_large_allocations_count_their_opens",
        "ipc_memory_and_events_order_two_processes",
    ]
    result, lease = run_and_describe(server, [program, *cases], flags(2, 200))
    assert "2 cases, 0 failed" in result.stdout and lease["bytes_named_spilled"], (result, lease)
