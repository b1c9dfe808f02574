"""The ways in which a program reaches a device, and the dialogue with a running benchmark program."""

import contextlib
import copy
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from support import gpu
from support.harness import (
    ROOT,
    Command,
    Environment,
    Process,
    Result,
    Server,
    cpu_driver_environment,
    output_folder,
    wait_until,
)
from support.toolchain import compile_program


class Failure(Exception):
    """A program failed, hung or gave another result. The text has the end of its output."""


@dataclass(frozen=True)
class Route:
    """The local driver if there is no server. A client of a server cannot open the GPU, where that can be arranged."""

    name: str
    env: Environment = field(default_factory=dict)
    server: Server | None = None
    flags: Command = ()  # for `yonder run`

    def start(self, command: Command, env: Environment | None = None, label: str = "", stats: bool = True) -> Process:
        env = {**self.env, **(env or {})}
        label = f"{label or Path(command[0]).name}-{self.name}"
        if self.server:
            return self.server.start(command, env, gpu.hiding_prefix(), label, stats, self.flags)
        return Process(command, env, output_folder(label))

    def run(self, command: Command, env: Environment | None = None, timeout: float = 60) -> Result:
        with self.start(command, env) as process:
            return process.finish(timeout)

    def varied(self, name: str, **env: str) -> "Route":
        return replace(self, name=name, env={**self.env, **env})


def local_route(device: str) -> Route:
    return Route("local", cpu_driver_environment() if device == "cpu" else {})


def remote_route(server: Server, transport: str = "tcp", flags: Command = ()) -> Route:
    return Route(transport, {"YONDER_TRANSPORT": transport}, server, flags)


class Dialogue:
    """A program that answers each line of input with one line of JSON."""

    def __init__(self, name: str, process: Process, timeout: float) -> None:
        self.name = name
        self.process = process
        self.timeout = timeout
        self.answers: list[dict[str, Any]] = []

    def _lines(self) -> list[str]:
        return [line for line in self.process.stdout().split("\n")[:-1] if line.startswith('{"')]

    def answer(self, timeout: float | None = None) -> dict[str, Any]:
        known = len(self.answers)
        wait_until(lambda: len(self._lines()) > known or self.process.popen.poll() is not None, timeout or self.timeout)
        if len(self._lines()) == known:
            raise Failure(f"{self.name}: {self.process.finish(0)}")
        self.answers.append(json.loads(self._lines()[known]))
        return self.answers[-1]

    def ask(self, line: object) -> dict[str, Any]:
        with contextlib.suppress(BrokenPipeError):
            self.process.tell(str(line))
        return self.answer()

    def finish(self) -> Result:
        result = self.process.finish(self.timeout)
        if result.returncode != 0:
            raise Failure(f"{self.name}, at exit: {result}")
        return result


class Relay:
    """A route to a server through a relay that lengthens the round trip."""

    def __init__(self, server: Server, stack: contextlib.ExitStack) -> None:
        port = server.address.rpartition(":")[2]
        process = stack.enter_context(Process([compile_program(ROOT / "tests/support/relay.c"), port, "0"]))
        self._control = Dialogue("relay", process, 10)
        relayed = copy.copy(server)
        relayed.address = process.expect(r"relay on (\S+)\n")[1]
        self.route = remote_route(relayed).varied("relayed")

    def set_delay(self, microseconds: int) -> None:
        self._control.ask(microseconds)
