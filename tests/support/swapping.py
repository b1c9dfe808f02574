"""Programs that hold memory, and the checks of swapping that the CPU device's tests and the GPU's both make."""

import contextlib
import json
import random
import re
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from support.harness import ROOT, YONDER, Command, Result, Server, run, wait_until
from support.routes import Dialogue, remote_route
from support.toolchain import compile_program

MIB = 1 << 20
OUT_OF_MEMORY, NOT_READY = 2, 600
# What a server on a GPU sets aside for each process.
CONTEXT_MIB = 1024
# A swap-size that never is what refuses a request.
AMPLE = ("--swap-size", "16T")


def holder_program() -> Path:
    return compile_program(ROOT / "tests/programs/holder.cu")


def command(server: Server, verb: str, *words: str) -> Result:
    return run([YONDER, verb, "--server", server.address, "--key", server.key, *words])


def status(server: Server) -> dict[str, Any]:
    result = command(server, "status", "--json")
    assert result.returncode == 0, result
    answer: dict[str, Any] = json.loads(result.stdout)["servers"][0]
    return answer


class Holder(Dialogue):
    """tests/programs/holder.cu or a program that answers like it, under a lease of its own."""

    def __init__(
        self, stack: contextlib.ExitStack, server: Server, name: str, *flags: str, program: Command = ()
    ) -> None:
        route = remote_route(server, flags=["--name", name, *flags])
        super().__init__(name, stack.enter_context(route.start(program or [holder_program()], stats=False)), 60)
        self.server = server
        self.answer()

    def do(self, *lines: str) -> dict[str, Any]:
        for line in lines:
            self.process.tell(line)
            answer = self.succeed()
        return answer

    def succeed(self) -> dict[str, Any]:
        answer = self.answer()
        assert (answer["error"], answer["wrong"]) == (0, 0), (self.name, answer, self.server.process.stderr())
        return answer

    def lease(self) -> dict[str, Any]:
        found: dict[str, Any] = next(each for each in status(self.server)["leases"] if each["program"] == self.name)
        return found

    def swapped(self) -> int:
        return int(self.lease()["memory_swapped"])

    def suspend(self) -> Result:
        return command(self.server, "suspend", str(self.lease()["lease"]))

    def await_checkpoint(self) -> None:
        assert wait_until(lambda: self.lease()["checkpointed"], 30), (self.lease(), self.server.process.stderr())

    def await_idleness(self) -> None:
        assert wait_until(lambda: self.lease()["idle_seconds"] > 1), self.lease()


def leave_only(stack: contextlib.ExitStack, server: Server, mebibytes: int) -> None:
    """Reserves the rest of the device. A lease with a share is never swapped, so the device is then that small."""
    rest = status(server)["devices"][0]["memory"] - mebibytes * MIB
    flags = ["--memory", str(rest), "--share", "1", "--name", "rest"]
    stack.enter_context(server.start(["sh", "-c", "echo held; read line"], flags=flags, stats=False)).expect("held")


def check_suspending(server: Server, mebibytes: int) -> None:
    with contextlib.ExitStack() as stack:
        holder = Holder(stack, server, "holder")
        holder.do("plain 4", "export", "managed 2", f"plain {mebibytes}", "plain 1", "pooled 6", "plain 3")
        for step in ("check", "check", "free", "capture", "replay", "check"):
            result = holder.suspend()
            assert "is suspended" in result.stdout, result
            lease = holder.lease()
            assert lease["memory_swapped"] >= mebibytes * MIB, lease
            assert lease["memory_used"] - lease["memory_swapped"] >= 6 * MIB and not lease["memory_swappable"], lease
            holder.do(step)
            assert wait_until(lambda: holder.swapped() == 0)
        holder.finish()


def run_while_swapped(server: Server, transport: str, program: Command, seed: int) -> int:
    """Runs a program of cases, and suspends it at random moments. Returns the number of swaps."""
    script = 'echo started; read line; "$@"; echo "status $?"; read line'
    with remote_route(server, transport, ["--name", "swapped"]).start(["sh", "-c", script, "sh", *program]) as process:
        process.expect("started")
        number = max(lease["lease"] for lease in status(server)["leases"])
        with suspending(server, number, seed):
            process.tell()
            process.expect(r"status \d+", 120)
        (swaps,) = (lease["swaps"] for lease in status(server)["leases"] if lease["lease"] == number)
        result = process.finish()
    assert "status 0" in result.stdout and re.search("^ok ", result.stdout, re.MULTILINE), (
        re.findall("FAIL .*", result.stdout),
        result,
    )
    return int(swaps)


def check_while_swapped(server: Server, transport: str, programs: Sequence[Command]) -> None:
    """A quick program may end before any swap, so all are run again until there has been one."""
    assert any(sum(run_while_swapped(server, transport, each, seed) for each in programs) for seed in range(20))


@contextlib.contextmanager
def suspending(server: Server, lease: int, seed: int) -> Iterator[None]:
    done, chance = threading.Event(), random.Random(seed)

    def disturb() -> None:
        # The gaps follow what a swap takes, so that the program gets most of the time on a machine of any speed.
        seconds = 0.0
        while not done.wait(chance.uniform(0, 8 * seconds)):
            start = time.monotonic()
            command(server, "suspend", str(lease))
            seconds = time.monotonic() - start

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def check_in_turn(holders: Sequence[Holder], rounds: int) -> None:
    """Only one of the holders fits at a time."""
    for _ in range(rounds):
        for holder in holders:
            holder.do("check")
            assert [each is not holder for each in holders] == [each.swapped() > 0 for each in holders]


def check_making_room(first: Holder, second: Holder, mebibytes: int) -> None:
    """Neither has a reservation, and the device has that much for only one."""
    first.do(f"plain {mebibytes}")
    first.await_idleness()
    second.do(f"plain {mebibytes}")
    assert first.swapped() > 0, status(first.server)
    answer = second.ask(f"plain {mebibytes}")
    assert answer["error"] == OUT_OF_MEMORY, (answer, status(first.server))
    check_in_turn([first, second], 1)


def check_yielding(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        low, high = (Holder(stack, server, name, "--priority", name) for name in ("low", "high"))
        low.do("plain 4", "check", "check")
        high.do("spin")
        assert wait_until(lambda: high.lease()["gpu_seconds"] > 0.1)
        before = low.lease()["delayed_seconds"]
        low.do("launch")
        assert wait_until(lambda: low.lease()["delayed_seconds"] > before + 0.2)
        assert low.ask("query")["error"] == NOT_READY
        high.do("stop")
        low.do("check")
