"""Jobs that are moved from server to server, and the checks that the CPU device's tests and the GPU's both make."""

import contextlib
import json
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from support import swapping
from support.harness import ROOT, Command, Environment, Process, Server
from support.routes import Dialogue, local_route, remote_route
from support.toolchain import compile_program

# What tests/programs/moved.cu can set up, and a move must carry.
CARRIED = ["plain", "managed", "pinned", "virtual", "copies", "variables", "module", "settings", "textures"]
CARRIED += ["updated_graph", "edited_graph", "events", "ids"]
# The same for memory whose addresses the driver chooses apart from all other. The GPU's tests move each alone.
CARRIED_APART = ["graph_scratch", "graph_memory", "heap"]
# A context has one heap, so these go with no other kind of heap.
OTHER_HEAPS = ["late_heap", "empty_heap", "unused_heap"]


def moved_program() -> Path:
    return compile_program(ROOT / "tests/programs/moved.cu", "-lcuda", "-std=c++17")


def leases(server: Server) -> list[dict[str, Any]]:
    """Those that have not moved away."""
    return [lease for lease in swapping.status(server)["leases"] if not lease["moved"]]


def move(source: Server, target: Server, *flags: str) -> dict[str, Any]:
    """Moves the source's newest lease. Returns what `yonder move --json` prints."""
    number = str(max(lease["lease"] for lease in leases(source)))
    result = swapping.command(source, "move", number, "--to", target.address, "--json", *flags)
    assert result.stdout, result
    outcome: dict[str, Any] = json.loads(result.stdout)
    assert (result.returncode == 0) == (outcome["state"] == "moved"), result
    return outcome


def kill(server: Server) -> None:
    """As if its machine had gone down."""
    for pid in [*server.workers(), server.process.popen.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    server.process.finish(10)
    assert not re.search("Sanitizer|runtime error", server.process.stderr()), server.process.stderr()


class Journey:
    """One job's way through new servers, each of which is killed once the job has left it."""

    def __init__(self, stack: contextlib.ExitStack, key: Path, device: str = "cpu", *flags: str) -> None:
        self._start_server: Callable[[], Server] = lambda: stack.enter_context(
            Server(key, "--device", device, "--warm", "0", *flags)
        )
        self.stack = stack
        self.server = self._start_server()
        self._next: Server | None = None

    @property
    def next(self) -> Server:
        self._next = self._next or self._start_server()
        return self._next

    def start(
        self, command: Command, transport: str = "tcp", flags: Command = (), env: Environment | None = None
    ) -> Process:
        return self.stack.enter_context(remote_route(self.server, transport, flags).start(command, env, stats=False))

    def try_move(self, *flags: str) -> dict[str, Any]:
        outcome = move(self.server, self.next, *flags)
        if outcome["state"] == "moved":
            kill(self.server)
            self.server, self._next = self.next, None
        return outcome

    def move(self) -> dict[str, Any]:
        outcome = self.try_move()
        assert outcome["state"] == "moved", outcome
        return outcome


class Stateful(Dialogue):
    """tests/programs/moved.cu, which ends at the first wrong value."""

    def __init__(self, process: Process, kinds: Sequence[str] = ()) -> None:
        super().__init__("moved", process, 60)
        self.answer()
        self.do(*(f"make {kind}" for kind in kinds), "step")

    def do(self, *lines: str) -> None:
        for line in lines:
            self.ask(line)


def check_carried(journey: Journey, kinds: Sequence[str], transport: str = "tcp", **env: str) -> None:
    """Two moves follow each other with no step between, and the last comes while the program is at work."""
    job = Stateful(journey.start([moved_program()], transport, env=env), kinds)
    journey.move()
    job.do("step", "step")
    journey.move()
    journey.move()
    job.process.tell("work 0.4")
    journey.move()
    job.answer()
    job.do("step")
    assert job.finish().stderr == ""


def check_memory_that_stays_until_freed(journey: Journey) -> None:
    job = Stateful(journey.start([moved_program()]), ["memory_left_by_host_graph"])
    assert "memory that a graph has left" in journey.try_move()["reason"]
    job.do("step")
    journey.move()
    job.do("step", "step")
    assert job.finish().stderr == ""


def check_ipc(journey: Journey, folder: Path) -> None:
    """The second importer opens handles that are two servers old."""
    env = {"HANDLES": str(folder / "handles")}
    exporter = Stateful(journey.start([moved_program()], env=env), ["export"])

    def start_importer() -> Stateful:
        attach = ["--attach", str(leases(journey.server)[0]["lease"])]
        return Stateful(journey.start([moved_program()], flags=attach, env=env), ["import"])

    importer = start_importer()
    for _ in range(2):
        journey.move()
        exporter.do("step")
        importer.do("step")
    importer.finish()
    exporter.do("step")
    importer = start_importer()
    journey.move()
    exporter.do("step")
    importer.do("step")


@contextlib.contextmanager
def disturbing(journey: Journey, seed: int) -> Iterator[Counter[str]]:
    """Swaps and moves the job at random moments. Counts how each move ends."""
    done, chance, outcomes = threading.Event(), random.Random(seed), Counter[str]()
    failures: list[BaseException] = []

    def disturb() -> None:
        # The gaps follow what a move takes, so that the program gets most of the time on a machine of any speed.
        seconds = 0.0
        try:
            while not done.wait(chance.uniform(0, 2 * seconds)):
                start = time.monotonic()
                if chance.random() < 0.3:
                    swapping.command(journey.server, "suspend", str(leases(journey.server)[0]["lease"]))
                outcome = journey.try_move("--patience", "1s")
                outcomes[outcome.get("reason", "moved")] += 1
                seconds = time.monotonic() - start
        except BaseException as failure:
            failures.append(failure)

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        thread.join()
    assert not failures, failures


def run_while_moved(journey: Journey, program: Command, seed: int, transport: str = "tcp", **env: str) -> Counter[str]:
    """Runs a program of cases, which must all pass."""
    script = 'echo started; read line; "$@"; echo "status $?"; read line'
    with journey.start(["sh", "-c", script, "sh", *program], transport, env=env) as process:
        process.expect("started")
        with disturbing(journey, seed) as outcomes:
            process.tell()
            process.expect(r"status \d+", 300)
        result = process.finish()
    passed = "status 0" in result.stdout and re.search("^ok ", result.stdout, re.MULTILINE)
    assert passed, (re.findall("FAIL .*", result.stdout), outcomes, str(result))
    return outcomes


def compare_through_moves(journey: Journey, device: str, command: Command, env: Environment) -> list[dict[str, Any]]:
    """The program answers as those of bench/workloads do. It is moved three times while it works, and must give a local
    run's results. Returns what each move has printed."""
    local = Dialogue("local", journey.stack.enter_context(local_route(device).start(command, env)), 180)
    remote = Dialogue("moved", journey.start(command, env=env), 180)
    local.answer()
    remote.answer()
    outcomes = []
    with ThreadPoolExecutor(1) as background:
        for _ in range(3):
            remote.ask(1)
            moved = background.submit(journey.move)
            while not moved.done():
                remote.ask(2)
            outcomes.append(moved.result())
    remote.ask(1)
    local.ask(sum(answer["steps"] for answer in remote.answers[1:]))
    expected, results = ([x for answer in each.answers for x in answer["results"]] for each in (local, remote))
    assert results == expected
    return outcomes
